// Threads move 16 bytes at a time wherever the addresses allow it.
#include "cuda/box_copy.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <span>
#include <vector>

#include "cuda/kernels/divisor.h"
#include "cuda/kernels/elements.h"

namespace tilewright::detail::gpu {
namespace {

/// Where a matrix starts, in elements.
struct Offsets {
  Index from = 0;
  Index to = 0;
};

/// The outer axes of a box.
class Batch {
 public:
  explicit Batch(std::span<const CopyAxis> axes) {
    for (const CopyAxis& axis : axes) {
      levels_.at(static_cast<std::size_t>(depth_++)) = {Divisor(axis.extent), {axis.from, axis.to}};
      size_ *= axis.extent;
      stride_bits_ |= axis.from | axis.to;
    }
  }

  [[nodiscard]] constexpr Index size() const { return size_; }
  /// Those of all the strides, joined by or.
  [[nodiscard]] Index stride_bits() const { return stride_bits_; }

  [[nodiscard]] TILEWRIGHT_DEVICE Offsets offsets(Index matrix) const {
    Offsets sum;
    for (int level = 0; level < depth_; ++level) {
      const Quotient digit = levels_[level].extent.divide(matrix);
      sum.from += digit.rest * levels_[level].strides.from;
      sum.to += digit.rest * levels_[level].strides.to;
      matrix = digit.whole;
    }
    return sum;
  }

 private:
  struct Level {
    Divisor extent = Divisor(1);
    Offsets strides;
  };

  std::array<Level, max_rank + 1> levels_{};
  int depth_ = 0;
  Index size_ = 1;
  Index stride_bits_ = 0;
};

/// A box as a batch of matrices, whose columns are the densest axis of the destination.
struct Matrices {
  explicit Matrices(std::span<const CopyAxis> axes) : columns(axes[0]), rows(axes[1]), batch(axes.subspan(2)) {}

  /// Whether both sides start on a vector, and the bits of `counts` are of multiples of `lanes`, as the batch's are.
  [[nodiscard]] bool is_in_vectors(Index counts, int lanes) const {
    return columns.to == 1 && (columns.extent | rows.to | batch.stride_bits() | counts) % lanes == 0 &&
           is_aligned(from, vector_bytes) && is_aligned(to, vector_bytes);
  }

  CopyAxis columns;
  CopyAxis rows;
  Batch batch;
  const std::byte* from = nullptr;  ///< null stands for zeros
  std::byte* to = nullptr;
};

/// Moves a vector's worth of a line, or the `count` elements that are left of it.
template <class T>
struct Mover {
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  using Vector = Pack<T, lanes>;

  static TILEWRIGHT_DEVICE Vector read(const std::byte* start, Index stride, Index count) {
    if (stride == 1 && count >= lanes && is_aligned(start, vector_bytes)) return load<Vector>(start);
    Vector values{};
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (i < count) values.at[i] = load<T>(start + i * stride * size);
    }
    return values;
  }

  static TILEWRIGHT_DEVICE void write(std::byte* start, Index stride, Index count, const Vector& values) {
    if (stride == 1 && count >= lanes && is_aligned(start, vector_bytes)) return store(start, values);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (i < count) store(start + i * stride * size, values.at[i]);
    }
  }
};

/// A thread takes one vector of one row.
template <class T>
struct CopyKernel : Matrices {
  using Move = Mover<T>;
  static constexpr int threads = 256;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient across = vectors_across.divide(block * threads + thread);
    const Quotient down = vectors_down.divide(across.whole);
    if (down.whole >= batch.size()) return;
    const Offsets matrix = batch.offsets(down.whole);
    const Index column = across.rest * Move::lanes;
    typename Move::Vector values{};
    if (from != nullptr) {
      const Index source = matrix.from + down.rest * rows.from + column * columns.from;
      values = Move::read(from + source * Move::size, columns.from, columns.extent - column);
    }
    const Index target = matrix.to + down.rest * rows.to + column * columns.to;
    Move::write(to + target * Move::size, columns.to, columns.extent - column, values);
  }

  Divisor vectors_across;
  Divisor vectors_down;
};

