// All that kernels use of CUDA. The tests have a header of the same name, which runs the kernels on the host.
//
// A kernel is a struct of its arguments with a constant `threads` and `operator()(Index block, int thread)`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/integers.h"
#include "cuda/nvidia/status.h"

#define TILEWRIGHT_DEVICE __device__ __forceinline__
#define TILEWRIGHT_UNROLL _Pragma("unroll")

namespace tilewright::detail::gpu {

TILEWRIGHT_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(16) std::byte bytes[];
  return bytes;
}

/// Every thread of the block must arrive.
TILEWRIGHT_DEVICE void barrier() { __syncthreads(); }

/// The value of the lane whose number differs in the bits of `mask`. Every lane of the warp must arrive.
TILEWRIGHT_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(0xFFFFFFFF, value, mask); }

/// Adds a 16x32 times a 32x8 matrix of int8 to `sums`, on tensor cores. Every lane of the warp must arrive. With
/// g = lane / 4 and t = lane % 4, a word holds the depths from 4 t, or from 16 + 4 t in the second half of its array:
/// `left` has rows g, g + 8, g and g + 8; `right` has column g; `sums` are columns 2 t and 2 t + 1 of rows g and g + 8.
TILEWRIGHT_DEVICE void multiply_int8(std::array<int, 4>& sums, const std::array<std::uint32_t, 4>& left,
                                     const std::array<std::uint32_t, 2>& right) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

TILEWRIGHT_DEVICE float from_f16(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
TILEWRIGHT_DEVICE std::uint16_t to_f16(float value) { return __half_as_ushort(__float2half_rn(value)); }
TILEWRIGHT_DEVICE std::uint16_t to_bf16(float value) { return __bfloat16_as_ushort(__float2bfloat16_rn(value)); }
TILEWRIGHT_DEVICE float from_bits(std::uint32_t bits) { return __uint_as_float(bits); }

/// `address` is aligned for T.
template <class T>
TILEWRIGHT_DEVICE T load(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
TILEWRIGHT_DEVICE void store(std::byte* address, const T& value) {
  *reinterpret_cast<T*>(address) = value;
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, 1) entry(const __grid_constant__ Kernel kernel, Index first_block) {
  kernel(first_block + blockIdx.x, static_cast<int>(threadIdx.x));
}

template <class Kernel>
void launch(const Kernel& kernel, Index blocks, Stream stream, int shared_bytes = 0) {
  static_assert(sizeof(Kernel) + sizeof(Index) <= 4096, "the limit of a kernel's arguments");
  constexpr int plain_shared_bytes = 48 << 10;
  constexpr int most_shared_bytes = 96 << 10;
  if (shared_bytes > plain_shared_bytes) {
    TILEWRIGHT_CHECKED(cudaFuncSetAttribute, entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       most_shared_bytes);
  }
  constexpr Index most_blocks = 1 << 30;
  for (Index first = 0; first < blocks; first += most_blocks) {
    std::array<void*, 2> arguments{const_cast<Kernel*>(&kernel), &first};
    TILEWRIGHT_CHECKED(cudaLaunchKernel, entry<Kernel>, static_cast<unsigned>(std::min(blocks - first, most_blocks)),
                       Kernel::threads, arguments.data(), static_cast<std::size_t>(shared_bytes), native(stream));
  }
}

}  // namespace tilewright::detail::gpu
