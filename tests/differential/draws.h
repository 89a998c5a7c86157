#pragma once

#include "support/problem.h"

namespace tilewright::test {

/// A problem of any operator. Most take a fraction of a millisecond to judge, and a few are large in any one direction.
Problem draw_any_problem(Random& random);

}  // namespace tilewright::test