/// For rows of whole, aligned vectors on both sides. A thread takes the same vector of a few layers, which are the
/// densest other axis of the source. So short rows are read in whole cache lines too.
struct VectorsKernel : Matrices {
  static constexpr int threads = 256;
  static constexpr int turns = 4;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient across = vectors_across.divide(block * threads + thread);
    const Quotient down = vectors_down.divide(across.whole);
    const Quotient deep = stacks.divide(down.whole);
    if (deep.whole >= batch.size()) return;
    const Offsets matrix = batch.offsets(deep.whole);
    const Index layer = deep.rest * turns;
    const Index column_bytes = across.rest * vector_bytes;
    const std::byte* source = from + (matrix.from + layer * layers.from + down.rest * rows.from) * size + column_bytes;
    std::byte* target = to + (matrix.to + layer * layers.to + down.rest * rows.to) * size + column_bytes;
    std::array<Words<4>, turns> vectors{};
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (layer + turn < layers.extent) vectors[turn] = load<Words<4>>(source + turn * layers.from * size);
    }
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (layer + turn < layers.extent) store(target + turn * layers.to * size, vectors[turn]);
    }
  }

  CopyAxis layers;
  int size;  ///< of an element
  Divisor vectors_across;
  Divisor vectors_down;
  Divisor stacks;
};

/// For a box of whole, aligned vectors on both sides. A thread transposes a square of them in its registers. A warp
/// takes a few squares across and the rest down, so that it uses whole sectors when it reads and when it writes.
template <class T>
struct SquaresKernel : Matrices {
  static constexpr int threads = 128;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr int word_lanes = 4 / size;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Index index = block * threads + thread;
    const Quotient down = squares_down.divide(index >> band_bits);
    const Quotient across = bands.divide(down.whole);
    const Index row = down.rest * lanes;
    const Index column = ((across.rest << band_bits) + (index & ((1 << band_bits) - 1))) * lanes;
    if (across.whole >= batch.size() || column >= columns.extent) return;
    const Offsets matrix = batch.offsets(across.whole);
    const std::byte* source = from + (matrix.from + row + column * columns.from) * size;
    std::array<Words<4>, lanes> square;
    TILEWRIGHT_UNROLL
    for (int c = 0; c < lanes; ++c) square[c] = load<Words<4>>(source + c * columns.from * size);
    std::byte* target = to + (matrix.to + row * rows.to + column) * size;
    TILEWRIGHT_UNROLL
    for (int r = 0; r < lanes; ++r) {
      Words<4> line{};
      TILEWRIGHT_UNROLL
      for (int c = 0; c < lanes; ++c) {
        const auto element = static_cast<T>(square[c].at[r / word_lanes] >> r % word_lanes * 8 * size);
        line.at[c / word_lanes] |= std::uint32_t{element} << c % word_lanes * 8 * size;
      }
      store(target + r * rows.to * size, line);
    }
  }

  int band_bits;  ///< the base 2 logarithm of the squares across a band
  Divisor squares_down;
  Divisor bands;
};

/// For any other box. A block copies the aligned vectors that hold a tile into shared memory, where each column keeps
/// its alignment. It then gathers the destination's aligned vectors from there.
template <class T>
struct TransposeKernel : Matrices {
  static constexpr int threads = 256;
  static constexpr int resident = 5;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr int word_lanes = 4 / size;

  struct Tile {
    const std::byte* source;
    std::byte* target;
    int columns;
    int rows;
    bool is_first;  ///< along its rows
    bool is_last;
  };

