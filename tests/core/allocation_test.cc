// This program replaces operator new and the library's aligned memory, to count their calls and to make them fail.
#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>
#include <thread>

#include "core/platform/memory.h"
#include "support/differential.h"
#include "support/problems/any.h"
#include "support/problems/conv3d.h"
#include "tilewright/tasks.h"

namespace {

std::atomic<int> allocations{0};
std::atomic<int> failing{-1};

/// The address that malloc gave lies just before the result.
void* allocate_if_granted(std::size_t size, std::size_t alignment) {
  std::size_t room = size + alignment;
  void** whole = allocations++ != failing ? static_cast<void**>(std::malloc(room + sizeof(void*))) : nullptr;
  if (whole == nullptr) return nullptr;
  void* start = whole + 1;
  static_cast<void**>(std::align(alignment, size, start, room))[-1] = whole;
  return start;
}

[[gnu::noinline]] void release(void* start) {
  if (start != nullptr) std::free(static_cast<void**>(start)[-1]);
}

}  // namespace

void* tilewright::detail::allocate_aligned(std::size_t size) { return allocate_if_granted(size, 64); }
void tilewright::detail::free_aligned(void* start) { release(start); }
void tilewright::detail::advise_large_pages(void* /*start*/, std::size_t /*size*/) {}

// The array and nothrow forms call these.
void* operator new(std::size_t size, std::align_val_t alignment) {
  void* memory = allocate_if_granted(size, static_cast<std::size_t>(alignment));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t size) { return operator new (size, std::align_val_t{alignof(std::max_align_t)}); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { operator delete(memory); }

namespace tilewright::test {
namespace {

/// Starting a thread of the library's own pool allocates.
void start_threads() {
  const int count = std::max(num_threads(), 2);
  run_tasks(
      count, [](std::int64_t) {}, Threads(count));
}

template <class Action>
int allocations_in(const Action& action) {
  start_threads();
  const int before = allocations;
  action();
  return allocations - before;
}

TEST(Allocation, NoneInARunThatIsGivenAWorkspace) {
  for_each_operator(4, [](Problem& problem) {
    for_each_isa([&](Isa isa) {
      std::optional<Planned> planned;
      ASSERT_GT(allocations_in([&] { planned = problem.plan(isa); }), 0) << "allocations are not being counted";
      for (const Threads& threads : {Threads(1), Threads(2), backwards(3)}) {
        const WorkspaceSize size = planned->plan.workspace(threads);
        Call call = problem.call();
        call.threads = threads;
        for (const std::size_t bytes : {size.least, size.most}) {
          const GuardedBuffer workspace(bytes);
          call.workspace = workspace.bytes();
          EXPECT_EQ(allocations_in([&] { planned->run(call); }), 0);
          if (planned->pack) call.packed = planned->pack(threads);
        }
      }
    });
  });
}

TEST(Allocation, NoneInASecondRunOnTheThreadsOwnWorkspace) {
  for_each_operator(1, [](Problem& problem) {
    const Planned planned = problem.plan();
    const Call call = problem.call();
    planned.run(call);
    EXPECT_EQ(allocations_in([&] { planned.run(call); }), 0);
  });
}

/// Runs `action` with its first allocation failing, then its second, and so on until none does. Each failure must be
/// thrown as std::bad_alloc, after which `check` runs.
void fail_each_allocation(const std::function<void()>& action, const std::function<void()>& check) {
  for (int granted = 0;; ++granted) {
    bool thrown = false;
    start_threads();
    failing = allocations + granted;
    try {
      action();
    } catch (const std::bad_alloc&) {
      thrown = true;
    }
    const bool failed = allocations > failing;
    failing = -1;
    ASSERT_EQ(thrown, failed) << "at allocation " << granted;
    if (!failed) return;
    check();
  }
}

TEST(Allocation, FailureIsThrownAndNothingIsWritten) {
  for_each_operator(1, [](Problem& problem) {
    Call call = problem.call();
    const auto plan_pack_and_run = [&] {
      const Planned planned = problem.plan();
      if (planned.pack) call.packed = planned.pack({});
      planned.run(call);
    };
    // A new thread has no workspace of its own yet.
    std::thread([&] {
      fail_each_allocation(plan_pack_and_run, [&] { EXPECT_TRUE(problem.outputs_untouched()); });
    }).join();
    EXPECT_TRUE(problem.outputs_are_right());
  });
}

TEST(Allocation, NoneInATile) {
  for_each_seed(40, [](Random& random) {
    const auto draw = random.pick({draw_small_conv3d, draw_winograd_conv3d, draw_depthwise_conv3d, draw_planar_conv3d});
    Conv3dSpec spec = draw_fusions(random, draw(random));
    spec.statistics = false;
    const Conv3dProblem conv = conv3d_problem(random, spec);
    const Conv3d plan(conv.config);
    const Conv3dArgs args = conv3d_args(conv.problem.call());
    const GuardedBuffer workspace(plan.workspace(Threads(1)).least);
    const Conv3dTile tile{0, {0, conv.output_shape[1]}, {0, 1}, {0, conv.output_shape[4]}};
    EXPECT_EQ(allocations_in([&] { plan.run_tile(args, tile, workspace.bytes()); }), 0);
  });
}

}  // namespace
}  // namespace tilewright::test
