// All that kernels use of CUDA. The tests have a header of the same name, which runs the kernels on the host.
//
// A kernel is a struct of its arguments with a constant `threads` and `operator()(Index block, int thread)`. A constant
// `resident` limits its registers so that a multiprocessor holds that many blocks.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/integers.h"
#include "cuda/nvidia/status.h"

#define TILEWRIGHT_DEVICE __device__ __forceinline__
#define TILEWRIGHT_ANYWHERE __host__ __device__ __forceinline__
#define TILEWRIGHT_UNROLL _Pragma("unroll")

namespace tilewright::detail::gpu {

TILEWRIGHT_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(16) std::byte bytes[];
  return bytes;
}

/// Every thread of the block must arrive.
TILEWRIGHT_DEVICE void barrier() { __syncthreads(); }

// Every lane of the warp must arrive at each of the next six.

TILEWRIGHT_DEVICE void warp_barrier() { __syncwarp(); }

/// The word of lane `from`.
TILEWRIGHT_DEVICE std::uint32_t shuffle(std::uint32_t word, int from) { return __shfl_sync(0xFFFFFFFF, word, from); }

/// The value of the lane whose number differs in the bits of `mask`.
TILEWRIGHT_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(0xFFFFFFFF, value, mask); }

/// Transposes an 8x8 matrix of 16-bit values. With g = lane / 4 and t = lane % 4, a lane has columns 2 t and 2 t + 1 of
/// row g.
TILEWRIGHT_DEVICE std::uint32_t transpose_pairs(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// Adds a 16x32 times a 32x8 matrix of int8 to `sums`, on tensor cores. A word holds the depths from 4 t, or from
/// 16 + 4 t in the second half of its array: `left` has rows g, g + 8, g and g + 8; `right` has column g; `sums` are
/// columns 2 t and 2 t + 1 of rows g and g + 8.
TILEWRIGHT_DEVICE void multiply_int8(std::array<int, 4>& sums, const std::array<std::uint32_t, 4>& left,
                                     const std::array<std::uint32_t, 2>& right) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

/// The same for a 16x16 times a 16x8 matrix of a 16-bit float type. A word holds the depths from 2 t, or from 8 + 2 t.
template <DType dtype>
TILEWRIGHT_DEVICE void multiply_halves(std::array<float, 4>& sums, const std::array<std::uint32_t, 4>& left,
                                       const std::array<std::uint32_t, 2>& right) {
#define TILEWRIGHT_MULTIPLY(type)                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
  if constexpr (dtype == DType::f16) {
    TILEWRIGHT_MULTIPLY("f16");
  } else {
    TILEWRIGHT_MULTIPLY("bf16");
  }
#undef TILEWRIGHT_MULTIPLY
}

TILEWRIGHT_DEVICE float from_f16(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
TILEWRIGHT_DEVICE float from_bits(std::uint32_t bits) { return __uint_as_float(bits); }
TILEWRIGHT_DEVICE std::uint32_t to_bits(float value) { return __float_as_uint(value); }

// These round to nearest even, and put the first value in the lowest bits.

TILEWRIGHT_DEVICE std::uint32_t to_f16_pair(float first, float second) {
  std::uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

TILEWRIGHT_DEVICE std::uint32_t to_bf16_pair(float first, float second) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

/// It saturates, and NaN becomes 0.
TILEWRIGHT_DEVICE std::uint32_t to_int8_quad(float a, float b, float c, float d) {
  std::uint32_t quad;
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, 0;" : "=r"(quad) : "r"(__float2int_rn(c)), "r"(__float2int_rn(d)));
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(quad) : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)));
  return quad;
}

/// Within two units in the last place. A result that would be subnormal is 0.
TILEWRIGHT_DEVICE float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

/// `address` is aligned for T.
template <class T>
TILEWRIGHT_DEVICE T load(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
TILEWRIGHT_DEVICE void store(std::byte* address, const T& value) {
  *reinterpret_cast<T*>(address) = value;
}

/// Starts to copy 16 aligned bytes into shared memory, without passing them through a register.
TILEWRIGHT_DEVICE void start_copy(std::byte* to, const std::byte* from) {
  const auto place = static_cast<std::uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(place), "l"(from) : "memory");
}

/// Waits for the copies that this thread has started.
TILEWRIGHT_DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }

template <class Kernel>
constexpr int resident_blocks = 1;
template <class Kernel>
requires(Kernel::resident > 0) constexpr int resident_blocks<Kernel> = Kernel::resident;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, resident_blocks<Kernel>)
    entry(const __grid_constant__ Kernel kernel, Index first_block) {
  kernel(first_block + blockIdx.x, static_cast<int>(threadIdx.x));
}

/// A kernel may be made to take fewer threads than its own constant.
template <class Kernel>
void launch(const Kernel& kernel, Index blocks, Stream stream, int shared_bytes = 0, int threads = Kernel::threads) {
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
                       threads, arguments.data(), static_cast<std::size_t>(shared_bytes), native(stream));
  }
}

}  // namespace tilewright::detail::gpu
