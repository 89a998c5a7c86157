#include "support/problems/graph.h"

#include <cmath>
#include <memory>

#include "support/compare.h"
#include "support/problems/graph_nodes.h"
#include "tilewright/network.h"

namespace tilewright::test {
namespace {

double distance(const Array& a, const Array& b) {
  double sum = 0;
  for (std::int64_t i = 0; i < a.size(); ++i) sum += a[i] == b[i] ? 0 : (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

/// An output may be off by its own rounding, and by a few times what the disturbed run shows the graph to make of the
/// roundings before.
Judge judge_of(const DrawnValue& value, DType dtype) {
  return [=](const TestTensor& output) {
    const Array actual = output.read();
    const double size = distance(value.exact, Array(value.exact.shape));
    const double least = dtype == DType::f16 ? 0x1p-24 * std::sqrt(static_cast<double>(actual.size())) : 0;
    const double allowed =
        std::max(tolerance(dtype), tolerance(value.dtype)) * size + 4 * distance(value.exact, value.disturbed) + least;
    const double error = distance(actual, value.exact);
    return error <= allowed
               ? testing::AssertionSuccess()
               : testing::AssertionFailure() << "it is off by " << error << ", not " << allowed << ", of " << size;
  };
}

}  // namespace

GraphSpec draw_graph_spec(Random& random) {
  GraphSpec spec{{random.pick<std::int64_t>({1, 1, 1, 2, 3}), random.extent(random.one_in(6) ? 80 : 10)}};
  const auto axes = random.pick({1, 2, 2, 3, 3, 3});
  for (int axis = 0; axis < axes; ++axis) spec.shape.push_back(random.extent(7));
  if (random.one_in(4)) spec.shape[random.integer(2, 1 + axes)] = random.extent(300);
  while (reference::element_count(spec.shape) > 6000) {
    std::int64_t& extent = spec.shape[random.integer(0, 1 + axes)];
    extent = (extent + 1) / 2;
  }
  spec.nodes = random.one_in(3) ? 1 : static_cast<int>(random.integer(2, 14));
  return spec;
}

Problem graph_problem(Random& random, const GraphSpec& spec) {
  Problem problem(random, "network");
  const auto drawn = std::make_shared<DrawnGraph>();
  const DType dtype = spec.dtype.value_or(random.one_in(4) ? random.float_type() : DType::f32);
  NodeDraws draws(random, problem, *drawn, dtype);
  draws.add_input(spec.shape);
  for (int count = 0; count < spec.nodes; ++count) draws.add_node();

  const std::size_t inputs = problem.call().tensors.size();
  const std::vector<DrawnValue>& values = draws.values();
  const auto add_output = [&](const DrawnValue& value) {
    const DType type = spec.dtype.value_or(random.one_in(8) ? random.float_type() : value.dtype);
    const TensorDesc desc = problem.add_output("output " + std::to_string(&value - values.data()), type,
                                               value.exact.shape, judge_of(value, type));
    drawn->graph.output(value.value, desc);
  };
  while (!spec.one_output && random.one_in(3)) add_output(values[random.next() % values.size()]);
  add_output(values.back());

  const auto memory = random.pick<std::optional<std::size_t>>({{}, {}, 0, 4000});
  const bool borrows = random.one_in(2);
  problem.set_planner([=](Isa isa) {
    const Network network(drawn->graph, {.weight_memory = memory, .borrows = borrows, .isa = isa});
    return Planned{network, [drawn, network, inputs](const Call& call) {
                     std::array<ConstTensor, NodeDraws::most_inputs> held;
                     std::copy_n(call.tensors.begin(), inputs, held.begin());
                     const std::span<const ConstTensor> read(held.data(), inputs);
                     const std::span<const Tensor> written = std::span(call.tensors).subspan(inputs);
                     call.workspace ? network.run(read, written, *call.workspace, call.threads)
                                    : network.run(read, written, call.threads);
                   }};
  });
  return problem;
}

}  // namespace tilewright::test
