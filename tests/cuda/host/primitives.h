// Runs kernels on the host; src/cuda/nvidia/primitives.h has the contracts. Each thread is a fibre. A warp runs alone
// as far as the next barrier, so a missing barrier gives a wrong result. Shared memory starts as NaN and ends at a
// guard page. A misaligned access, or a barrier or warp instruction that some thread misses, ends the program.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>

#include "core/integers.h"
#include "tilewright/threads.h"

#define TILEWRIGHT_DEVICE inline
#define TILEWRIGHT_UNROLL

namespace tilewright::detail::gpu {

/// Ends the program unless `holds`.
void insist(bool holds, const char* rule);

std::byte* shared_memory();
void barrier();
float shuffle_xor(float value, int mask);
void multiply_int8(std::array<int, 4>& sums, const std::array<std::uint32_t, 4>& left,
                   const std::array<std::uint32_t, 2>& right);

inline float from_f16(std::uint16_t bits) { return f16_to_float(bits); }
inline std::uint16_t to_f16(float value) { return float_to_f16(value); }
inline std::uint16_t to_bf16(float value) { return float_to_bf16(value); }
inline float from_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }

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

void run_blocks(const std::function<void(Index, int)>& kernel, Index blocks, int threads, int shared_bytes);

template <class Kernel>
void launch(const Kernel& kernel, Index blocks, Stream /*stream*/, int shared_bytes = 0) {
  run_blocks(std::cref(kernel), blocks, Kernel::threads, shared_bytes);
}

}  // namespace tilewright::detail::gpu
