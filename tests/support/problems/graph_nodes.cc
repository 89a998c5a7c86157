#include "support/problems/graph_nodes.h"

#include <cmath>

#include "reference/activation.h"
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/norm.h"
#include "reference/resample.h"
#include "support/problems/volume.h"

namespace tilewright::test {
namespace {

using reference::element_count;
using std::int64_t;
using Arrays = std::vector<Array>;

constexpr int64_t most_elements = 12000;
/// It bounds what a norm of few values can make of a rounding.
constexpr double eps = 0.05;

Array as_volume(const Array& x) {
  Shape shape = x.shape;
  shape.insert(shape.begin() + 2, 5 - shape.size(), 1);
  return reshape(x, shape);
}

Array with_rank(const Array& volume, std::size_t rank) {
  Shape shape = volume.shape;
  shape.erase(shape.begin() + 2, shape.end() - static_cast<std::ptrdiff_t>(rank - 2));
  return reshape(volume, shape);
}

Triple triple(const Shape& values, int64_t neutral) {
  Triple all{neutral, neutral, neutral};
  std::copy_backward(values.begin(), values.end(), all.end());
  return all;
}

std::string text_of(const Shape& values) { return to_string(to_dims(values)); }

int64_t draw_divisor(Random& random, int64_t number) {
  int64_t divisor = random.integer(1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

PadMode draw_mode(Random& random) {
  return random.pick({PadMode::constant, PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular});
}

int64_t draw_padding(Random& random, PadMode mode, int64_t extent) {
  return random.integer(
      0, std::min<int64_t>(2, mode == PadMode::reflect ? extent - 1 : (mode == PadMode::circular ? extent : 2)));
}

}  // namespace

NodeDraws::Parameter NodeDraws::parameter(const Shape& shape, double lowest, double highest, bool optional) {
  if (optional && random_.one_in(3)) return {};
  const DType dtype = random_.one_in(6) ? DType::f32 : dtype_;
  const TestTensor& tensor = drawn_.weights.emplace_back(random_.input(dtype, random_.reals(shape, lowest, highest)));
  return {tensor.view(), tensor.read()};
}

std::size_t NodeDraws::add_input(const Shape& shape) {
  ++inputs_;
  const Operand x = problem_.add_input(std::to_string(values_.size()), dtype_, random_.reals(shape));
  values_.push_back({graph_.input(*x.desc), dtype_, *x.values, *x.values});
  return values_.size() - 1;
}

std::size_t NodeDraws::value_of_shape(const Shape& shape, std::size_t like) {
  std::vector<std::size_t> found;
  for (std::size_t x = 0; x < values_.size(); ++x) {
    if (shape_of(x) == shape && (x != like || random_.one_in(4))) found.push_back(x);
  }
  if (!found.empty() && !random_.one_in(6)) return found[random_.next() % found.size()];
  if (inputs_ < most_inputs && random_.one_in(2)) return add_input(shape);
  const TestTensor& tensor = drawn_.weights.emplace_back(random_.input(dtype_, random_.reals(shape)));
  problem_.note("; " + std::to_string(values_.size()) + " = constant" + text_of(shape));
  values_.push_back({graph_.constant(tensor.view()), dtype_, tensor.read(), tensor.read()});
  return values_.size() - 1;
}

void NodeDraws::add(const std::string& text, Value value, const std::vector<std::size_t>& operands,
                    const Compute& compute) {
  Arrays exact, disturbed;
  problem_.note("; " + std::to_string(values_.size()) + " = " + text + " of");
  for (const std::size_t operand : operands) {
    problem_.note(std::to_string(operand));
    exact.push_back(values_[operand].exact);
    disturbed.push_back(values_[operand].disturbed);
  }
  DrawnValue made{value, dtype_, compute(exact), compute(disturbed)};
  // A sum can cancel, so its error follows its terms, which are about 1.
  const double rounding = dtype_ == DType::f32 ? 0x1p-19 : (dtype_ == DType::f16 ? 0x1p-11 : 0x1p-8);
  for (double& each : made.disturbed.values)
    each += rounding * (std::abs(each) + 0.25) * random_.pick({-1, 1}) * random_.real(0.5, 1.5);
  values_.push_back(std::move(made));
}

void NodeDraws::add_node() {
  const std::size_t x = random_.one_in(5) ? random_.next() % values_.size() : values_.size() - 1;
  if (shape_of(x).size() < 3 || shape_of(x).size() > 5) return activate(x);
  if (element_count(shape_of(x)) > most_elements) return pool(x);
  using N = NodeDraws;
  (this->*random_.pick({&N::conv,        &N::conv,         &N::conv,        &N::conv,     &N::conv_transpose,
                        &N::linear,      &N::norm,         &N::norm,        &N::norm,     &N::channel_norm,
                        &N::softmax,     &N::activate,     &N::activate,    &N::activate, &N::prelu,
                        &N::sum,         &N::sum,          &N::combine,     &N::pool,     &N::pool,
                        &N::resize,      &N::resize,       &N::pad,         &N::pad,      &N::concatenate,
                        &N::concatenate, &N::view,         &N::view,        &N::view,     &N::view,
                        &N::shuffle,     &N::repeat_edges, &N::scaled_norm, &N::gate,     &N::matmul}))(x);
}

void NodeDraws::conv(std::size_t x) {
  const Shape shape = shape_of(x);
  const int64_t groups = random_.one_in(4) || shape[1] > 40 ? draw_divisor(random_, shape[1]) : 1;
  const bool is_usual = random_.one_in(2);
  const PadMode mode = draw_mode(random_);
  Shape kernel{
      random_.one_in(2) && shape[1] < 20 ? shape[1] : groups * random_.extent(std::max<int64_t>(1, 12 / groups)),
      shape[1] / groups};
  Shape stride, before, after, dilation;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    const auto padding = [&] { return is_usual && shape[axis] > 1 ? 1 : draw_padding(random_, mode, shape[axis]); };
    before.push_back(padding());
    after.push_back(padding());
    stride.push_back(is_usual ? 1 : random_.integer(1, 3));
    dilation.push_back(is_usual ? 1 : random_.integer(1, 2));
    const int64_t most = (before.back() + shape[axis] + after.back() - 1) / dilation.back() + 1;
    kernel.push_back(std::min(most, is_usual ? 3 : random_.integer(1, 3)));
  }
  const bool suits_winograd = is_usual && shape.size() > 3 && kernel.back() == 3 && kernel[kernel.size() - 2] == 3;
  const ConvAlgorithm algorithm =
      suits_winograd && random_.one_in(2) ? ConvAlgorithm::winograd : ConvAlgorithm::automatic;
  const double scale = std::sqrt(3.0 * static_cast<double>(kernel[0]) / static_cast<double>(element_count(kernel)));
  const Parameter weight = parameter(kernel, -scale, scale), bias = parameter({kernel[0]}, -1, 1, true);
  const ConvOptions options{
      bias.tensor, to_dims(stride), to_dims(before), to_dims(dilation), groups, to_dims(after), mode, 0, algorithm};
  add("conv" + text_of(kernel) + text_of(stride) + text_of(before) + text_of(after) + text_of(dilation) +
          std::string(name_of(mode)),
      graph_.conv(values_[x].value, weight.tensor, options), {x}, [&](const Arrays& in) {
        Array padded = in[0];
        for (int axis = 2; axis < padded.rank(); ++axis)
          padded = reference::pad(padded, axis, mode, before[axis - 2], after[axis - 2]);
        const reference::Conv3dParams params{
            .stride = triple(stride, 1), .dilation = triple(dilation, 1), .groups = groups};
        return with_rank(conv3d(as_volume(padded), as_volume(*weight.values), bias.values, params), shape.size());
      });
}

void NodeDraws::conv_transpose(std::size_t x) {
  const Shape shape = shape_of(x);
  Shape kernel{shape[1], random_.extent(5)}, stride, extra;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    stride.push_back(random_.integer(1, 2));
    kernel.push_back(random_.one_in(2) ? stride.back() : random_.integer(1, 3));
    extra.push_back(random_.one_in(4) ? stride.back() - 1 : 0);
  }
  const double scale = std::sqrt(2.0 / static_cast<double>(shape[1]));
  const Parameter weight = parameter(kernel, -scale, scale), bias = parameter({kernel[1]}, -1, 1, true);
  const ConvOptions options{.bias = bias.tensor, .stride = to_dims(stride), .output_padding = to_dims(extra)};
  add("conv_transpose" + text_of(kernel) + text_of(stride),
      graph_.conv_transpose(values_[x].value, weight.tensor, options), {x}, [&](const Arrays& in) {
        const reference::ConvTranspose3dParams params{.stride = triple(stride, 1), .output_padding = triple(extra, 0)};
        return with_rank(conv_transpose3d(as_volume(in[0]), as_volume(*weight.values), bias.values, params),
                         shape.size());
      });
}

void NodeDraws::linear(std::size_t x) {
  const Shape shape = shape_of(x);
  const int64_t outputs = random_.extent(12);
  const double scale = std::sqrt(3.0 / static_cast<double>(shape[1]));
  const Parameter weight = parameter({outputs, shape[1]}, -scale, scale), bias = parameter({outputs}, -1, 1, true);
  add("linear", graph_.linear(values_[x].value, weight.tensor, bias.tensor), {x}, [&](const Arrays& in) {
    return along(in[0], 1, outputs, [&](const reference::Line& line, int64_t output) {
      double total = bias.values ? (*bias.values)[output] : 0;
      for (int64_t input = 0; input < shape[1]; ++input) total += line[input] * weight.values->at({output, input});
      return total;
    });
  });
}

void NodeDraws::norm(std::size_t x) {
  const Shape shape = shape_of(x);
  const int64_t channels = shape[1];
  const Parameter gamma = parameter({channels}, -1.5, 1.5, true), beta = parameter({channels}, -1, 1, true);
  if (random_.one_in(3)) {
    const Parameter mean = parameter({channels}, -1, 1), variance = parameter({channels}, 0.5, 2);
    Array moments({shape[0], channels, 2});
    for (int64_t i = 0; i < moments.size(); ++i)
      moments[i] = (*(i % 2 == 0 ? mean : variance).values)[i / 2 % channels];
    return add("batch_norm",
               graph_.batch_norm(values_[x].value, mean.tensor, variance.tensor, gamma.tensor, beta.tensor, eps), {x},
               [&](const Arrays& in) { return normalize(in[0], moments, eps, gamma.values, beta.values); });
  }
  const int64_t groups = random_.one_in(2) ? channels : draw_divisor(random_, channels);
  const Value value = groups == channels ? graph_.instance_norm(values_[x].value, gamma.tensor, beta.tensor, eps)
                                         : graph_.group_norm(values_[x].value, groups, gamma.tensor, beta.tensor, eps);
  add("group_norm", value, {x},
      [&](const Arrays& in) { return normalize(in[0], statistics(in[0], groups), eps, gamma.values, beta.values); });
}

void NodeDraws::channel_norm(std::size_t x) {
  const Shape shape = shape_of(x);
  const auto axis = static_cast<int>(random_.one_in(2) ? 1 : random_.integer(0, std::ssize(shape) - 1));
  const bool rms = random_.one_in(2);
  const Parameter gamma = parameter({shape[axis]}, -1.5, 1.5, true), beta = parameter({shape[axis]}, -1, 1, true);
  const Value value =
      (graph_.*(rms ? &Graph::rms_norm : &Graph::layer_norm))(values_[x].value, gamma.tensor, beta.tensor, eps, axis);
  add(rms ? "rms_norm" : "layer_norm", value, {x},
      [&](const Arrays& in) { return normalize_along(in[0], axis, rms, eps, gamma.values, beta.values); });
}

void NodeDraws::softmax(std::size_t x) {
  const auto rank = static_cast<int>(shape_of(x).size());
  const auto axis = static_cast<int>(random_.one_in(2) ? 1 : random_.integer(0, rank - 1));
  add("softmax", graph_.softmax(values_[x].value, random_.one_in(2) ? axis : axis - rank), {x},
      [&](const Arrays& in) { return reference::softmax(in[0], axis); });
}

void NodeDraws::activate(std::size_t x) {
  const Activation activation = draw_activation(random_);
  add(describe(activation), graph_.activate(values_[x].value, activation), {x},
      [&](const Arrays& in) { return reference::activate(in[0], activation); });
}

void NodeDraws::prelu(std::size_t x) {
  const int64_t channels = shape_of(x)[1], count = random_.one_in(4) ? 1 : channels;
  const Parameter slopes = parameter({count}, -1, 1);
  add("prelu", graph_.prelu(values_[x].value, slopes.tensor), {x}, [&](const Arrays& in) {
    return along(in[0], 1, channels, [&](const reference::Line& line, int64_t i) {
      return line[i] < 0 ? line[i] * (*slopes.values)[i % count] : line[i];
    });
  });
}

void NodeDraws::sum(std::size_t x) {
  std::vector<std::size_t> terms{x, value_of_shape(shape_of(x), x)};
  if (random_.one_in(2)) std::swap(terms[0], terms[1]);
  add("add", graph_.add(values_[terms[0]].value, values_[terms[1]].value), terms, [](Arrays in) {
    for (int64_t i = 0; i < in[0].size(); ++i) in[0][i] += in[1][i];
    return in[0];
  });
}

void NodeDraws::combine(std::size_t x) {
  Shape other = shape_of(x);
  for (int64_t& extent : other) extent = random_.one_in(3) ? 1 : extent;
  if (random_.one_in(3)) other.erase(other.begin(), other.begin() + random_.integer(0, std::ssize(other)));
  const BinaryOp op = random_.pick({BinaryOp::add, BinaryOp::subtract, BinaryOp::multiply, BinaryOp::divide});
  std::vector<std::size_t> operands{x, value_of_shape(other, x)};
  if (op == BinaryOp::divide) {
    const Parameter divisor = parameter(other, 0.5, 2);
    operands[1] = values_.size();
    values_.push_back({graph_.constant(divisor.tensor), divisor.tensor.desc().dtype, *divisor.values, *divisor.values});
    // Other nodes would take its type.
    add("divide", graph_.combine(op, values_[x].value, values_.back().value), operands, [](Arrays in) {
      in[1] = broadcast_to(in[1], in[0].shape);
      for (int64_t i = 0; i < in[0].size(); ++i) in[0][i] /= in[1][i];
      return in[0];
    });
    values_[operands[1]] = values_[x];
    return;
  }
  if (random_.one_in(3)) std::swap(operands[0], operands[1]);
  add(std::string(name_of(op)), graph_.combine(op, values_[operands[0]].value, values_[operands[1]].value), operands,
      [&](const Arrays& in) {
        Array a = broadcast_to(in[0], shape_of(x));
        const Array b = broadcast_to(in[1], a.shape);
        for (int64_t i = 0; i < a.size(); ++i)
          a[i] = op == BinaryOp::multiply ? a[i] * b[i] : (op == BinaryOp::add ? a[i] + b[i] : a[i] - b[i]);
        return a;
      });
}

void NodeDraws::pool(std::size_t x) {
  const Shape shape = shape_of(x);
  const PoolKind kind = random_.pick({PoolKind::max, PoolKind::average});
  if (random_.one_in(3)) {
    Shape size;
    for (std::size_t axis = 2; axis < shape.size(); ++axis)
      size.push_back(random_.one_in(2) ? 1 : random_.integer(1, shape[axis] + 1));
    return add("adaptive_pool" + text_of(size), graph_.adaptive_pool(values_[x].value, {kind, to_dims(size)}), {x},
               [&](Arrays in) {
                 for (int axis = 2; axis < in[0].rank(); ++axis)
                   in[0] = adaptive_pool(in[0], axis, kind, size[axis - 2]);
                 return in[0];
               });
  }
  const bool ceil_mode = random_.one_in(2), counts_padding = random_.one_in(2);
  Shape kernel, stride, padding, dilation;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    // With an extent of 1, a dilated window could hold only padding.
    dilation.push_back(kind == PoolKind::max && shape[axis] > 2 ? random_.integer(1, 2) : 1);
    kernel.push_back(
        random_.integer(1, std::min<int64_t>(random_.one_in(4) ? 150 : 3, (shape[axis] - 1) / dilation.back() + 1)));
    stride.push_back(random_.one_in(2) ? kernel.back() : random_.integer(1, random_.one_in(8) ? 90 : 3));
    padding.push_back(random_.integer(0, kernel.back() / 2));
  }
  const Pooling pooling{kind,      to_dims(kernel), to_dims(stride), to_dims(padding), to_dims(dilation),
                        ceil_mode, counts_padding};
  add("pool" + text_of(kernel) + text_of(stride) + text_of(padding) + text_of(dilation),
      graph_.pool(values_[x].value, pooling), {x}, [&](Arrays in) {
        for (int axis = 0; axis < std::ssize(kernel); ++axis)
          in[0] =
              reference::pool(in[0], axis + 2, kind,
                              {kernel[axis], stride[axis], padding[axis], dilation[axis], ceil_mode, counts_padding});
        return in[0];
      });
}

