#include "primitives.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "cuda/kernels/elements.h"
#include "support/guarded_buffer.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int lanes = 32;
constexpr std::size_t stack_bytes = 64 << 10;

enum class Stop { warp_instruction, block_barrier, end };

/// What each lane gives to one warp instruction.
using Exchange = std::array<std::array<std::uint32_t, 6>, lanes>;

struct Block {
  const std::function<void(Index, int)>* kernel = nullptr;
  Index number = 0;
  std::byte* shared = nullptr;
  int thread = 0;
  Stop stop = Stop::end;
  ucontext_t scheduler{};
  std::vector<ucontext_t> fibres{};
  // A lane fills the next while others still read the last.
  std::array<Exchange, 2> exchanges{};
  int turn = 0;
  std::array<std::vector<std::pair<std::byte*, const std::byte*>>, 1024> copies{};  // that each thread has started
};
thread_local Block block;

void pause(Stop stop) {
  insist(!block.fibres.empty(), "a kernel without shared memory must not wait");
  block.stop = stop;
  swapcontext(&block.fibres[block.thread], &block.scheduler);
}

void run_thread() {
  (*block.kernel)(block.number, block.thread);
  insist(block.copies[block.thread].empty(), "a thread must finish its copies");
  block.stop = Stop::end;
}

const Exchange& exchange(const Exchange::value_type& words) {
  Exchange& all = block.exchanges[block.turn];
  all[block.thread % lanes] = words;
  pause(Stop::warp_instruction);
  return all;
}

Stop run_warp(int warp) {
  while (true) {
    block.turn ^= 1;
    Stop first = Stop::end;
    for (int lane = 0; lane < lanes; ++lane) {
      block.thread = warp * lanes + lane;
      swapcontext(&block.scheduler, &block.fibres[block.thread]);
      if (lane == 0) first = block.stop;
      insist(block.stop == first, "the lanes of a warp must wait together");
    }
    if (first != Stop::warp_instruction) return first;
  }
}

void start_fibre(ucontext_t& fibre, std::byte* stack) {
  getcontext(&fibre);
  fibre.uc_stack = {stack, 0, stack_bytes};
  fibre.uc_link = &block.scheduler;
  makecontext(&fibre, run_thread, 0);
}

void run_block(int warps, bool backwards) {
  for (Stop first = Stop::block_barrier; first != Stop::end;) {
    first = run_warp(backwards ? warps - 1 : 0);
    for (int warp = 1; warp < warps; ++warp) {
      insist(run_warp(backwards ? warps - 1 - warp : warp) == first, "every warp must reach a barrier");
    }
  }
}

}  // namespace

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "On a GPU, %s.\n", rule);
  std::abort();
}

std::byte* shared_memory() { return block.shared; }

void barrier() { pause(Stop::block_barrier); }

void warp_barrier() { pause(Stop::warp_instruction); }

void start_copy(std::byte* to, const std::byte* from) { block.copies[block.thread].emplace_back(to, from); }

void finish_copies() {
  for (const auto& [to, from] : std::exchange(block.copies[block.thread], {})) store(to, load<Words<4>>(from));
}

std::uint32_t shuffle(std::uint32_t word, int from) { return exchange({word})[from][0]; }

float shuffle_xor(float value, int mask) { return from_bits(shuffle(to_bits(value), block.thread % lanes ^ mask)); }

std::uint32_t transpose_pairs(std::uint32_t pair) {
  const int row = block.thread % lanes / 4, column = block.thread % 4 * 2;
  const Exchange& all = exchange({pair});
  const auto at = [&](int r, int c) { return all[r * 4 + c / 2][0] >> c % 2 * 16 & 0xFFFF; };
  return at(column, row) | at(column + 1, row) << 16;
}

void multiply_int8(std::array<int, 4>& sums, const std::array<std::uint32_t, 4>& left,
                   const std::array<std::uint32_t, 2>& right) {
  const int lane = block.thread % lanes;
  const Exchange& all = exchange({left[0], left[1], left[2], left[3], right[0], right[1]});
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i / 2 * 8;
    const int column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 32; ++k) {
      const std::uint32_t a = all[row % 8 * 4 + k % 16 / 4][row / 8 + k / 16 * 2];
      const std::uint32_t b = all[column * 4 + k % 16 / 4][4 + k / 16];
      sums[i] += static_cast<std::int8_t>(a >> k % 4 * 8) * static_cast<std::int8_t>(b >> k % 4 * 8);
    }
  }
}

template <DType dtype>
void multiply_halves(std::array<float, 4>& sums, const std::array<std::uint32_t, 4>& left,
                     const std::array<std::uint32_t, 2>& right) {
  const int lane = block.thread % lanes;
  const Exchange& all = exchange({left[0], left[1], left[2], left[3], right[0], right[1]});
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i / 2 * 8;
    const int column = lane % 4 * 2 + i % 2;
    double sum = sums[i];
    for (int k = 0; k < 16; ++k) {
      const std::uint32_t a = all[row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2];
      const std::uint32_t b = all[column * 4 + k % 8 / 2][4 + k / 8];
      sum += double{widen(dtype, a, k % 2)} * widen(dtype, b, k % 2);
    }
    sums[i] = static_cast<float>(sum);
  }
}

template void multiply_halves<DType::f16>(std::array<float, 4>&, const std::array<std::uint32_t, 4>&,
                                          const std::array<std::uint32_t, 2>&);
template void multiply_halves<DType::bf16>(std::array<float, 4>&, const std::array<std::uint32_t, 4>&,
                                           const std::array<std::uint32_t, 2>&);

std::uint32_t to_int8_quad(float a, float b, float c, float d) {
  std::uint32_t quad = 0;
  for (const float value : {d, c, b, a}) {
    const int level = std::isnan(value) ? 0 : static_cast<int>(std::rint(std::clamp(value, -128.0F, 127.0F)));
    quad = quad << 8 | static_cast<std::uint8_t>(level);
  }
  return quad;
}

void run_blocks(const std::function<void(Index, int)>& kernel, Index blocks, int threads, int shared_bytes) {
  insist(threads % lanes == 0 && threads <= 1024 && shared_bytes <= 96 << 10, "a block must fit a multiprocessor");
  if (shared_bytes == 0) {
    block.fibres.clear();
    for (Index index = blocks * threads; index-- > 0;) kernel(index / threads, static_cast<int>(index % threads));
    return;
  }
  thread_local const test::GuardedBuffer stacks(1024 * stack_bytes);
  thread_local bool backwards = false;
  const test::GuardedBuffer shared(round_up(shared_bytes, 16));
  block.kernel = &kernel;
  block.shared = shared.bytes().data();
  block.fibres.resize(threads);
  for (block.number = 0; block.number < blocks; ++block.number) {
    std::ranges::fill(shared.bytes(), std::byte{0xFF});
    for (int thread = 0; thread < threads; ++thread)
      start_fibre(block.fibres[thread], &stacks.bytes()[thread * stack_bytes]);
    backwards = !backwards;
    run_block(threads / lanes, backwards);
    insist(std::ranges::all_of(shared.bytes().subspan(shared_bytes),
                               [](std::byte spare) { return spare == std::byte{0xFF}; }),
           "a block must keep to its shared memory");
  }
}

}  // namespace tilewright::detail::gpu
