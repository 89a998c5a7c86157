// Problems for the operators around a network: zooming, labelling and accumulating.
#pragma once

#include "support/problem.h"

namespace tilewright::test {

/// No extent is above `most`.
Problem zoom_problem(Random& random, std::int64_t most);
Problem zoom_labels_problem(Random& random, std::int64_t most);
Problem accumulate_problem(Random& random, std::int64_t most);

}  // namespace tilewright::test