void NodeDraws::resize(std::size_t x) {
  const Shape shape = shape_of(x);
  const ResizeMode mode = random_.pick({ResizeMode::nearest, ResizeMode::nearest_exact, ResizeMode::linear});
  const bool repeats = random_.one_in(2), align_corners = mode == ResizeMode::linear && random_.one_in(2);
  Shape size;
  for (std::size_t axis = 2; axis < shape.size(); ++axis)
    size.push_back(repeats ? shape[axis] * random_.pick({1, 1, 2, 2, 3}) : random_.integer(1, 2 * shape[axis] + 1));
  add("resize" + text_of(size) + std::to_string(static_cast<int>(mode)),
      graph_.resize(values_[x].value, {mode, to_dims(size), align_corners}), {x}, [&](Arrays in) {
        for (int axis = 2; axis < in[0].rank(); ++axis)
          in[0] = reference::resize(in[0], axis, mode, size[axis - 2], align_corners);
        return in[0];
      });
  if (!repeats || element_count(values_.back().exact.shape) > most_elements || random_.one_in(2)) return;
  random_.one_in(2) ? pad(values_.size() - 1) : conv(values_.size() - 1);
}

void NodeDraws::pad(std::size_t x) {
  const Shape shape = shape_of(x);
  const PadMode mode = draw_mode(random_);
  const float value = random_.one_in(3) ? 0.75F : 0;
  Shape before, after;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    const bool is_padded = !random_.one_in(3),
               crops = mode == PadMode::constant && shape[axis] > 1 && random_.one_in(8);
    before.push_back(crops ? -1 : (is_padded ? draw_padding(random_, mode, shape[axis]) : 0));
    after.push_back(is_padded ? draw_padding(random_, mode, shape[axis]) : 0);
  }
  add("pad" + text_of(before) + text_of(after) + std::string(name_of(mode)),
      graph_.pad(values_[x].value, {to_dims(before), to_dims(after), mode, value}), {x}, [&](Arrays in) {
        for (int axis = 2; axis < in[0].rank(); ++axis)
          in[0] = reference::pad(in[0], axis, mode, before[axis - 2], after[axis - 2], value);
        return in[0];
      });
  if (element_count(values_.back().exact.shape) <= most_elements && random_.one_in(2)) conv(values_.size() - 1);
}

