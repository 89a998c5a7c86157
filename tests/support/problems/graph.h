// Random graphs, judged by their nodes run one by one in float64.
#pragma once

#include "support/problem.h"

namespace tilewright::test {

struct GraphSpec {
  Shape shape{};  ///< of the first input: [N,C] and one to three spatial axes
  int nodes = 1;
  std::optional<DType> dtype{};  ///< drawn if left out
  bool one_output = false;       ///< otherwise any value may be one too
};

GraphSpec draw_graph_spec(Random& random);

Problem graph_problem(Random& random, const GraphSpec& spec);

}  // namespace tilewright::test
