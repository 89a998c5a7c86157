// Padding, resizing and reducing, which ONNX allows on any axis.
#include <cmath>

#include "translation.h"

namespace tilewright::onnx {
namespace {

/// For each spatial axis of a volume, the value's axis that it is.
using Places = std::vector<std::size_t>;
using Resampler = std::function<Resampling(const Places&)>;

/// Resamples the `changed` axes: at once where a view makes them spatial ones, and else one by one.
Value resample(Translation& t, Value x, const std::vector<bool>& changed, const Resampler& how) {
  const auto apply = [&](Value volume, const Places& places) { return t.graph.resample(volume, how(places)); };
  const std::size_t rank = changed.size();
  if (std::ranges::count(changed, true) == 0) return x;
  if (rank >= 3 && rank <= 5 && !changed[0] && (!changed[1] || !changed.back())) {
    Places places(rank - 2);
    std::iota(places.begin(), places.end(), changed[1] ? 1 : 2);
    if (!changed[1]) return apply(x, places);
    Dims forth{0, static_cast<std::int64_t>(rank) - 1};
    Dims back{0};
    for (const std::size_t place : places) {
      forth.push_back(static_cast<std::int64_t>(place));
      back.push_back(static_cast<std::int64_t>(place) + 1);
    }
    back.push_back(1);
    return t.graph.permute(apply(t.graph.permute(x, forth), places), back);
  }
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (!changed[axis]) continue;
    Integers shape = t.shape_of(x);
    const Value y = apply(t.graph.permute(t.reshape(x, around(shape, axis, axis + 1)), {0, 2, 1}), {axis});
    shape[axis] = t.shape_of(y)[2];
    x = t.reshape(t.graph.permute(y, {0, 2, 1}), shape);
  }
  return x;
}

Dims at(const Integers& values, const Places& places) {
  Dims picked;
  for (const std::size_t place : places) picked.push_back(values[place]);
  return picked;
}

std::vector<bool> differences(const Integers& a, const Integers& b) {
  std::vector<bool> differ(a.size());
  for (std::size_t axis = 0; axis < a.size(); ++axis) differ[axis] = a[axis] != b[axis];
  return differ;
}

Value to_size(Translation& t, Value x, const Integers& size, const std::function<Resampling(const Dims&)>& how) {
  if (product_of(t.shape_of(x)) == 0 || product_of(size) == 0) return t.filled(size, 0);
  return resample(t, x, differences(t.shape_of(x), size), [&](const Places& places) { return how(at(size, places)); });
}

/// `given` has a value for each of `axes`, or without any for all. The other axes keep those of `all`.
template <class T>
std::vector<T> spread(std::span<const T> given, const Integers& axes, std::vector<T> all) {
  require(given.size() == (axes.empty() ? all.size() : axes.size()), "it does not have a value for each axis");
  for (std::size_t index = 0; index < given.size(); ++index)
    all[axes.empty() ? index : axis_of(axes[index], all.size())] = given[index];
  return all;
}

// Reductions

Value reduce(Translation& t, Value x, PoolKind kind, const Integers& size) {
  return to_size(t, x, size, [&](const Dims& sizes) { return AdaptivePooling{kind, sizes}; });
}

template <PoolKind kind>
void global_pool(Translation& t, const Node& node) {
  Integers size = t.shape_of(t.value(node, 0));
  require(size.size() > 2, "its input has no spatial axis");
  std::fill(size.begin() + 2, size.end(), 1);
  t.give(node, reduce(t, t.value(node, 0), kind, size));
}

Integers mean_axes(const Model& model, const Node& node) {
  return node.has(1) ? model.input(node, 1).integers() : node.attribute("axes", Integers());
}

void check_mean(const Model& model, const Node& node) { require(!mean_axes(model, node).empty(), "it names no axis"); }

void mean(Translation& t, const Node& node) {
  Integers size = t.shape_of(t.value(node, 0));
  Integers kept = size;
  for (const std::int64_t axis : mean_axes(t.model, node)) {
    size[axis_of(axis, size.size())] = 1;
    kept[axis_of(axis, size.size())] = -1;
  }
  std::erase(kept, -1);
  const Value y = reduce(t, t.value(node, 0), PoolKind::average, size);
  t.give(node, node.integer("keepdims", 1) != 0 ? y : t.reshape(y, kept));
}

// Padding

PadMode pad_mode(const Node& node) {
  const std::string mode = node.text("mode", "constant");
  if (mode == "reflect") return PadMode::reflect;
  if (mode == "edge") return PadMode::replicate;
  require(mode == "wrap" || mode == "constant", "its mode is unknown");
  return mode == "wrap" ? PadMode::circular : PadMode::constant;
}

void check_pad(const Model& model, const Node& node) {
  require(!node.has(2) || model.input(node, 2).count() == 1, "its value is no scalar");
  if (pad_mode(node) == PadMode::constant) return;
  const ValueInfo& pads = model.input(node, 1);
  require(pads.is_constant && std::ranges::all_of(pads.integers(), [](std::int64_t each) { return each >= 0; }),
          "it is not constant padding, and may crop");
  require(pad_mode(node) != PadMode::circular || model.input(node, 0).is_fixed(), "it wraps, and has free axes");
}

void pad(Translation& t, const Node& node) {
  const Integers pads = t.integers(node, 1);
  const Integers axes = node.has(3) ? t.integers(node, 3) : Integers();
  const Integers none(t.shape_of(t.value(node, 0)).size(), 0);
  const Integers before = spread(std::span(pads).first(pads.size() / 2), axes, none);
  const Integers after = spread(std::span(pads).subspan(pads.size() / 2), axes, none);
  std::vector<bool> changed;
  const Integers shape = t.shape_of(t.value(node, 0));
  Integers size = shape;
  for (std::size_t axis = 0; axis < none.size(); ++axis) {
    require(std::max(std::abs(before[axis] / 2), std::abs(after[axis] / 2)) < std::int64_t{1} << 48,
            "a pad is too large");
    changed.push_back(before[axis] != 0 || after[axis] != 0);
    size[axis] += before[axis] + after[axis];
  }
  const float value = node.has(2) ? t.model.input(node, 2).floats()[0] : 0;
  if (product_of(shape) == 0 || std::ranges::count(size, 0) > 0) return t.give(node, t.filled(size, value));
  t.give(node, resample(t, t.value(node, 0), changed, [&](const Places& places) {
           return Padding{at(before, places), at(after, places), pad_mode(node), value};
         }));
}

// Resizing

struct ResizeRule {
  ResizeRule(const Model& model, const Node& node)
      : coordinates(node.text("coordinate_transformation_mode", "half_pixel")),
        rounding(node.text("nearest_mode", "round_prefer_floor")),
        is_linear(node.text("mode", "nearest") == "linear"),
        axes(node.attribute("axes", Integers())) {
    if (node.has(2)) scales = model.input(node, 2).floats();
  }

