#pragma once

#include <functional>

namespace tilewright {

inline constexpr int max_threads = 1024;

// Operators run on OpenMP's threads. A build without OpenMP has a pool of its own, and counts threads as OpenMP would.

/// Sets the threads that operators use by default, up to max_threads. 0 restores OpenMP's count, within any CPU quota
/// and without a hybrid CPU's few slow cores.
void set_num_threads(int count);
int num_threads();

/// Sets OpenMP's count for the calling thread, as omp_set_num_threads does. A count below 1 is ignored.
void suggest_num_threads(int count);

/// Makes a build without OpenMP run on the one that `library` uses, if that is loaded, so that the two pools do not
/// compete for the cores. On Windows, name the OpenMP library itself. The first call that finds one holds.
void share_openmp(const char* library);

/// Calls task(0) ... task(count - 1), on any threads and in any order, and returns when all have returned.
/// Tasks never throw and never wait for each other.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

/// A cudaStream_t. Null is CUDA's default stream.
struct Stream {
  void* handle = nullptr;
};

/// The threads that one call may use. They never change the bits of a result, other than a NaN's.
class Threads {
 public:
  /// num_threads() threads.
  Threads() = default;
  /// `count` threads, or up to `count` tasks at a time on the caller's own pool.
  explicit Threads(int count, ParallelFor parallel_for = {});
  /// For a plan on the GPU, whose work is queued on `stream`. A plan on the CPU ignores it.
  Threads(Stream stream) : stream_(stream) {}

  [[nodiscard]] int count() const { return count_ > 0 ? count_ : num_threads(); }
  [[nodiscard]] const ParallelFor& parallel_for() const { return parallel_for_; }
  [[nodiscard]] Stream stream() const { return stream_; }

 private:
  int count_ = 0;
  ParallelFor parallel_for_;
  Stream stream_;
};

}  // namespace tilewright
