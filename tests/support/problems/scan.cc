#include "support/problems/scan.h"

#include <cmath>

#include "reference/zoom.h"
#include "support/compare.h"
#include "tilewright/accumulate.h"
#include "tilewright/zoom.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Interpolation;

/// One axis may be long.
Shape draw_volume(Random& random, std::int64_t most) {
  Shape shape{random.extent(6), random.extent(6), random.extent(6)};
  shape[random.integer(0, 2)] = random.extent(most);
  return shape;
}

ZoomGrid draw_grid(Random& random, Problem& problem, Interpolation last) {
  ZoomGrid grid{.align_corners = random.one_in(3)};
  for (Interpolation& method : grid.methods) {
    method = random.one_in(2) ? last : static_cast<Interpolation>(random.integer(0, static_cast<int>(last)));
    problem.note("method", {static_cast<int>(method)});
  }
  if (grid.align_corners) problem.note("align_corners");
  return grid;
}

/// Sometimes makes the grid that of a part, which has only some of the output's slices.
Array zoomed(Random& random, Array x, ZoomGrid& grid, const Shape& size) {
  const int first = x.rank() - 3;
  const std::int64_t depth = x.shape[first];
  for (int axis = 0; axis < 3; ++axis)
    x = reference::zoom(x, first + axis, size[axis], grid.methods[axis], grid.align_corners);
  if (!random.one_in(3)) return x;
  const std::int64_t begin = random.integer(0, size[0] - 1);
  grid.part = {0, depth, begin, size[0]};
  return along(x, first, random.integer(1, size[0] - begin),
               [&](const reference::Line& line, std::int64_t index) { return line[begin + index]; });
}

ZoomArgs zoom_args(const Call& call) { return {call[0], call[1]}; }

/// Whether rounding could give the voxel class `winner`, which is -1 for no region.
bool may_win(const Array& scores, std::int64_t voxel, std::int64_t winner, bool regions) {
  constexpr double slack = 1e-5;
  const auto score = [&](std::int64_t each) { return scores[each * (scores.size() / scores.shape[0]) + voxel]; };
  if (winner < (regions ? -1 : 0) || winner >= scores.shape[0]) return false;
  for (std::int64_t each = regions ? winner + 1 : 0; each < scores.shape[0]; ++each) {
    if (score(each) > (regions ? 0 : score(winner)) + slack) return false;
  }
  return !regions || winner < 0 || score(winner) > -slack;
}

}  // namespace

Problem zoom_problem(Random& random, std::int64_t most) {
  Problem problem(random, "zoom");
  const bool picks = random.one_in(4);
  const DType from = picks ? random.pick({u8, i8, i16, u16, i32, f32}) : random.float_type();
  const DType to = picks ? from : random.float_type();
  Shape shape = draw_volume(random, most);
  if (random.one_in(2)) shape.insert(shape.begin(), random.integer(1, 3));
  ZoomGrid grid = draw_grid(random, problem, picks ? nearest_floor : cubic);
  const Operand x = problem.add_input("input", from, picks ? random.integers(shape, 0, 127) : random.reals(shape));
  const Array expected = zoomed(random, *x.values, grid, draw_volume(random, most));
  const TensorDesc y = problem.add_output("output", to, expected.shape, [=](const TestTensor& actual) {
    return picks ? equal(actual.read(), expected)
                 : rounds_from(actual.read(), to, expected, Array(expected.shape, 3e-6));
  });
  problem.set_operator<Zoom>(ZoomConfig{*x.desc, y, grid}, zoom_args);
  return problem;
}

Problem zoom_labels_problem(Random& random, std::int64_t most) {
  Problem problem(random, "zoom_labels");
  const std::int64_t classes = random.extent(40);
  Shape shape = draw_volume(random, most);
  shape.insert(shape.begin(), classes);
  // A bias for each class leaves some cells with one winner.
  Array values = random.reals(shape);
  const Array biases = random.reals({classes}, -random.pick({0.1, 8.0}), 1);
  for (std::int64_t i = 0; i < values.size(); ++i) values[i] += biases[i / (values.size() / classes)];
  const Operand x = problem.add_input("input", random.float_type(), values);
  ZoomLabelsConfig config{.input = *x.desc, .grid = draw_grid(random, problem, linear), .regions = random.one_in(3)};
  if (config.regions) problem.note("regions");
  const DType dtype = random.pick({u8, i16, u16, i32});
  const std::int64_t first_label = config.regions || random.one_in(2) ? (dtype == u8 ? 200 : 300) : 0;
  for (std::int64_t each = 0; each < classes && first_label > 0; ++each) config.labels.push_back(first_label + each);
  const Array scores = zoomed(random, *x.values, config.grid, draw_volume(random, most));
  const auto judge = [=, regions = config.regions](const TestTensor& actual) {
    const Array labels = actual.read();
    for (std::int64_t voxel = 0; voxel < labels.size(); ++voxel) {
      const auto label = static_cast<std::int64_t>(labels[voxel]);
      if (!may_win(scores, voxel, regions && label == 0 ? -1 : label - first_label, regions))
        return testing::AssertionFailure() << "voxel " << voxel << " has label " << label;
    }
    return testing::AssertionSuccess();
  };
  config.output = problem.add_output("output", dtype, Shape(scores.shape.begin() + 1, scores.shape.end()), judge);
  problem.set_operator<ZoomLabels>(config, zoom_args);
  return problem;
}

Problem accumulate_problem(Random& random, std::int64_t most) {
  Problem problem(random, "accumulate");
  Shape shape = draw_volume(random, most);
  shape.insert(shape.begin() + random.pick({0, 3}), random.extent(40));
  Shape weights_shape(shape.begin() + random.integer(0, 1), shape.end());
  for (std::int64_t& extent : weights_shape) extent = random.one_in(3) ? 1 : extent;
  // Small integers make every sum exact.
  const Operand patch = problem.add_input("patch", random.float_type(), random.integers(shape, -100, 100));
  const Operand weights = problem.add_input("weights", random.float_type(), random.integers(weights_shape, 0, 100));
  problem.add_input("sums", f32, {});
  const Array before = random.integers(shape, -1000, 1000), factors = broadcast_to(*weights.values, shape);
  Array expected = before;
  for (std::int64_t i = 0; i < expected.size(); ++i) expected[i] += (*patch.values)[i] * factors[i];
  const TensorDesc sums = problem.add_output(
      "sums", f32, shape, [=](const TestTensor& actual) { return equal(actual.read(), expected); }, {{2, before}});
  problem.set_operator<Accumulate>(AccumulateConfig{*patch.desc, *weights.desc, sums}, [](const Call& call) {
    return AccumulateArgs{call[0], call[1], call[3]};
  });
  return problem;
}

}  // namespace tilewright::test