  static TILEWRIGHT_DEVICE int skew_of(const std::byte* address) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % vector_bytes);
  }

  /// Where a column starts in shared memory.
  [[nodiscard]] TILEWRIGHT_DEVICE int offset_of(const Tile& tile, int column) const {
    return skew_of(tile.source) + column * pitch + static_cast<int>(static_cast<unsigned>(column) / lanes) * gap;
  }

  /// If `is_at_edge`, a vector may reach outside the source.
  template <bool is_at_edge>
  TILEWRIGHT_DEVICE void read(const Tile& tile, int thread) const {
    for (int index = thread;; index += threads) {
      const auto [line, vector] = line_vectors.divide(index);
      const int column = line * line_columns;
      if (column >= tile.columns) return finish_copies();
      const int offset = offset_of(tile, column);
      const int first = vector * vector_bytes - (offset & (vector_bytes - 1));
      const int bytes = (std::min(line_columns, tile.columns - column) - 1) * pitch + tile.rows * size;
      if (first >= bytes) continue;
      const std::byte* source = tile.source + column * (columns.from * size);
      const Index start = source - from + first;
      if (!is_at_edge || (start >= readable.begin && start + vector_bytes <= readable.end)) {
        start_copy(shared_memory() + (offset + first), source + first);
      } else {
        for (int at = std::max(first, 0); at < std::min(first + vector_bytes, bytes); at += size)
          store(shared_memory() + (offset + at), load<T>(source + at));
      }
    }
  }

  /// Writes one vector of each band of a line. Their elements lie alike in shared memory, so they are found once.
  TILEWRIGHT_DEVICE void write(const Tile& tile, int line, int vector) const {
    const int length = (is_target_dense ? tile.rows : 1) * tile.columns;
    const int band_length = band.value() * lanes;
    std::byte* target = tile.target + line * (rows.to * size);
    int begin = vector * lanes - (columns.to == 1 ? skew_of(target) / size : 0);
    target += begin * (columns.to * size);
    std::array<int, lanes> offsets;
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; ++i) {
      // Counted in the next band, since the first may start before the line.
      const int index = begin + band_length + i;
      const auto [row, column] = is_target_dense ? row_length.divide(index) : SmallDivisor::Result{line, index};
      offsets[i] = offset_of(tile, column) + row * size;
    }
    for (int moved = -band_bytes; begin < length;
         begin += band_length, moved += band_bytes, target += band_length * (columns.to * size)) {
      const auto element = [&](int i) { return load<T>(shared_memory() + (offsets[i] + moved)); };
      if (begin > 0 && begin + lanes <= length && columns.to == 1) {
        Words<4> words{};
        TILEWRIGHT_UNROLL
        for (int i = 0; i < lanes; ++i)
          words.at[i / word_lanes] |= std::uint32_t{element(i)} << i % word_lanes * 8 * size;
        store(target, words);
      } else if ((begin > 0 || tile.is_first) && (begin + lanes <= length || tile.is_last)) {
        TILEWRIGHT_UNROLL
        for (int i = 0; i < lanes; ++i) {
          if (begin + i >= 0 && begin + i < length) store(target + i * (columns.to * size), element(i));
        }
      }
    }
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient across = tiles_across.divide(block);
    const Quotient down = tiles_down.divide(across.whole);
    const Offsets matrix = batch.offsets(down.whole);
    // A tile starts one vector early, and so holds the whole of each vector that its left edge cuts.
    const Index left = across.rest > 0 ? across.rest * width - lanes : 0;
    const Index right = lesser((across.rest + 1) * width, columns.extent);
    const Index top = down.rest * height;
    const Tile tile{from + (matrix.from + top + left * columns.from) * size,
                    to + (matrix.to + top * rows.to + left * columns.to) * size,
                    static_cast<int>(right - left),
                    static_cast<int>(lesser(rows.extent - top, height)),
                    across.rest == 0,
                    right == columns.extent};
    const Index start = tile.source - from;
    const Index reach = (tile.columns - 1) * columns.from * size;
    if (start + lesser(reach, 0) - vector_bytes < readable.begin ||
        start - lesser(-reach, 0) + tile.rows * size + vector_bytes > readable.end) {
      read<true>(tile, thread);
    } else {
      read<false>(tile, thread);
    }
    barrier();
    for (int slot = thread; slot < (is_target_dense ? 1 : tile.rows) * band.value(); slot += threads) {
      const auto [line, vector] = band.divide(slot);
      write(tile, line, vector);
    }
  }

  Range readable;  ///< the bytes from the box's lowest to its highest, counted from `from`
  int width;
  int height;
  int pitch;         ///< in bytes, between columns in shared memory
  int gap;           ///< more bytes after every `lanes` columns, so that neighbouring lanes meet different banks
  int line_columns;  ///< that are read as one line of the source
  SmallDivisor line_vectors;  ///< that such a line can touch
  bool is_target_dense;       ///< whether a tile is one line there, and not one for each row
  SmallDivisor band;          ///< the vectors of a line that are written side by side
  int band_bytes;             ///< between bands in shared memory
  SmallDivisor row_length;
  Divisor tiles_across;
  Divisor tiles_down;
};

