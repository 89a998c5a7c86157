#pragma once

#include <cstdint>

#include "core/check.h"
#include "cuda/backend.h"
#include "tilewright/cuda.h"

namespace tilewright::detail::gpu {

/// Of each buffer in a workspace. cuBLASLt asks for it.
inline constexpr Index buffer_alignment = 256;

/// A batch is staged in pieces of about this size, so that the workspace does not grow with it.
extern const Index staging_bytes;

/// Of the current device.
int multiprocessors();

class GpuRoutine : public Routine {
 public:
  [[nodiscard]] Device device() const final { return Device::cuda; }

  [[nodiscard]] ScratchNeeds needs() const final { return {.common = bytes_ > 0 ? bytes_ + buffer_alignment : 0}; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const final {
    const int current = cuda::current_device();
    require(current == device_, "the plan was made on CUDA device ", device_, ", but the current one is ", current);
    std::byte* first = Scratch(workspace, needs(), 1, false).common;
    queue(operands, first + (-reinterpret_cast<std::uintptr_t>(first) & (buffer_alignment - 1)), threads.stream());
  }

 protected:
  /// Returns the offset of a new buffer in the workspace.
  Index add_buffer(Index bytes) {
    const Index offset = bytes_;
    bytes_ = checked_add(bytes_, round_up(bytes, buffer_alignment));
    return offset;
  }

  /// It neither waits nor allocates, except for what the libraries take on the host.
  virtual void queue(const Operands& operands, std::byte* workspace, Stream stream) const = 0;

 private:
  int device_ = cuda::current_device();
  Index bytes_ = 0;
};

}  // namespace tilewright::detail::gpu
