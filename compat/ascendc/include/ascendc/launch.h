#pragma once

#include <cstdint>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "ascendc/packed_weights.h"
#include "tilewright/error.h"
#include "tilewright/tasks.h"

namespace tilewright::ascendc {

namespace detail {

/// The block that a thread is running. Code outside a launch is block 0 of 1.
struct Block {
  std::int64_t index = 0;
  std::int64_t count = 1;
  bool launched = false;
  bool missed_end = false;  ///< set by a Conv3D's destructor, which cannot throw
};

inline thread_local Block current_block;
inline thread_local int live_pipes = 0;

template <typename Kernel>
std::exception_ptr run_block(std::int64_t index, std::int64_t count, std::shared_ptr<PackedWeights> weights,
                             const Kernel& kernel) noexcept {
  launch_weights.swap(weights);
  const Block outer = std::exchange(current_block, {.index = index, .count = count, .launched = true});
  std::exception_ptr failure;
  try {
    kernel();
    if (current_block.missed_end) throw Error("Conv3D::End: it must follow IterateAll, and the kernel returned first");
  } catch (...) {
    failure = std::current_exception();
  }
  current_block = outer;
  launch_weights.swap(weights);
  return failure;
}

}  // namespace detail

/// Stands in for `kernel<<<block_count, ...>>>(args...)`. Runs every block, on up to num_threads() threads and in any
/// order, and returns when all have finished. If any throw, it rethrows the exception of the lowest-numbered.
template <typename Kernel, typename... Args>
void launch(std::int64_t block_count, const Kernel& kernel, const Args&... args) {
  if (block_count < 1) throw Error("launch: the block count must be positive, got " + std::to_string(block_count));
  const auto call = [&] { kernel(args...); };
  std::shared_ptr<detail::PackedWeights> weights;
  weights = detail::current_weights(weights);
  std::mutex mutex;
  std::exception_ptr first_failure;
  std::int64_t first_failed = block_count;
  run_tasks(block_count, [&](std::int64_t index) {
    if (const std::exception_ptr failure = detail::run_block(index, block_count, weights, call)) {
      const std::lock_guard lock(mutex);
      if (index < first_failed) {
        first_failed = index;
        first_failure = failure;
      }
    }
  });
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace tilewright::ascendc

namespace AscendC {

inline std::int64_t GetBlockIdx() { return tilewright::ascendc::detail::current_block.index; }
inline std::int64_t GetBlockNum() { return tilewright::ascendc::detail::current_block.count; }

/// Conv3D::Init needs one to exist on its thread. It holds no memory here.
class TPipe {
 public:
  TPipe() { ++tilewright::ascendc::detail::live_pipes; }
  TPipe(const TPipe&) = delete;
  TPipe& operator=(const TPipe&) = delete;
  ~TPipe() { --tilewright::ascendc::detail::live_pipes; }
};

}  // namespace AscendC
