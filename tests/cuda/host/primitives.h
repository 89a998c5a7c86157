// Runs kernels on the host; src/cuda/nvidia/primitives.h has the contracts. Each thread is a fibre. A warp runs alone
// as far as the next barrier, so a missing barrier gives a wrong result. Shared memory starts as NaN and ends at a
// guard page. A misaligned access, or a barrier or warp instruction that some thread misses, ends the program.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#include "core/integers.h"
#include "tilewright/threads.h"

#define TILEWRIGHT_DEVICE inline
#define TILEWRIGHT_ANYWHERE inline
#define TILEWRIGHT_UNROLL

namespace tilewright::detail::gpu {

/// Ends the program unless `holds`.
void insist(bool holds, const char* rule);

std::byte* shared_memory();
void barrier();
void warp_barrier();
std::uint32_t shuffle(std::uint32_t word, int from);
float shuffle_xor(float value, int mask);
std::uint32_t transpose_pairs(std::uint32_t pair);
void multiply_int8(std::array<int, 4>& sums, const std::array<std::uint32_t, 4>& left,
                   const std::array<std::uint32_t, 2>& right);
template <DType dtype>
void multiply_halves(std::array<float, 4>& sums, const std::array<std::uint32_t, 4>& left,
                     const std::array<std::uint32_t, 2>& right);

inline float from_f16(std::uint16_t bits) { return f16_to_float(bits); }
inline float from_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t to_bits(float value) { return std::bit_cast<std::uint32_t>(value); }
inline std::uint32_t to_f16_pair(float first, float second) {
  return float_to_f16(first) | std::uint32_t{float_to_f16(second)} << 16;
}
inline std::uint32_t to_bf16_pair(float first, float second) {
  return float_to_bf16(first) | std::uint32_t{float_to_bf16(second)} << 16;
}
std::uint32_t to_int8_quad(float a, float b, float c, float d);
inline float power_of_two(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }

template <class T>
T load(const std::byte* address) {
  insist(reinterpret_cast<std::uintptr_t>(address) % alignof(T) == 0, "a load must be aligned");
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(std::byte* address, const T& value) {
  insist(reinterpret_cast<std::uintptr_t>(address) % alignof(T) == 0, "a store must be aligned");
  std::memcpy(address, &value, sizeof value);
}

/// The bytes arrive only at finish_copies().
void start_copy(std::byte* to, const std::byte* from);
void finish_copies();

void run_blocks(const std::function<void(Index, int)>& kernel, Index blocks, int threads, int shared_bytes);

template <class Kernel>
void launch(const Kernel& kernel, Index blocks, Stream /*stream*/, int shared_bytes = 0,
            int threads = Kernel::threads) {
  insist(threads <= Kernel::threads, "a block must keep to its launch bounds");
  run_blocks(std::cref(kernel), blocks, threads, shared_bytes);
}

}  // namespace tilewright::detail::gpu
