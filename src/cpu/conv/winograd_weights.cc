#include "cpu/conv/winograd_weights.h"

#include <cmath>
#include <utility>
#include <vector>

#include "core/check.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

/// The finite points of F(outputs, 3), found by a search for the least float32 error. The kernels rely on their order:
/// zero if their number is odd, and then pairs of opposite sign.
std::vector<double> finite_points(Index outputs) {
  switch (outputs) {
    case 2:
      return {0, 1, -1};
    case 3:
      return {0.375, -0.375, 1.375, -1.375};
    case 4:
      return {0, winograd_near, -winograd_near, winograd_far, -winograd_far};
    case 5:
      return {0.25, -0.25, 0.8125, -0.8125, 2, -2};
    default:
      return {0, 0.5, -0.5, 1, -1, 2, -2};
  }
}

}  // namespace

WinogradMatrices::WinogradMatrices(const WinogradCut& cut) : weigh(cut.pieces().size()) {
  const Index points = cut.points;
  const auto set = [](Matrix& matrix, Index at, double value) {
    matrix[static_cast<std::size_t>(at)] = static_cast<float>(value);
  };
  if (cut.outputs == 1) {
    weigh[0].fill(1);  // each point has one tap
    interpolate.fill(1);
    return;
  }
  // Lagrange's formula, transposed. The last point is infinity, where a polynomial's value is its top coefficient.
  const std::vector<double> finite = finite_points(cut.outputs);
  for (Index point = 0; point < points; ++point) {
    const bool infinite = point + 1 == points;
    const double x = infinite ? HUGE_VAL : finite[static_cast<std::size_t>(point)];
    std::array<double, most_mixed> product{1};
    double divisor = 1;
    for (const double root : finite) {
      if (root == x) continue;
      for (std::size_t power = most_mixed; power-- > 0;)
        product[power] = (power > 0 ? product[power - 1] : 0) - root * product[power];
      if (!infinite) divisor *= x - root;
    }
    const auto value_at = [&](Index power, Index count) {
      double value = infinite && power + 1 < count ? 0 : 1;
      for (Index done = 0; !infinite && done < power; ++done) value *= x;
      return value;
    };
    for (Index at = 0; at < points; ++at) set(evaluate, point * points + at, product[static_cast<std::size_t>(at)]);
    for (Index at = 0; at < cut.outputs; ++at) set(interpolate, at * points + point, value_at(at, cut.outputs));
    for (std::size_t index = 0; index < weigh.size(); ++index) {
      const WinogradCut::Piece& piece = cut.pieces()[index];
      for (Index at = 0; point >= piece.points.begin && point < piece.points.end && at < piece.taps; ++at)
        set(weigh[index], (point - piece.points.begin) * piece.taps + at, value_at(piece.slot + at, 3) / divisor);
    }
  }
}

WinogradWeights::WinogradWeights(const ConvProblem& problem, const Kernels& kernels, const WinogradCuts& cuts,
                                 bool holds_points)
    : problem_(problem),
      cuts_(cuts),
      isa_(kernels.isa),
      lanes_(kernels.lanes),
      width_(even_piece(problem.group_outputs, kernels.f32.max_columns, kernels.lanes)),
      holds_points_(holds_points),
      depth_(cuts[depth_axis]),
      widen_(kernels, problem.weight_type, DType::f32),
      weigh_((cuts[width_axis].outputs == 2 ? kernels.winograd.side_2 : kernels.winograd.side_4).weigh) {
  const BoxGrid all(
      {Range{0, cuts[depth_axis].points}, Range{0, cuts.pieces(1)}, Range{0, cuts.pieces(2)}, Range{0, cuts.pieces(3)}},
      {1, 1, 1, 1});
  const bool sums_depth = cuts[depth_axis].outputs == 1;
  Index points = 0;
  for (Index index = 0; index < all.count(); ++index) {
    const ConvBox at = all[index];
    PerAxis<std::size_t> pieces{};
    for (std::size_t axis = depth_axis; axis < sliding_axes; ++axis)
      pieces[axis] = static_cast<std::size_t>(at[axis].begin);
    const auto piece = [&](SlidingAxis axis) { return cuts[axis].pieces()[pieces[axis]]; };
    if (overlap(piece(depth_axis).points, at[0]).size() == 0) continue;
    const LivePoints live{piece(height_axis).points, piece(width_axis).points};
    const Index taps = (sums_depth ? 1 : piece(depth_axis).taps) * piece(height_axis).taps * piece(width_axis).taps;
    const auto same = sums_depth ? passes_.end() : std::ranges::find(passes_, pieces, &WinogradPass::pieces);
    const Index taps_before = same != passes_.end() ? same->taps_before : std::exchange(taps_, taps_ + taps);
    passes_.push_back({at[0].begin, pieces, live, live.down.size() * live.across.size(), points, taps, taps_before});
    points += passes_.back().points;
  }
}