void NodeDraws::concatenate(std::size_t x) {
  const auto axis = static_cast<std::size_t>(random_.one_in(2) ? 1 : random_.integer(0, std::ssize(shape_of(x)) - 1));
  std::vector<std::size_t> parts{x};
  do {
    Shape shape = shape_of(x);
    const Shape other = shape_of(random_.next() % values_.size());
    if (other.size() > axis && other[axis] < (axis == 1 ? 30 : 2 * shape[axis] + 2)) shape[axis] = other[axis];
    parts.insert(parts.begin() + random_.integer(0, std::ssize(parts)), value_of_shape(shape, x));
  } while (random_.one_in(4));
  join(parts, static_cast<int>(axis));
}

void NodeDraws::join(const std::vector<std::size_t>& parts, int axis) {
  std::vector<Value> values;
  values.reserve(parts.size());
  for (const std::size_t part : parts) values.push_back(values_[part].value);
  add("concatenate " + std::to_string(axis), graph_.concatenate(values, axis), parts, [axis](const Arrays& in) {
    Array whole(in[0].shape);
    whole.shape[axis] = 0;
    whole.values.clear();
    for (const Array& part : in) whole.shape[axis] += part.shape[axis];
    const int64_t items = element_count({whole.shape.begin(), whole.shape.begin() + axis});
    for (int64_t item = 0; item < items; ++item) {
      for (const Array& part : in) {
        const int64_t size = part.size() / items;
        whole.values.insert(whole.values.end(), part.values.begin() + item * size,
                            part.values.begin() + (item + 1) * size);
      }
    }
    return whole;
  });
}

}  // namespace tilewright::test
