// Random problems of every operator against the float64 reference. TILEWRIGHT_TEST_CASES sets their number, and
// TILEWRIGHT_TEST_SEED the first.
#include "support/differential.h"

#include <iomanip>
#include <iostream>

#include "core/parallel.h"
#include "cpu/matmul/algorithms.h"
#include "cpu/trans_data.h"
#include "differential/draws.h"
#include "differential/kernel_counts.h"

namespace tilewright::test {
namespace {

/// A shorter run may miss a kernel by chance.
constexpr std::int64_t enough_for_every_kernel = 5000;

void print(const std::string& title, const std::map<std::string, std::int64_t>& counts) {
  std::cout << title << ":\n";
  for (const auto& [name, count] : counts) std::cout << std::setw(12) << count << "  " << name << "\n";
}

TEST(Differential, AnyProblem) {
  count_kernels();
  std::map<std::string, std::int64_t> routes;
  std::int64_t problems = 0;
  detail::split_small_products(true);
  for_each_seed(40000, [&](Random& random) {
    detail::share_small_work(!random.one_in(4));
    detail::stream_small_outputs(random.one_in(2));
    ++routes[check_problem_briefly(draw_any_problem(random), random)];
    ++problems;
  });
  if (HasFailure() || problems < enough_for_every_kernel) return;
  print(std::to_string(problems) + " problems, by operator and algorithm", routes);
  print("Runs of each kernel", kernel_counts());
  for (const auto& [name, count] : kernel_counts()) EXPECT_GT(count, 0) << name << " never ran";
}

}  // namespace
}  // namespace tilewright::test