template <class T>
void queue_tiles(const Matrices& box, Range readable, Stream stream) {
  using Kernel = TransposeKernel<T>;
  constexpr Index size = Kernel::size;
  constexpr Index lanes = Kernel::lanes;
  constexpr Index tile_bytes = 32 << 10;
  const CopyAxis &columns = box.columns, &rows = box.rows;
  const bool is_narrow = columns.extent <= Kernel::threads / 2;
  const Index most_height = is_narrow ? tile_bytes / size / columns.extent : 64;
  const Index height = std::min(rows.extent, even_piece(rows.extent, most_height, lanes));
  // A pitch is congruent to the source's. Lines are far enough apart for the vectors that reach past their ends.
  const bool is_source_dense = height == rows.extent && columns.from >= height && columns.from < height + lanes;
  const Index spaced = is_source_dense ? columns.from * size : height * size + vector_bytes;
  const Index pitch = spaced + ((columns.from * size - spaced) & (vector_bytes - 1));
  const Index group_bytes = (lanes * pitch / vector_bytes | 1) * vector_bytes;
  const Index gap = group_bytes - lanes * pitch;
  const Index width = is_narrow ? columns.extent : even_piece(columns.extent, tile_bytes / group_bytes * lanes, lanes);
  const Index held = std::min(columns.extent, width + lanes);
  const Index groups = ceil_div(held, lanes);
  const Index line_columns = !is_source_dense ? 1 : gap > 0 ? lanes : held;
  const bool is_target_dense = is_narrow && columns.to == 1 && rows.to == width;
  const Index band = is_target_dense ? Kernel::threads / width * width
                                     : std::min(groups + 1, std::max<Index>(Kernel::threads / height, 8));
  const Kernel kernel{box,
                      readable,
                      static_cast<int>(width),
                      static_cast<int>(height),
                      static_cast<int>(pitch),
                      static_cast<int>(gap),
                      static_cast<int>(line_columns),
                      SmallDivisor(ceil_div((line_columns - 1) * pitch / size + height + lanes - 1, lanes)),
                      is_target_dense,
                      SmallDivisor(band),
                      static_cast<int>(is_target_dense ? band / width * vector_bytes : band * group_bytes),
                      SmallDivisor(width),
                      Divisor(ceil_div(columns.extent, width)),
                      Divisor(ceil_div(rows.extent, height))};
  launch(kernel, box.batch.size() * kernel.tiles_across.value() * kernel.tiles_down.value(), stream,
         static_cast<int>(round_up(held * pitch + groups * gap + vector_bytes, vector_bytes)));
}

}  // namespace

struct BoxCopy::Forms {
  template <class T>
  void queue(const std::byte* from, std::byte* to, Stream stream) const {
    constexpr int lanes = Mover<T>::lanes;
    Matrices box = matrices;
    box.from = from;
    box.to = to;
    const Index across = ceil_div(box.columns.extent, lanes);
    if (from != nullptr && transposes) {
      if (!box.is_in_vectors(box.rows.extent | box.columns.from, lanes)) return queue_tiles<T>(box, readable, stream);
      const int band_bits = std::min(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(across - 1))), 3);
      const Index down = box.rows.extent / lanes;
      const Index bands = ceil_div(across, 1 << band_bits);
      const SquaresKernel<T> kernel{box, band_bits, Divisor(down), Divisor(bands)};
      return launch(kernel, ceil_div(box.batch.size() * down * bands << band_bits, kernel.threads), stream);
    }
    if (from != nullptr && box.columns.from == 1 && box.is_in_vectors(box.rows.from, lanes)) {
      box.batch = outside_layers;
      const Index stacks = ceil_div(layers.extent, VectorsKernel::turns);
      const VectorsKernel kernel{box, layers, sizeof(T), Divisor(across), Divisor(box.rows.extent), Divisor(stacks)};
      return launch(kernel, ceil_div(box.batch.size() * stacks * box.rows.extent * across, kernel.threads), stream);
    }
    const CopyKernel<T> kernel{box, Divisor(across), Divisor(box.rows.extent)};
    launch(kernel, ceil_div(box.batch.size() * box.rows.extent * across, kernel.threads), stream);
  }

  Index size;
  Matrices matrices;
  CopyAxis layers;  ///< one axis of their batch
  Batch outside_layers;
  Range readable;
  bool transposes;
};

BoxCopy::BoxCopy(Index size, const std::vector<CopyAxis>& box) {
  std::vector<CopyAxis> axes = joined(box);
  const auto contiguous = std::ranges::find(axes, 1, &CopyAxis::from);
  const bool transposes = contiguous != axes.begin() && contiguous != axes.end();
  if (transposes) std::rotate(axes.begin() + 1, contiguous, contiguous + 1);
  Range readable{0, size};
  for (const CopyAxis& axis : axes)
    (axis.from < 0 ? readable.begin : readable.end) += (axis.extent - 1) * axis.from * size;
  const Matrices matrices(axes);
  if (axes.size() == 2) axes.push_back({1, 0, 0});
  const auto densest = std::ranges::min_element(axes.begin() + 2, axes.end(), {},
                                                [](const CopyAxis& axis) { return std::abs(axis.from); });
  const CopyAxis layers = *densest;
  axes.erase(densest);
  forms_ = std::make_shared<const Forms>(
      Forms{size, matrices, layers, Batch(std::span(axes).subspan(2)), readable, transposes});
}

void BoxCopy::queue(const std::byte* from, std::byte* to, Stream stream) const {
  if (forms_->size == 1) return forms_->queue<std::uint8_t>(from, to, stream);
  if (forms_->size == 2) return forms_->queue<std::uint16_t>(from, to, stream);
  forms_->queue<std::uint32_t>(from, to, stream);
}

}  // namespace tilewright::detail::gpu