std::span<const WinogradPass> WinogradWeights::passes_at(Index point) const {
  return {std::ranges::lower_bound(passes_, point, {}, &WinogradPass::point),
          std::ranges::upper_bound(passes_, point, {}, &WinogradPass::point)};
}

std::string WinogradWeights::key() const {
  const WinogradCut& depth = cuts_[depth_axis];
  const Range live = depth.outputs == 1 ? depth.pieces()[0].points : Range{};
  std::string axes;
  for (const SlidingAxis axis : {depth_axis, height_axis, width_axis})
    axes += join(" ", Dims{holds_points_ ? cuts_[axis].outputs : 0, cuts_[axis].axis.kernel, cuts_[axis].tap_step});
  return join("winograd", axes, " ", name_of(isa_), " ", problem_.weight_type, ", ",
              Dims{problem_.groups, problem_.group_outputs, problem_.group_inputs}, " ", Dims{live.begin, live.end});
}

Index WinogradWeights::panel_pitch(Index inputs, Index columns) const {
  const Index floats = inputs * round_up(columns, lanes_);
  // A transform writes to all panels at once, which must then lie in different sets of the cache.
  return floats % 512 == 0 ? spread_pitch(floats) : floats;
}

Index WinogradWeights::unit_size(Index inputs, Index columns) const {
  if (!holds_points_) return inputs * round_up(columns, lanes_);
  const auto of_panel = [&](Index width) {
    const Quotient chunks = divide(inputs, winograd_chunk);
    return width == 0 ? 0
                      : chunks.whole * panel_pitch(winograd_chunk, width) +
                            (chunks.rest > 0 ? panel_pitch(chunks.rest, width) : 0);
  };
  const Quotient panels = divide(columns, width_);
  return panels.whole * of_panel(width_) + of_panel(panels.rest);
}

Index WinogradWeights::size() const {
  return checked_mul(problem_.groups * (holds_points_ ? cuts_.products() : taps_),
                     unit_size(problem_.group_inputs, problem_.group_outputs) * word_size);
}

Index WinogradWeights::buffer_size() const {
  return cuts_.plane_points() * (std::min(winograd_chunk, problem_.group_inputs) * width_ * word_size + cache_line);
}

Index WinogradWeights::offset_of(const Chunk& chunk) const {
  const WinogradPass& pass = chunk.pass;
  const Index before =
      holds_points_ ? chunk.group * cuts_.products() + pass.points_before : chunk.group * taps_ + pass.taps_before;
  return before * unit_size(problem_.group_inputs, problem_.group_outputs) +
         (holds_points_ ? pass.points : pass.taps) * (unit_size(problem_.group_inputs, chunk.columns.begin) +
                                                      unit_size(chunk.inputs.begin, chunk.columns.size()));
}

template <class Visit>
void WinogradWeights::for_each_few(std::byte* weight, const Chunk& chunk, const Visit& visit) const {
  alignas(cache_line) std::array<float, 4 * 27 * widest_panel> taps;
  const Index width = round_up(chunk.columns.size(), lanes_);
  const Index few = std::ssize(taps) / (chunk.pass.taps * width);
  for (Index done = 0; done < chunk.inputs.size(); done += few) {
    const Chunk some{chunk.group, chunk.pass, chunk.columns, piece_of(chunk.inputs, few, done / few)};
    read_taps(weight, some, taps.data());
    visit(some, taps.data(), done * width);
  }
}

void WinogradWeights::pack(std::byte* weight, std::byte* to, const Threads& threads) const {
  const Index panels = ceil_div(problem_.group_outputs, width_);
  const Index chunks = ceil_div(problem_.group_inputs, winograd_chunk);
  auto* floats = reinterpret_cast<float*>(to);
  const auto pack_some = [&](Index task, int) {
    const Quotient at = divide(task, chunks);
    const Quotient panel = divide(at.whole, panels);
    Index taps_done = 0;
    for (const WinogradPass& first : passes_) {
      if (first.taps_before != taps_done) continue;
      taps_done += first.taps;
      const Chunk chunk{panel.whole, first, piece_of({0, problem_.group_outputs}, width_, panel.rest),
                        piece_of({0, problem_.group_inputs}, winograd_chunk, at.rest)};
      if (!holds_points_) {
        read_taps(weight, chunk, floats + offset_of(chunk));
        continue;
      }
      const Index pitch = panel_pitch(chunk.inputs.size(), chunk.columns.size());
      const Index used = chunk.inputs.size() * round_up(chunk.columns.size(), lanes_);
      for_each_few(weight, chunk, [&](const Chunk& some, const float* taps, Index offset) {
        for (const WinogradPass& pass : passes_) {
          if (pass.taps_before != first.taps_before) continue;
          float* part = floats + offset_of({chunk.group, pass, chunk.columns, chunk.inputs});
          weigh({some.group, pass, some.columns, some.inputs}, taps, part + offset, pitch);
          for (Index point = 0; offset == 0 && point < pass.points; ++point)
            std::fill_n(part + point * pitch + used, pitch - used, 0.0F);
        }
      });
    }
  };
  for_each_task(threads, workers_for(static_cast<double>(size()) / 8, threads), problem_.groups * panels * chunks,
                pack_some);
}

