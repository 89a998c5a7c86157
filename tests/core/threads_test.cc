#include "tilewright/threads.h"

#include <atomic>
#include <numeric>
#include <thread>

#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/any.h"
#include "support/refusal.h"
#include "tilewright/tasks.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace tilewright::test {
namespace {

TEST(Threads, DefaultCountCanBeSetAndRestored) {
  const int own = num_threads();
  set_num_threads(own + 2);
  EXPECT_EQ(num_threads(), own + 2);
  EXPECT_EQ(Threads().count(), own + 2);
  EXPECT_EQ(Threads(1).count(), 1);
  set_num_threads(0);
  EXPECT_EQ(num_threads(), own);
}

TEST(Threads, ASuggestedCountHoldsOnItsOwnThreadUnlessOneIsSet) {
  const int own = num_threads();
  std::jthread([&] {
    suggest_num_threads(own + 5);
    suggest_num_threads(0);
    EXPECT_EQ(num_threads(), own + 5);
    set_num_threads(1);
    EXPECT_EQ(num_threads(), 1);
    set_num_threads(0);
  }).join();
  EXPECT_EQ(num_threads(), own);
}

TEST(Threads, ASlowThreadLeavesItsTasksToTheOthers) {
  std::atomic<int> done = 0;
  run_tasks(
      100,
      [&](std::int64_t task) {
        while (task == 50 && done < 99) std::this_thread::yield();
        ++done;
      },
      Threads(2));
  EXPECT_EQ(done, 100);
}

TEST(Threads, RefusesCountsOutOfRange) {
  for (const int count : {-1, max_threads + 1}) EXPECT_TRUE(refuses([&] { set_num_threads(count); }, {"count"}));
  for (const int count : {-1, 0, max_threads + 1})
    EXPECT_TRUE(refuses([&] { const Threads threads(count); }, {"count"}));
}

TEST(TaskTimer, TimesEachTaskOnTheCallingThread) {
  TaskTimer timer(3);
  std::vector<std::int64_t> order;
  const auto note = [&](std::int64_t task) { order.push_back(task); };
  run_tasks(5, note, timer.threads());
  EXPECT_EQ(order, (std::vector<std::int64_t>{0, 1, 2, 3, 4}));
  ASSERT_EQ(timer.rounds.size(), 1);
  ASSERT_EQ(timer.rounds[0].size(), 5);

  // With a thread for each task, only the longest counts.
  timer.saved_seconds = 0;
  run_tasks(3, note, timer.threads());
  const std::vector<double>& seconds = timer.rounds.at(1);
  EXPECT_NEAR(timer.saved_seconds, std::reduce(seconds.begin(), seconds.end()) - std::ranges::max(seconds), 1e-12);
}

TEST(Threads, CallersPoolGetsAllTheWork) {
  int calls = 0;
  for_each_operator(3, [&](Problem& problem) {
    const Planned planned = problem.plan();
    Call call = problem.call();
    const int calls_before = calls;
    call.threads = Threads(3, [&](int count, const std::function<void(int)>& task) {
      ++calls;
      EXPECT_LE(count, 3);
      std::vector<std::jthread> pool(count);
      for (int index = 0; index < count; ++index) pool[index] = std::jthread(task, index);
    });
    planned.run(call);
    EXPECT_TRUE(problem.outputs_are_right());
    // A network's arena may still hold the values of the steps that are dropped.
    if (calls == calls_before || planned.plan.algorithm() == "steps") return;

    // With a pool that drops its tasks, no other thread does their work.
    problem.poison_outputs();
    call.threads = Threads(3, [](int, const std::function<void(int)>&) {});
    planned.run(call);
    EXPECT_FALSE(problem.outputs_are_right());
  });
  EXPECT_GT(calls, 0);
}

/// `at_once` must call its argument with 0 to 3, each from a thread of its own.
void check_callers(const std::function<void(const std::function<void(int)>&)>& at_once) {
  for_each_operator(2, [&](Problem& problem) {
    const Planned planned = problem.plan();
    planned.run(problem.call());
    ASSERT_TRUE(problem.outputs_are_right());
    const std::vector<Bits> expected = problem.output_bits();
    std::optional<PackedWeight> packed;
    if (planned.pack) packed = planned.pack({});

    const auto repeat = [&](int index) {
      Call call = problem.call();
      const GuardedBuffer workspace = dirty_workspace(planned.plan.workspace().least);
      call.threads = Threads(index == 0 ? 2 : 1);
      if (index % 2 == 1) call.workspace = workspace.bytes();
      if (index >= 2) call.packed = packed;
      for (int run = 0; run < 4; ++run) {
        std::vector<TestTensor> outputs;
        outputs.reserve(expected.size());
        for (Tensor& tensor : std::span(call.tensors).last(expected.size())) {
          tensor = outputs.emplace_back(tensor.desc()).view();
        }
        planned.run(call);
        for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(same_bits(outputs[i], expected[i]));
      }
    };
    at_once(repeat);
  });
}

TEST(Threads, OnePlanRunsOnManyThreadsAtOnce) {
  check_callers([](const std::function<void(int)>& caller) {
    std::vector<std::jthread> callers(4);
    for (int index = 0; index < 4; ++index) callers[index] = std::jthread(caller, index);
  });
}

#ifdef _OPENMP
TEST(Threads, CallsMayComeFromInsideAnOpenMpRegion) {
  const int levels = omp_get_max_active_levels();
  for (const int nesting : {1, 2}) {
    omp_set_max_active_levels(nesting);
    check_callers([](const std::function<void(int)>& caller) {
#pragma omp parallel for num_threads(4)
      for (int index = 0; index < 4; ++index) caller(index);
    });
  }
  omp_set_max_active_levels(levels);
}
#endif

}  // namespace
}  // namespace tilewright::test
