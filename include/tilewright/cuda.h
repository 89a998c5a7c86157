// A plan whose tensors are on Device::cuda runs on the GPU. The three matmuls, Conv3d, TransData, SwinLnQkvQuant and
// WindowAttention have such plans; docs/cuda.md lists how they differ from those on the CPU.
//
//   const Matmul plan({.a = a.desc(), .b = b.desc(), .output = y.desc()});
//   plan.run({.a = a, .b = b, .output = y}, device_workspace, Stream{cuda_stream});
//
// Planning, and each function here, throws Error if there is no GPU or driver, or the library was built without CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "tilewright/threads.h"

namespace tilewright::cuda {

/// A status from CUDA, cuBLASLt or cuDNN. Unlike with Error, a part of the output may have been written.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The number of the calling thread's current device. A plan runs only on the one that it was made on.
int current_device();

enum class Memory : std::uint8_t {
  device,
  managed,  ///< the CPU can address it too
};

/// Uninitialised bytes, aligned to 256. Throws std::bad_alloc if there is no room.
std::shared_ptr<std::byte> allocate(std::size_t size, Memory memory = Memory::device);

/// Copies between any two places, after the work that is queued on `stream`, and waits for the copy.
void copy(void* to, const void* from, std::size_t size, Stream stream = {});

/// Waits for the work that is queued on `stream`.
void synchronize(Stream stream = {});

}  // namespace tilewright::cuda
