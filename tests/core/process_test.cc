// The library in a process that forks, is pinned, has little memory, or is ending.
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <thread>

#include "support/differential.h"
#include "support/problems/any.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;
using testing::ExitedWithCode;

/// Ends a child process with the verdict of the checks in `body`. A hang ends in SIGALRM.
[[noreturn]] void exit_after(const std::function<void()>& body) {
  alarm(600);
  body();
  std::_Exit(testing::Test::HasFailure() ? 1 : 0);
}

void check_every_operator(const Threads& threads) {
  for_each_operator(1, [&](Problem& problem) {
    Call call = problem.call();
    call.threads = threads;
    problem.plan().run(call);
    EXPECT_TRUE(problem.outputs_are_right());
  });
}

/// The child then starts the program anew, and is not just a fork of it.
void start_children_afresh() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

/// The address space may grow by only 64 MB from now on.
void cap_memory() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + (64 << 20);
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

TEST(Process, AChildOfForkRunsAfterItsParentUsedThreads) {
  check_every_operator(Threads(2));
  EXPECT_EXIT(exit_after([] { check_every_operator(Threads(2)); }), ExitedWithCode(0), "");
}

/// It returns only if three tasks run at once. Each runs tasks of its own.
void meet_on_three_threads() {
  std::atomic<int> arrived = 0, inner = 0;
  const auto task = [&](int64_t) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
    run_tasks(
        4, [&](int64_t) { ++inner; }, Threads(2));
  };
  run_tasks(3, task, Threads(3));
  EXPECT_EQ(inner, 12);
}

TEST(Process, ChildrenAndGrandchildrenOfForkKeepTheirThreads) {
  const auto child = [] {
    meet_on_three_threads();
    if (fork() == 0) exit_after(meet_on_three_threads);  // death tests do not nest
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
    meet_on_three_threads();
  };
  meet_on_three_threads();
  EXPECT_EXIT(exit_after(child), ExitedWithCode(0), "");
}

TEST(Process, DefaultThreadsFollowTheAffinityAndMoreStillWork) {
  start_children_afresh();
  cpu_set_t all, one;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  unsetenv("OMP_NUM_THREADS");
  EXPECT_EXIT(exit_after([] {
                EXPECT_EQ(num_threads(), 1);
                check_every_operator(Threads(8));
              }),
              ExitedWithCode(0), "");
  ASSERT_EQ(sched_setaffinity(0, sizeof all, &all), 0);
}

TEST(Process, OperatorsRunWhileTheProgramExits) {
  start_children_afresh();
  const auto multiply = [] {
    const std::vector<float> ones(200 * 200, 1);
    std::vector<float> y(ones.size());
    const TensorDesc desc(f32, {200, 200});
    Matmul({.a = desc, .b = desc, .output = desc})
        .run({.a = {ones.data(), desc}, .b = {ones.data(), desc}, .output = {y.data(), desc}}, Threads(2));
    std::cerr << y.back() << ";";
  };
  // A handler that is registered first runs last, after the objects that the first call made have been destroyed.
  EXPECT_EXIT((std::atexit(multiply), multiply(), std::exit(0)), ExitedWithCode(0), "200;200;");
}

void check_refusals_past_the_limits() {
  const int64_t half = int64_t{1} << 24, step = int64_t{1} << 40;
  const TensorDesc square(f32, {half + 1, half}), voxel(f32, {1, 1, 1, 1, 1}), part(f32, {1, 1, 257 * 256, 1});
  EXPECT_TRUE(refuses([] { Dims(std::vector<int64_t>(max_rank + 1, 1)); }, {"rank", "12"}));
  EXPECT_TRUE(refuses([&] { TensorDesc(f32, {step, step}); }, {"overflows"}));
  EXPECT_TRUE(refuses_plan<TransData>(TransDataConfig{square, square}, {"2^48"}));
  EXPECT_TRUE(
      refuses_plan<Matmul>(MatmulConfig{.a = square, .b = {f32, {half}}, .output = {f32, {half + 1}}}, {"2^48"}));
  EXPECT_TRUE(refuses_plan<Conv3d>(Conv3dConfig{.input = voxel, .weight = voxel, .output = voxel, .stride = step + 1},
                                   {"2^40"}));
  const TensorDesc taps(f32, {1, 1, 1, 1, 32769});
  EXPECT_TRUE(refuses_plan<ConvTranspose3d>(
      ConvTranspose3dConfig{.input = voxel, .weight = taps, .output = taps, .stride = step}, {"32768"}));
  EXPECT_TRUE(refuses_plan<WindowAttention>(
      WindowAttentionConfig{part, part, part, {}, {f32, {1, 1, 1}}, 1, {257, 256}}, {"65536"}));
  EXPECT_TRUE(refuses([&] { Calibration{step}; }, {"32768"}));
}

TEST(Process, SizesPastTheLimitsAreRefusedInLittleMemory) {
  EXPECT_EXIT(exit_after([] { cap_memory(), check_refusals_past_the_limits(); }), ExitedWithCode(0), "");
}

void check_plans_at_the_limit() {
  const TensorDesc square(f32, {1 << 24, 1 << 24}), volume(f32, {1, 64, 1 << 14, 1 << 14, 1 << 14});
  const Matmul product({.a = square, .b = square, .output = square});
  const Conv3d conv({.input = volume, .weight = {f32, {64, 64, 3, 3, 3}}, .output = volume, .padding = 1});
  EXPECT_LE(product.workspace().least, 32U << 20);
  EXPECT_LE(conv.workspace().least, 32U << 20);
  EXPECT_EQ(TransData({square, square.permuted({1, 0})}).workspace().most, 0U);
  const float never_read = 0;
  EXPECT_THROW(static_cast<void>(product.pack({&never_read, square})), std::bad_alloc);
}

TEST(Process, AKernelOfAnyLengthIsPlannedAtOnce) {
  const auto plan = [] {
    const int64_t taps = int64_t{1} << 40;
    for (const int axis : {2, 3, 4}) {
      Dims one{1, 8, 1, 1, 1}, line = one, kernel{8, 8, 1, 1, 1};
      line[axis] = kernel[axis] = taps;
      Size3 both = 0;
      both[axis - 2] = taps - 1;
      const Padding3 padding(both, both);
      const TensorDesc voxel(f32, one), weight(f32, kernel), output(f32, line);
      EXPECT_LE(Conv3d({.input = voxel, .weight = weight, .output = output, .padding = padding}).workspace().least,
                32U << 20);
      EXPECT_LE(ConvTranspose3d({.input = voxel, .weight = weight, .output = output}).workspace().least, 32U << 20);
    }
  };
  EXPECT_EXIT(exit_after(plan), ExitedWithCode(0), "");
}

TEST(Process, SizesAtTheLimitArePlannedInLittleMemory) {
  EXPECT_EXIT(exit_after([] { cap_memory(), check_plans_at_the_limit(); }), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tilewright::test
