#include "cpu/conv/winograd_weights.h"

#include <cmath>
#include <vector>

#include "core/check.h"

namespace tilewright::detail {
namespace {

/// The finite points of F(outputs, 3), found by a search for the least float32 error. The plane kernels rely on the
/// order of those for 2 and 4.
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

WinogradAxis::WinogradAxis(Index outputs_per_tile, Index tap_count)
    : outputs(outputs_per_tile), taps(tap_count), points(outputs + taps - 1) {
  const auto set = [](Matrix& matrix, Index at, double value) {
    matrix[static_cast<std::size_t>(at)] = static_cast<float>(value);
  };
  if (outputs == 1) {
    for (Index point = 0; point < points; ++point) {
      set(evaluate, point * points + point, 1);
      set(weigh, point * taps + point, 1);
      set(interpolate, point, 1);
    }
    return;
  }
  // Lagrange's formula, transposed. The last point is infinity, where a polynomial's value is its top coefficient.
  const std::vector<double> finite = finite_points(outputs);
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
      return infinite ? (power + 1 == count ? 1 : 0) : std::pow(x, power);
    };
    for (Index at = 0; at < points; ++at) set(evaluate, point * points + at, product[static_cast<std::size_t>(at)]);
    for (Index at = 0; at < taps; ++at) set(weigh, point * taps + at, value_at(at, taps) / divisor);
    for (Index at = 0; at < outputs; ++at) set(interpolate, at * points + point, value_at(at, outputs));
  }
}

WinogradWeights::WinogradWeights(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile)
    : problem_(problem),
      isa_(kernels.isa),
      lanes_(kernels.lanes),
      width_(even_piece(problem.group_outputs, kernels.f32.max_columns, kernels.lanes)),
      depth_(tile.depth, problem.axes[depth_axis].kernel),
      plane_(tile.side, 3),
      taps_(problem.weight_taps()),
      widen_(kernels, problem.weight_type, DType::f32),
      mix_(kernels.winograd.mix) {}

std::string WinogradWeights::key() const {
  return join("winograd ", Dims{depth_.outputs, plane_.outputs, plane_.outputs}, " ", name_of(isa_), " ",
              problem_.weight_type, ", ",
              Dims{problem_.groups, problem_.group_outputs, problem_.group_inputs, depth_.taps});
}

Index WinogradWeights::size() const {
  return checked_mul(problem_.groups * depth_.points, part_size(problem_.group_outputs));
}

Index WinogradWeights::offset_of(Index group, Index point, Index column) const {
  return (group * depth_.points + point) * part_size(problem_.group_outputs) + part_size(column);
}

void WinogradWeights::pack(std::byte* weight, std::byte* to, const Threads& threads) const {
  constexpr Index together = 16;
  const Index panels = ceil_div(problem_.group_outputs, width_);
  const Index chunks = ceil_div(problem_.group_inputs, together);
  for_each_task(threads, workers_for(static_cast<double>(size()) / 8, threads), problem_.groups * panels * chunks,
                [&](Index task, int) {
                  const Quotient chunk = divide(task, chunks);
                  const Quotient panel = divide(chunk.whole, panels);
                  const Range columns = piece_of({0, problem_.group_outputs}, width_, panel.rest);
                  transform(weight, panel.whole, {0, depth_.points},
                            piece_of({0, problem_.group_inputs}, together, chunk.rest), columns,
                            to + offset_of(panel.whole, 0, columns.begin));
                });
}

const float* WinogradWeights::find(const ConvWorker& worker, Index group, Index point, Range columns,
                                   std::byte* buffer) const {
  if (worker.packed != nullptr)
    return reinterpret_cast<const float*>(worker.packed + offset_of(group, point, columns.begin));
  transform(worker.operands.data[ConvProblem::weight_operand], group, {point, point + 1}, {0, problem_.group_inputs},
            columns, buffer);
  return reinterpret_cast<const float*>(buffer);
}

void WinogradWeights::transform(std::byte* weight, Index group, Range points, Range inputs, Range columns,
                                std::byte* to) const {
  const Layout& axes = problem_.weight.axes;
  const FormatLayout::Origin origin = problem_.weight.origin(group);
  const Index width = round_up(columns.size(), lanes_);
  const Index vectors = width / lanes_;
  const Index panel = problem_.group_inputs * width;
  alignas(cache_line) std::array<float, most_mixed * 9 * widest_panel> taps;
  alignas(cache_line) std::array<float, 9 * widest_panel> plane;
  alignas(cache_line) std::array<float, 18 * widest_panel> lines;
  if (width != columns.size()) taps.fill(0);
  for (Index input = inputs.begin; input < inputs.end; ++input) {
    const Index offset = problem_.first_weight + origin.offset + axes[1].offset(origin.inputs + input);
    widen_.gather(
        {weight + offset * widen_.from_size, taps_, axes[0], {0, taps_.extent()}, shifted(columns, origin.outputs)},
        taps.data(), width);
    for (Index point = points.begin; point < points.end; ++point) {
      float* part = reinterpret_cast<float*>(to + offset_of(0, point - points.begin, 0)) + input * width;
      mix_({depth_.weigh.data() + point * depth_.taps, depth_.taps, 1, taps.data(), 9 * width, plane.data(), 0, lanes_,
            9 * vectors});
      mix_({plane_.weigh.data(), 3, plane_.points, plane.data(), 3 * width, lines.data(), 3 * width, lanes_,
            3 * vectors});
      for (Index line = 0; line < plane_.points; ++line) {
        mix_({plane_.weigh.data(), 3, plane_.points, lines.data() + line * 3 * width, width,
              part + line * plane_.points * panel, panel, lanes_, vectors});
      }
    }
  }
}

}  // namespace tilewright::detail
