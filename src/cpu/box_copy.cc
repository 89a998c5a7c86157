#include "cpu/box_copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

namespace tilewright::detail {
namespace {

constexpr Index tile_bytes = 64 << 10;
/// The CPU fetches ahead only along stretches of many lines, and a transpose needs those on both sides.
constexpr Index most_transposed_bytes = 256 << 10;
constexpr Index transposed_stretch = 1 << 10;
constexpr Index layered_bytes = 8 << 10;
constexpr Index least_layers = 8;

/// Each logical axis gives a box at most two.
constexpr std::size_t most_loops = 2 * max_rank;
constexpr Index transpose_side = 32;
constexpr Index far_bytes = 1024;
constexpr Index most_far_rows = 128;

/// Small, so that the reads of one tile overlap with the writes of the one before.
constexpr Index staged_bytes = 4 << 10;
constexpr Index least_staged_bytes = 1 << 10;
constexpr Index most_staged_bytes = 16 << 10;
constexpr Index prefetched_tiles = 3;

Index gap(const CopyAxis& axis) {
  return axis.from == 0 ? std::abs(axis.to) : std::min(std::abs(axis.from), std::abs(axis.to));
}

}  // namespace

BoxCopy::BoxCopy(Box box, Index element_size, StreamKernel stream)
    : stream_(stream), from_(box.from), to_(box.to), element_size_(element_size) {
  bytes_ = element_size;
  for (const CopyAxis& axis : box.axes) bytes_ *= axis.extent;
  std::vector<CopyAxis> axes = joined(std::move(box.axes));
  columns_ = axes[0];
  const auto contiguous_source = std::ranges::find(axes, 1, &CopyAxis::from);
  const bool transposes = contiguous_source != axes.begin() && contiguous_source != axes.end();
  auto rows = transposes ? contiguous_source : axes.begin() + 1;
  // A kernel call costs as much as several short rows.
  if (!transposes && rows->extent < 16 && axes.size() > 2 && axes[2].extent > rows->extent) ++rows;
  rows_ = *rows;
  axes.erase(rows);
  axes.erase(axes.begin());

  if (stream_ == nullptr || !cut_for_streaming(transposes)) {
    stream_ = nullptr;
    cut_for_caches(transposes, axes);
  }

  loops_.reserve(axes.size() + 3);
  loops_.push_back({{ceil_div(layers_.extent, tile_layers_), layers_.from * tile_layers_, layers_.to * tile_layers_},
                    0,
                    0,
                    tile_layers_});
  for (const CopyAxis& axis : axes) loops_.push_back({axis, 0, 0});
  loops_.push_back(
      {{ceil_div(rows_.extent, tile_rows_), rows_.from * tile_rows_, rows_.to * tile_rows_}, tile_rows_, 0});
  loops_.push_back(
      {{ceil_div(columns_.extent, tile_columns_), columns_.from * tile_columns_, columns_.to * tile_columns_},
       0,
       tile_columns_});
  std::erase_if(loops_, [](const Loop& loop) { return loop.axis.extent == 1; });
  // Tiles that share cache lines or pages, on either side, follow each other.
  std::ranges::sort(loops_, {}, [&](const Loop& loop) { return gap(loop.axis); });
  for (const Loop& loop : loops_) tiles_ *= loop.axis.extent;
}

bool BoxCopy::cut_for_streaming(bool transposes) {
  const Index elements = staged_bytes / element_size_;
  const bool joins_rows = rows_.to == columns_.extent && (transposes || columns_.extent < elements);
  if (columns_.to != 1 || (transposes && !joins_rows)) return false;
  const Index unit = transposes ? cache_line / element_size_ : 1;
  tile_columns_ = joins_rows ? columns_.extent : std::min(columns_.extent, elements);
  tile_rows_ = joins_rows ? std::min(rows_.extent, std::max(unit, round_down(elements / tile_columns_, unit))) : 1;
  const Index bytes = tile_rows_ * tile_columns_ * element_size_;
  return bytes >= least_staged_bytes && bytes <= most_staged_bytes;
}

void BoxCopy::cut_for_caches(bool transposes, std::vector<CopyAxis>& others) {
  constexpr Index least_tiles = 32;
  const Index elements =
      (transposes ? std::clamp(bytes_ / least_tiles, tile_bytes, most_transposed_bytes) : tile_bytes) / element_size_;
  const Index most_columns =
      transposes ? std::max(transposed_stretch / element_size_, elements / rows_.extent) : elements;
  tile_columns_ = std::min(columns_.extent, even_piece(columns_.extent, most_columns, transpose_side));
  tile_rows_ =
      std::min(rows_.extent, even_piece(rows_.extent, elements / tile_columns_, transposes ? transpose_side : 1));
  // The next tile reads the rest of these cache lines, and lines that lie far apart share few sets of the cache.
  const bool part_lines = columns_.extent * element_size_ <= cache_line;
  if (!transposes && part_lines && std::abs(rows_.from) >= far_bytes / element_size_) {
    tile_rows_ = std::min(tile_rows_, most_far_rows);
  }

  // Small tiles go many to a call.
  if (const Index most = layered_bytes / (tile_rows_ * tile_columns_ * element_size_); most > 1 && !others.empty()) {
    const auto layers = std::ranges::min_element(
        others, {}, [&](const CopyAxis& axis) { return std::pair(axis.extent < least_layers, gap(axis)); });
    layers_ = *layers;
    others.erase(layers);
    tile_layers_ = even_piece(layers_.extent, most);
  }
}

void BoxCopy::stream_tile(CopyKernel kernel, CopyArgs tile, bool is_last) const {
  if (!loops_.empty() && (tile.from_row == 1 || tile.from_column == 1)) {
    // A tile takes so little of each of the source's lines that the CPU does not follow them by itself.
    const Index ahead = prefetched_tiles * loops_[0].axis.from;
    const bool down = tile.from_column != 1;
    const Level lines = down ? Level{tile.columns, tile.from_column} : Level{tile.rows, tile.from_row};
    for (Index line = 0; line < lines.extent; ++line) {
      const auto* first = static_cast<const std::byte*>(tile.from) + (ahead + line * lines.stride) * element_size_;
      for (Index at = 0; at < (down ? tile.rows : tile.columns) * element_size_; at += cache_line)
        __builtin_prefetch(first + at, 0, 2);
    }
  }
  alignas(cache_line) std::array<std::byte, most_staged_bytes> staged;
  auto* to = static_cast<std::byte*>(std::exchange(tile.to, staged.data()));
  tile.to_row = tile.columns;
  kernel(tile);
  stream_(staged.data(), to, tile.rows * tile.columns * element_size_, is_last);
}

void BoxCopy::run(CopyKernel kernel, const std::byte* from, std::byte* to, Index share, Index shares) const {
  __extension__ using Wide = __int128;
  const auto start_of = [&](Index index) { return static_cast<Index>(Wide{tiles_} * index / shares); };
  const Range tiles{start_of(share), start_of(share + 1)};
  if (tiles.size() == 0) return;
  Index from_offset = from_;
  Index to_offset = to_;
  Index row = 0;
  Index column = 0;
  Index layer = 0;
  std::array<Index, most_loops> turns{};
  const auto move = [&](std::size_t level, Index by) {
    const Loop& loop = loops_[level];
    turns[level] += by;
    from_offset += by * loop.axis.from;
    to_offset += by * loop.axis.to;
    row += by * loop.rows;
    column += by * loop.columns;
    layer += by * loop.layers;
  };
  Quotient digit{tiles.begin, 0};
  for (std::size_t level = 0; level < loops_.size(); ++level) {
    digit = divide(digit.whole, loops_[level].axis.extent);
    move(level, digit.rest);
  }
  for (Index tile = tiles.begin;;) {
    const CopyArgs args{from + from_offset * element_size_,
                        rows_.from,
                        columns_.from,
                        to + to_offset * element_size_,
                        rows_.to,
                        columns_.to,
                        std::min(tile_rows_, rows_.extent - row),
                        std::min(tile_columns_, columns_.extent - column),
                        std::min(tile_layers_, layers_.extent - layer),
                        layers_.from,
                        layers_.to};
    const bool is_last = ++tile == tiles.end;
    stream_ != nullptr ? stream_tile(kernel, args, is_last) : kernel(args);
    if (is_last) return;
    std::size_t level = 0;
    for (; turns[level] + 1 == loops_[level].axis.extent; ++level) move(level, -turns[level]);
    move(level, 1);
  }
}

}  // namespace tilewright::detail
