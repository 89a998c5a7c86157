// The library's own threads, which a build with OpenMP uses only after a fork.
#include "core/platform/pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace tilewright::test {
namespace {

using detail::run_on_pool;

/// It returns only if all the workers run at once, each once.
void meet(std::atomic<int>& arrived, int workers, int everyone) {
  std::vector<int> calls(workers);
  run_on_pool(workers, [&](int worker) {
    ++calls[worker];
    ++arrived;
    while (arrived < everyone) std::this_thread::yield();
  });
  EXPECT_EQ(calls, std::vector<int>(workers, 1));
}

TEST(Pool, ThreadsAnswerWhenSpinningAsleepOrEnded) {
  for (const int milliseconds : {0, 0, 20, 2100, 0}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    std::atomic<int> arrived = 0;
    meet(arrived, 5, 5);
  }
}

TEST(Pool, EachCallerGetsThreadsOfItsOwn) {
  std::atomic<int> arrived = 0;
  std::vector<std::jthread> callers(3);
  for (auto& caller : callers) caller = std::jthread([&] { meet(arrived, 3, 9); });
}

TEST(Pool, NoWorkIsUnderWayOnceACallHasReturned) {
  std::vector<std::jthread> callers(3);
  for (auto& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 3000; ++round) {
        std::atomic<int> next = 0;
        std::vector<int> done(round % 50);
        run_on_pool(2 + round % 3, [&](int) {
          for (int task = next++; task < std::ssize(done); task = next++) {
            if (task % 16 == 7) std::this_thread::yield();
            ++done[task];
          }
        });
        ASSERT_EQ(done, std::vector<int>(done.size(), 1));
      }
    });
  }
}

TEST(Pool, ACallFromWithinATaskStaysOnItsThread) {
  std::atomic<int> arrived = 0;
  run_on_pool(2, [&](int) {
    const auto own = std::this_thread::get_id();
    run_on_pool(4, [&](int) {
      EXPECT_EQ(std::this_thread::get_id(), own);
      ++arrived;
      while (arrived < 2) std::this_thread::yield();
    });
  });
  EXPECT_EQ(arrived, 2);
}

}  // namespace
}  // namespace tilewright::test
