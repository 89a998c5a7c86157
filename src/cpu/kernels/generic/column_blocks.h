#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

/// Blocks of `width` bytes.
template <class V, Index width, bool splits>
class ColumnBlocks {
 public:
  static void run(const ColumnBlockArgs& args) {
    const Index rest = args.bytes % width;
    with_constant<__builtin_ctz(width)>(64 - __builtin_clzll(rest | 1),
                                        [&](auto bits) { all_layers<Index{1} << (bits() - 1)>(args); });
  }

 private:
  static constexpr std::byte zeros[width]{};

  /// What a row has past its whole blocks is covered by two moves of `size` bytes, which overlap.
  template <Index size>
  [[gnu::noinline]] static void all_layers(const ColumnBlockArgs& given) {
    const ColumnBlockArgs args = given;
    const Index whole = args.bytes / width;
    const Index rest = args.bytes % width;
    const Index from_row = splits ? args.pitch : width;
    const Index to_row = splits ? width : args.pitch;
    const Index from_block = splits ? width : args.block_pitch;
    const Index to_block = splits ? args.block_pitch : width;
    for (Index layer = 0; layer < args.layers; ++layer) {
      const std::byte* source = args.from + layer * args.from_layer;
      std::byte* target = args.to + layer * args.to_layer;
      for (Index top = 0; top < args.rows; top += args.band) {
        const auto each_row = [&](Index block, const auto& visit) TILEWRIGHT_LAMBDA {
          const std::byte* from = source + top * from_row + block * from_block;
          std::byte* to = target + top * to_row + block * to_block;
          for (Index left = smaller(args.band, args.rows - top); left > 0; --left, from += from_row, to += to_row)
            visit(to, from);
        };
        for (Index block = 0; block < whole; ++block)
          each_row(block,
                   [](std::byte* to, const std::byte* from) TILEWRIGHT_LAMBDA { move_bytes<V, width>(to, from); });
        if (rest == 0) continue;
        each_row(whole, [&](std::byte* to, const std::byte* from) TILEWRIGHT_LAMBDA {
          if (splits) move_bytes<V, width>(to, zeros);
          move_bytes<V, size>(to, from);
          move_bytes<V, size>(to + rest - size, from + rest - size);
        });
      }
      for (Index block = 0; splits && args.zero_rows > 0 && block * width < args.bytes; ++block) {
        for (Index row = args.rows; row < args.rows + args.zero_rows; ++row)
          move_bytes<V, width>(target + block * to_block + row * width, zeros);
      }
    }
  }
};

template <class V, bool splits>
void move_column_blocks(const ColumnBlockArgs& args) {
  args.width == 32 ? ColumnBlocks<V, 32, splits>::run(args) : ColumnBlocks<V, 64, splits>::run(args);
}

}  // namespace
}  // namespace tilewright::detail
