// Runs problems against their judges. A failure, or a crash at a guard page, prints the problem and the command that
// repeats it. TILEWRIGHT_TEST_SEED=N runs only that seed of each test, and TILEWRIGHT_TEST_CASES=N runs that many.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "support/problem.h"
#include "support/random.h"

namespace tilewright::test {

/// While it lives, failures and crashes print `text`.
class Trace {
 public:
  explicit Trace(const std::string& text);
  ~Trace();

 private:
  testing::ScopedTrace scoped_;
  std::size_t outer_length_;
};

/// Calls `body` for seeds 0 to cases - 1, up to the first failure. The draws also depend on the test's name.
void for_each_seed(int cases, const std::function<void(Random&)>& body);

/// Calls `body` for each instruction set that the machine has.
void for_each_isa(const std::function<void(Isa)>& body);

/// A caller's pool that runs its tasks last to first on the calling thread.
Threads backwards(int count);

/// On each instruction set, the outputs are right, and keep their bits for other threads, workspaces and packing.
void check_problem(Problem problem, Random& random);

/// The same with one drawn instruction set and two runs. Returns the names of the operator and its algorithm.
std::string check_problem_briefly(Problem problem, Random& random);

/// check_problem on `cases` problems from `draw`.
void check_problems(int cases, const std::function<Problem(Random&)>& draw);

}  // namespace tilewright::test
