#include "cpu/conv/winograd_weights.h"

#include <cmath>
#include <vector>

#include "core/check.h"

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

/// For a piece's taps, with a row of channels each.
using Taps = std::array<float, most_mixed * 9 * widest_panel>;

}  // namespace

WinogradMatrices::WinogradMatrices(const WinogradCut& cut) : weigh(cut.pieces().size()) {
  const Index points = cut.points;
  const auto set = [](Matrix& matrix, Index at, double value) {
    matrix[static_cast<std::size_t>(at)] = static_cast<float>(value);
  };
  if (cut.outputs == 1) {
    for (Index point = 0; point < points; ++point) {
      if (const Index row = point - cut.pieces()[0].points.begin; row >= 0) set(weigh[0], row * points + point, 1);
      set(interpolate, point, 1);
    }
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

WinogradWeights::WinogradWeights(const ConvProblem& problem, const Kernels& kernels, const WinogradCuts& cuts)
    : problem_(problem),
      cuts_(cuts),
      isa_(kernels.isa),
      lanes_(kernels.lanes),
      width_(even_piece(problem.group_outputs, kernels.f32.max_columns, kernels.lanes)),
      depth_(cuts[depth_axis]),
      height_(cuts[height_axis]),
      across_(cuts[width_axis]),
      widen_(kernels, problem.weight_type, DType::f32),
      mix_(kernels.winograd.mix) {
  const BoxGrid all(
      {Range{0, cuts[depth_axis].points}, Range{0, cuts.pieces(1)}, Range{0, cuts.pieces(2)}, Range{0, cuts.pieces(3)}},
      {1, 1, 1, 1});
  Index before = 0;
  for (Index index = 0; index < all.count(); ++index) {
    const ConvBox at = all[index];
    WinogradPass pass{at[0].begin, {}, 0, before};
    for (std::size_t axis = depth_axis; axis < sliding_axes; ++axis)
      pass.pieces[axis] = static_cast<std::size_t>(at[axis].begin);
    const auto points = [&](SlidingAxis axis) { return cuts[axis].pieces()[pass.pieces[axis]].points; };
    if (overlap(points(depth_axis), at[0]).size() == 0) continue;
    pass.plane_points = points(height_axis).size() * points(width_axis).size();
    before += pass.plane_points;
    passes_.push_back(pass);
  }
}

std::span<const WinogradPass> WinogradWeights::passes_at(Index point) const {
  return {std::ranges::lower_bound(passes_, point, {}, &WinogradPass::point),
          std::ranges::upper_bound(passes_, point, {}, &WinogradPass::point)};
}

std::string WinogradWeights::key() const {
  const Range live = cuts_[depth_axis].pieces()[0].points;
  std::string axes;
  for (const SlidingAxis axis : {depth_axis, height_axis, width_axis})
    axes += join(" ", Dims{cuts_[axis].outputs, cuts_[axis].axis.kernel, cuts_[axis].tap_step});
  return join("winograd", axes, " ", name_of(isa_), " ", problem_.weight_type, ", ",
              Dims{problem_.groups, problem_.group_outputs, problem_.group_inputs}, " ", Dims{live.begin, live.end});
}

Index WinogradWeights::size() const {
  return checked_mul(problem_.groups * cuts_.products(), part_size(1, problem_.group_outputs));
}

Index WinogradWeights::offset_of(Index group, const WinogradPass& pass, Index column) const {
  return part_size(group * cuts_.products() + pass.before, problem_.group_outputs) +
         part_size(pass.plane_points, column);
}

void WinogradWeights::pack(std::byte* weight, std::byte* to, const Threads& threads) const {
  constexpr Index together = 16;
  const Index panels = ceil_div(problem_.group_outputs, width_);
  const Index chunks = ceil_div(problem_.group_inputs, together);
  const Range first = cuts_[depth_axis].pieces()[0].points;
  const auto pack_some = [&](Index task, int) {
    const Quotient chunk = divide(task, chunks);
    const Quotient panel = divide(chunk.whole, panels);
    const Range columns = piece_of({0, problem_.group_outputs}, width_, panel.rest);
    const Range inputs = piece_of({0, problem_.group_inputs}, together, chunk.rest);
    alignas(cache_line) Taps taps;
    // Every combination of pieces has a pass at the middle of the first one's points.
    for (const WinogradPass& pieces : passes_at((first.begin + first.end - 1) / 2)) {
      for (Index input = inputs.begin; input < inputs.end; ++input) {
        read_taps(weight, panel.whole, pieces, input, columns, taps.data());
        for (const WinogradPass& pass : passes_) {
          if (pass.pieces == pieces.pieces)
            transform(taps.data(), pass, input, columns.size(), to + offset_of(panel.whole, pass, columns.begin));
        }
      }
    }
  };
  for_each_task(threads, workers_for(static_cast<double>(size()) / 8, threads), problem_.groups * panels * chunks,
                pack_some);
}

const float* WinogradWeights::find(const ConvWorker& worker, Index group, const WinogradPass& pass, Range columns,
                                   std::byte* buffer) const {
  if (worker.packed != nullptr)
    return reinterpret_cast<const float*>(worker.packed + offset_of(group, pass, columns.begin));
  alignas(cache_line) Taps taps;
  for (Index input = 0; input < problem_.group_inputs; ++input) {
    read_taps(worker.operands.data[ConvProblem::weight_operand], group, pass, input, columns, taps.data());
    transform(taps.data(), pass, input, columns.size(), buffer);
  }
  return reinterpret_cast<const float*>(buffer);
}

void WinogradWeights::read_taps(std::byte* weight, Index group, const WinogradPass& pass, Index input, Range columns,
                                float* taps) const {
  const Layout& axes = problem_.weight.axes;
  const FormatLayout::Origin origin = problem_.weight.origin(group);
  Index offset = problem_.first_weight + origin.offset + axes[1].offset(origin.inputs + input);
  Axis rows;
  for (std::size_t axis = width_axis; axis > batch_axis; --axis) {
    const WinogradCut::Piece& piece = cuts_[axis].pieces()[pass.pieces[axis]];
    const Index stride = axes[axis + 1].inner().stride;
    offset += cuts_[axis].first_tap(piece) * stride;
    rows.nest_in({piece.taps, piece.taps > 1 ? cuts_[axis].tap_step * stride : 0});
  }
  const Index width = round_up(columns.size(), lanes_);
  if (width != columns.size()) std::fill_n(taps, rows.extent() * width, 0.0F);
  widen_.gather(
      {weight + offset * widen_.from_size, rows, axes[0], {0, rows.extent()}, shifted(columns, origin.outputs)}, taps,
      width);
}

void WinogradWeights::transform(const float* taps, const WinogradPass& pass, Index input, Index columns,
                                std::byte* part) const {
  const auto piece_on = [&](SlidingAxis axis) { return cuts_[axis].pieces()[pass.pieces[axis]]; };
  const WinogradCut::Piece deep = piece_on(depth_axis), down = piece_on(height_axis), along = piece_on(width_axis);
  const Index width = round_up(columns, lanes_);
  const Index line = along.taps * width;
  const Index panel = problem_.group_inputs * width;
  alignas(cache_line) std::array<float, 9 * widest_panel> plane;
  alignas(cache_line) std::array<float, 18 * widest_panel> lines;
  mix_({depth_.weigh[pass.pieces[depth_axis]].data() + (pass.point - deep.points.begin) * deep.taps, deep.taps, 1, taps,
        down.taps * line, plane.data(), 0, lanes_, down.taps * line / lanes_});
  mix_({height_.weigh[pass.pieces[height_axis]].data(), down.taps, down.points.size(), plane.data(), line, lines.data(),
        line, lanes_, line / lanes_});
  float* to = reinterpret_cast<float*>(part) + input * width;
  for (Index row = 0; row < down.points.size(); ++row) {
    mix_({across_.weigh[pass.pieces[width_axis]].data(), along.taps, along.points.size(), lines.data() + row * line,
          width, to + row * along.points.size() * panel, panel, lanes_, width / lanes_});
  }
}

}  // namespace tilewright::detail