  [[nodiscard]] bool is_centred() const { return coordinates == "half_pixel" || coordinates == "pytorch_half_pixel"; }
  [[nodiscard]] bool has_whole_scales() const {
    return !scales.empty() &&
           std::ranges::all_of(scales, [](float each) { return each >= 1 && each <= 64 && each == std::floor(each); });
  }

  /// The scales must give it exactly, since coordinates follow them and not the sizes.
  [[nodiscard]] Integers size_for(const Integers& shape, const Integers& sizes) const {
    if (scales.empty()) return spread(std::span(sizes), axes, shape);
    const std::vector<float> all = spread(scales, axes, std::vector<float>(shape.size(), 1));
    Integers size;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const double extent = static_cast<double>(shape[axis]) * all[axis];
      require(extent == std::floor(extent) && extent >= 0 && extent < 1 << 24, "a scale gives no whole size");
      size.push_back(static_cast<std::int64_t>(extent));
    }
    return size;
  }

  /// The input under an output, with all arithmetic in T.
  template <class T>
  [[nodiscard]] std::int64_t nearest(std::int64_t index, std::int64_t from, std::int64_t to) const {
    const auto divided = [&](T position) {
      // In double, multiplying first makes every tie exact.
      return std::is_same_v<T, float> ? position / (T(to) / T(from)) : position * T(from) / T(to);
    };
    T place = is_centred() ? divided(T(index) + T(0.5)) - T(0.5) : divided(T(index));
    if (coordinates == "pytorch_half_pixel" && to == 1) place = 0;
    if (rounding == "floor") place = std::floor(place);
    if (rounding == "ceil") place = std::ceil(place);
    place = rounding == "round_prefer_ceil" ? std::floor(place + T(0.5)) : std::ceil(place - T(0.5));
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(place), 0, from - 1);
  }

  /// The operator's mode that picks the same inputs, even where float32 rounds a tie.
  [[nodiscard]] ResizeMode nearest_mode(const Integers& shape, const Integers& size) const {
    for (const int half : {1, 0}) {
      bool agrees = true;
      for (std::size_t axis = 0; agrees && axis < shape.size(); ++axis) {
        const std::int64_t from = shape[axis];
        const std::int64_t to = size[axis];
        for (std::int64_t index = 0; agrees && index < to && from != to; ++index) {
          const std::int64_t exact = (2 * index + half) * from / (2 * to);
          const float rounded = (static_cast<float>(index) + 0.5F * static_cast<float>(half)) *
                                (static_cast<float>(from) / static_cast<float>(to));
          agrees = exact == static_cast<std::int64_t>(rounded) && exact == nearest<float>(index, from, to) &&
                   exact == nearest<double>(index, from, to);
        }
      }
      if (agrees) return half == 1 ? ResizeMode::nearest_exact : ResizeMode::nearest;
    }
    throw Error("its nearest inputs are not Tilewright's");
  }
  /// With whole scales, that holds at any size.
  [[nodiscard]] bool only_repeats() const {
    return has_whole_scales() && (is_centred() ? rounding.starts_with("round") : rounding == "floor");
  }

  std::string coordinates;
  std::string rounding;
  bool is_linear;
  Integers axes;
  std::span<const float> scales;
};

