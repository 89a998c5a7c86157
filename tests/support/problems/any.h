#pragma once

#include <functional>

#include "support/problem.h"

namespace tilewright::test {

/// Calls `body` with `cases` problems of each operator. None is empty, and each is worth sharing among threads.
void for_each_operator(int cases, const std::function<void(Problem&)>& body);

}  // namespace tilewright::test
