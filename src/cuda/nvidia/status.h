#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

#include "tilewright/cuda.h"

namespace tilewright::detail::gpu {

/// Throws unless `status`, which `call` returned, is a success.
void check(cudaError_t status, const char* call);

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

/// The current device's own T. It is never destroyed, because CUDA may shut down before statics do.
template <class T>
T& per_device() {
  static std::mutex mutex;
  static auto* const all = new std::map<int, T>;
  const int device = cuda::current_device();
  const std::lock_guard lock(mutex);
  return (*all)[device];
}

}  // namespace tilewright::detail::gpu

#define TILEWRIGHT_CHECKED(function, ...) check(function(__VA_ARGS__), #function)