void check_resize(const Model& model, const Node& node) {
  const ResizeRule rule(model, node);
  require(rule.is_linear || node.text("mode", "nearest") == "nearest", "it is neither nearest nor linear");
  require(node.integer("antialias", 0) == 0 && node.text("keep_aspect_ratio_policy", "stretch") == "stretch",
          "it has antialias or keep_aspect_ratio_policy");
  require(rule.is_centred() || rule.coordinates == (rule.is_linear ? "align_corners" : "asymmetric"),
          "its coordinate_transformation_mode has no rule");
  require(!rule.scales.empty() || node.has(3), "it has neither scales nor sizes");
  const bool is_fixed = model.input(node, 0).is_fixed() && (!node.has(3) || model.input(node, 3).is_constant);
  require(is_fixed || (rule.is_linear ? rule.scales.empty() || rule.has_whole_scales() : rule.only_repeats()),
          "at some sizes of its free axes it would take other inputs than Tilewright");
}

void resize(Translation& t, const Node& node) {
  const ResizeRule rule(t.model, node);
  Value x = t.value(node, 0);
  const Integers shape = t.shape_of(x);
  const Integers size = rule.size_for(shape, node.has(3) ? t.integers(node, 3) : Integers());
  ResizeMode mode = rule.is_linear ? ResizeMode::linear : ResizeMode::nearest_exact;
  if (!rule.is_linear && !rule.only_repeats()) mode = rule.nearest_mode(shape, size);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (rule.coordinates == "pytorch_half_pixel" && size[axis] == 1 && shape[axis] > 1)
      x = t.graph.slice(x, static_cast<int>(axis), {0, 1});
  }
  t.give(node, to_size(t, x, size, [&](const Dims& sizes) {
           return Resizing{mode, sizes, rule.coordinates == "align_corners"};
         }));
}

constexpr Rule rules[] = {
    {"GlobalAveragePool", 1, "f", global_pool<PoolKind::average>},
    {"GlobalMaxPool", 1, "f", global_pool<PoolKind::max>},
    {"ReduceMean", 1, "fI", mean, check_mean},
    {"Pad", 11, "fiFI", pad, check_pad},
    {"Resize", 11, "f-Fi", resize, check_resize},
};

}  // namespace

std::span<const Rule> resampling_rules() { return rules; }

}  // namespace tilewright::onnx
