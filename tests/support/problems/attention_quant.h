#pragma once

#include "support/problem.h"

namespace tilewright::test {

/// `shape` is [windows,heads,S,H].
Problem attention_quant_problem(Random& random, const Shape& shape);

}  // namespace tilewright::test
