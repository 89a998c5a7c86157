#include <algorithm>
#include <new>

#include "core/check.h"
#include "cuda/nvidia/status.h"
#include "cuda/routine.h"

namespace tilewright {

using namespace detail;
using namespace detail::gpu;

namespace {

/// Lends workspaces. CUDA's own pool would give its memory back at every synchronisation.
struct Pool {
  Pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = cuda::current_device();
    TILEWRIGHT_CHECKED(cudaMemPoolCreate, &handle, &properties);
    std::uint64_t kept_bytes = 256 << 20;
    TILEWRIGHT_CHECKED(cudaMemPoolSetAttribute, handle, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
  }

  cudaMemPool_t handle = nullptr;
};

/// For calls that cannot throw. A fault that lasts is reported by the next call.
void forget(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

}  // namespace

const Index gpu::staging_bytes = 128 << 20;

void gpu::check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  forget(status);
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw cuda::Failure(join(call, " failed: ", cudaGetErrorString(status)));
}

void gpu::with_workspace(std::size_t size, Stream stream, const std::function<void(Workspace)>& body) {
  if (size == 0) return body({});
  void* bytes = nullptr;
  TILEWRIGHT_CHECKED(cudaMallocFromPoolAsync, &bytes, size, per_device<Pool>().handle, native(stream));
  try {
    body({static_cast<std::byte*>(bytes), size});
  } catch (...) {
    forget(cudaFreeAsync(bytes, native(stream)));
    throw;
  }
  TILEWRIGHT_CHECKED(cudaFreeAsync, bytes, native(stream));
}

int gpu::multiprocessors() {
  int count = 0;
  TILEWRIGHT_CHECKED(cudaDeviceGetAttribute, &count, cudaDevAttrMultiProcessorCount, cuda::current_device());
  return count;
}

int cuda::current_device() {
  int device = 0;
  const cudaError_t status = cudaGetDevice(&device);
  forget(status);
  if (status != cudaSuccess) fail("there is no usable NVIDIA GPU or driver: ", cudaGetErrorString(status));
  // A new thread has no context until this call, and the libraries need one.
  thread_local int bound = -1;
  if (device != bound) TILEWRIGHT_CHECKED(cudaSetDevice, device);
  bound = device;
  return device;
}

std::shared_ptr<std::byte> cuda::allocate(std::size_t size, Memory memory) {
  current_device();
  size = std::max<std::size_t>(size, 1);
  void* bytes = nullptr;
  if (memory == Memory::managed) {
    TILEWRIGHT_CHECKED(cudaMallocManaged, &bytes, size);
  } else {
    TILEWRIGHT_CHECKED(cudaMalloc, &bytes, size);
  }
  return {static_cast<std::byte*>(bytes), [](std::byte* held) { forget(cudaFree(held)); }};
}

void cuda::copy(void* to, const void* from, std::size_t size, Stream stream) {
  current_device();
  if (size > 0) TILEWRIGHT_CHECKED(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, native(stream));
  synchronize(stream);
}

void cuda::synchronize(Stream stream) {
  current_device();
  TILEWRIGHT_CHECKED(cudaStreamSynchronize, native(stream));
}

}  // namespace tilewright