void WinogradWeights::find(const ConvWorker& worker, const Chunk& chunk, std::byte* buffer,
                           PointProductArgs& args) const {
  auto* made = reinterpret_cast<float*>(buffer);
  args.panels = args.coming = made;
  args.panel_pitch = panel_pitch(chunk.inputs.size(), chunk.columns.size());
  args.coming_floats = 0;
  if (worker.packed == nullptr) {
    return for_each_few(worker.operands.data[ConvProblem::weight_operand], chunk,
                        [&](const Chunk& some, const float* taps, Index offset) {
                          weigh(some, taps, made + offset, args.panel_pitch);
                        });
  }
  const float* stored = reinterpret_cast<const float*>(worker.packed) + offset_of(chunk);
  if (holds_points_) {
    constexpr Index distance = 8192;
    args.panels = stored;
    args.coming = stored + distance;
    args.coming_floats = chunk.pass.points * args.panel_pitch;
    return;
  }
  weigh(chunk, stored, made, args.panel_pitch);
  args.coming = stored + chunk.pass.taps * unit_size(chunk.inputs.size(), chunk.columns.size());
  const Index left = problem_.group_inputs - chunk.inputs.end;
  args.coming_floats =
      chunk.pass.taps * unit_size(std::min(winograd_chunk, left > 0 ? left : chunk.inputs.end), width_);
}

void WinogradWeights::read_taps(std::byte* weight, const Chunk& chunk, float* taps) const {
  const Layout& axes = problem_.weight.axes;
  const FormatLayout::Origin origin = problem_.weight.origin(chunk.group);
  Index offset = problem_.first_weight + origin.offset;
  Axis rows;
  for (std::size_t axis = width_axis; axis > batch_axis; --axis) {
    const WinogradCut& cut = cuts_[axis];
    const WinogradCut::Piece& piece = cut.pieces()[chunk.pass.pieces[axis]];
    const Index stride = axes[axis + 1].inner().stride;
    offset += (cut.outputs == 1 ? chunk.pass.point : cut.first_tap(piece)) * stride;
    if (cut.outputs > 1) rows.nest_in({piece.taps, piece.taps > 1 ? cut.tap_step * stride : 0});
  }
  const Index width = round_up(chunk.columns.size(), lanes_);
  if (width != chunk.columns.size()) std::fill_n(taps, chunk.inputs.size() * rows.extent() * width, 0.0F);
  const Range columns = shifted(chunk.columns, origin.outputs);
  axes[1].for_each_run(shifted(chunk.inputs, origin.inputs), [&](Index input, const Run& run) {
    std::byte* from = weight + (offset + run.offset) * widen_.from_size;
    float* to = taps + input * rows.extent() * width;
    Axis all = rows;
    all.nest_in({run.length, run.stride});
    if (run.stride != 1 || all.is_plain())
      return widen_.gather({from, all, axes[0], {0, all.extent()}, columns}, to, width);
    // Where the channels are innermost, a transposition runs along them.
    const Axis inputs(run.length, 1);
    for (Index tap = 0; tap < rows.extent(); ++tap) {
      widen_.gather({from + rows.offset(tap) * widen_.from_size, inputs, axes[0], {0, run.length}, columns},
                    to + tap * width, rows.extent() * width);
    }
  });
}

void WinogradWeights::weigh(const Chunk& chunk, const float* taps, float* panels, Index pitch) const {
  const WinogradPass& pass = chunk.pass;
  const auto piece_on = [&](SlidingAxis axis) { return cuts_[axis].pieces()[pass.pieces[axis]]; };
  const WinogradCut::Piece down = piece_on(height_axis), across = piece_on(width_axis);
  const Index slices = pass.taps / (down.taps * across.taps);
  weigh_({taps,
          depth_.weigh[pass.pieces[depth_axis]].data() + (pass.point - piece_on(depth_axis).points.begin) * slices,
          slices, shifted({0, down.taps}, down.slot), shifted({0, across.taps}, across.slot), pass.live,
          chunk.inputs.size(), ceil_div(chunk.columns.size(), lanes_), panels, pitch});
}

}  // namespace tilewright::detail
