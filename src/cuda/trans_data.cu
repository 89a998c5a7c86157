// One launch for each box. Threads move 16 bytes at a time wherever the addresses allow it.
#include <bit>
#include <vector>

#include "core/boxes.h"
#include "cuda/kernels/divisor.h"
#include "cuda/kernels/elements.h"
#include "cuda/routine.h"

namespace tilewright::detail::gpu {
namespace {

/// A box as a batch of matrices, whose columns are the densest axis of the destination.
struct Matrices {
  CopyAxis columns;
  CopyAxis rows;
  Axis from_batch{};
  Axis to_batch{};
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
    if (down.whole >= to_batch.extent()) return;
    const Index column = across.rest * Move::lanes;
    typename Move::Vector values{};
    if (from != nullptr) {
      const Index source = from_batch.offset(down.whole) + down.rest * rows.from + column * columns.from;
      values = Move::read(from + source * Move::size, columns.from, columns.extent - column);
    }
    const Index target = to_batch.offset(down.whole) + down.rest * rows.to + column * columns.to;
    Move::write(to + target * Move::size, columns.to, columns.extent - column, values);
  }

  Divisor vectors_across;
  Divisor vectors_down;
};

/// For a box of whole, aligned vectors on both sides. A thread transposes a square of them in its registers. A warp
/// takes a few squares across and the rest down, so that it uses whole sectors when it reads and when it writes.
template <class T>
struct SquaresKernel : Matrices {
  static constexpr int threads = 128;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr int word_lanes = 4 / size;

  static bool fits(const Matrices& box, Index batch_strides) {
    const Index all = box.columns.extent | box.rows.extent | box.columns.from | box.rows.to | batch_strides;
    return box.columns.to == 1 && all % lanes == 0 && is_aligned(box.from, vector_bytes) &&
           is_aligned(box.to, vector_bytes);
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Index index = block * threads + thread;
    const Quotient down = squares_down.divide(index >> band_bits);
    const Quotient across = bands.divide(down.whole);
    const Index row = down.rest * lanes;
    const Index column = ((across.rest << band_bits) + (index & ((1 << band_bits) - 1))) * lanes;
    if (across.whole >= to_batch.extent() || column >= columns.extent) return;
    const std::byte* source = from + (from_batch.offset(across.whole) + row + column * columns.from) * size;
    std::array<Words<4>, lanes> square;
    TILEWRIGHT_UNROLL
    for (int c = 0; c < lanes; ++c) square[c] = load<Words<4>>(source + c * columns.from * size);
    std::byte* target = to + (to_batch.offset(across.whole) + row * rows.to + column) * size;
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

/// For any other box. A block reads a tile along its rows axis into shared memory, and writes it along its columns
/// axis. Neighbouring threads take neighbouring elements, so their accesses merge at any alignment.
template <class T>
struct TransposeKernel : Matrices {
  static constexpr int threads = 256;
  static constexpr int tile_bits = 12;
  static constexpr int turns = (1 << tile_bits) / threads;
  static constexpr int resident = 4;

  /// Each element has a word.
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* place(int column, int row) const {
    return shared_memory() + 4 * (column * pitch + row);
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const int tall_bits = tile_bits - wide_bits;
    const Quotient across = tiles_across.divide(block);
    const Quotient down = tiles_down.divide(across.whole);
    const Index left = across.rest << wide_bits;
    const Index top = down.rest << tall_bits;
    const auto width = static_cast<int>(lesser(columns.extent - left, 1 << wide_bits));
    const auto height = static_cast<int>(lesser(rows.extent - top, 1 << tall_bits));
    const std::byte* source = from + (from_batch.offset(down.whole) + top + left * columns.from) * Index{sizeof(T)};
    std::byte* target = to + (to_batch.offset(down.whole) + top * rows.to + left * columns.to) * Index{sizeof(T)};

    std::array<T, turns> values;
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int column = (turn * threads + thread) >> tall_bits;
      const int row = (turn * threads + thread) & ((1 << tall_bits) - 1);
      values[turn] =
          column < width && row < height ? load<T>(source + (row + column * columns.from) * Index{sizeof(T)}) : T{};
    }
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int index = turn * threads + thread;
      store(place(index >> tall_bits, index & ((1 << tall_bits) - 1)), values[turn]);
    }
    barrier();
    // A thread keeps its column, since a tile is at most as wide as a block.
    const int column = thread & ((1 << wide_bits) - 1);
    const int step = threads >> wide_bits;
    if (column >= width) return;
    Index offset = (thread >> wide_bits) * rows.to + column * columns.to;
    TILEWRIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn, offset += step * rows.to) {
      const int row = (thread >> wide_bits) + turn * step;
      if (row < height) store(target + offset * Index{sizeof(T)}, load<T>(place(column, row)));
    }
  }

  int wide_bits;  ///< the base 2 logarithm of the tile's width
  int pitch;
  Divisor tiles_across;
  Divisor tiles_down;
};

template <class T>
void queue_box(const Matrices& box, bool transposes, Index batch_strides, Stream stream) {
  constexpr int lanes = Mover<T>::lanes;
  const Index across = ceil_div(box.columns.extent, lanes);
  if (!transposes) {
    const CopyKernel<T> kernel{box, Divisor(across), Divisor(box.rows.extent)};
    return launch(kernel, ceil_div(box.to_batch.extent() * box.rows.extent * across, kernel.threads), stream);
  }
  const auto bits_for = [](Index extent) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(extent - 1)));
  };
  if (SquaresKernel<T>::fits(box, batch_strides)) {
    const int band_bits = std::min(bits_for(across), 3);
    const Index down = box.rows.extent / lanes;
    const Index bands = ceil_div(across, 1 << band_bits);
    const SquaresKernel<T> kernel{box, band_bits, Divisor(down), Divisor(bands)};
    return launch(kernel, ceil_div(box.to_batch.extent() * down * bands << band_bits, kernel.threads), stream);
  }
  // Square, unless one side of the box is shorter than that.
  constexpr int both = TransposeKernel<T>::tile_bits;
  const int wide = std::min({bits_for(box.columns.extent), both - std::min(bits_for(box.rows.extent), both / 2), 8});
  const int height = 1 << (both - wide);
  // The elements that a warp reads at once then lie in different banks.
  const int pitch = height + std::max(warp_size >> wide, 1);
  const Index tiles_across = ceil_div(box.columns.extent, 1 << wide);
  const Index tiles_down = ceil_div(box.rows.extent, height);
  launch(TransposeKernel<T>{box, wide, pitch, Divisor(tiles_across), Divisor(tiles_down)},
         box.to_batch.extent() * tiles_across * tiles_down, stream, 4 * pitch << wide);
}

class GpuTransData final : public GpuRoutine {
 public:
  explicit GpuTransData(const TransDataProblem& problem) : size_(size_of(problem.dtype)) {
    const Boxes boxes = boxes_of(problem);
    for (const Box& box : boxes.cleared) add(box, true);
    for (const Box& box : boxes.values) add(box, false);
    for (const Box& box : boxes.padding) add(box, true);
  }

  [[nodiscard]] std::string_view name() const override { return "boxes"; }

 private:
  struct Step {
    Matrices matrices;
    Index from;
    Index to;
    bool zeros;
    bool transposes;
    Index batch_strides;  ///< their bits, joined by or
  };

  void add(const Box& box, bool zeros) {
    std::vector<CopyAxis> axes = joined(box.axes);
    const auto contiguous = std::ranges::find(axes, 1, &CopyAxis::from);
    const bool transposes = contiguous != axes.begin() && contiguous != axes.end();
    if (transposes) std::rotate(axes.begin() + 1, contiguous, contiguous + 1);
    Matrices matrices{axes[0], axes[1]};
    Index batch_strides = 0;
    for (const CopyAxis& axis : std::span(axes).subspan(2)) {
      matrices.from_batch.nest_in({axis.extent, axis.from});
      matrices.to_batch.nest_in({axis.extent, axis.to});
      batch_strides |= axis.from | axis.to;
    }
    steps_.push_back({matrices, box.from, box.to, zeros, transposes, batch_strides});
  }

  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    const auto queue_one = size_ == 1   ? queue_box<std::uint8_t>
                           : size_ == 2 ? queue_box<std::uint16_t>
                                        : queue_box<std::uint32_t>;
    for (const Step& step : steps_) {
      Matrices box = step.matrices;
      if (!step.zeros) box.from = operands.data[TransDataProblem::input_operand] + step.from * size_;
      box.to = operands.data[TransDataProblem::output_operand] + step.to * size_;
      queue_one(box, step.transposes, step.batch_strides, stream);
    }
  }

  Index size_;
  std::vector<Step> steps_;
};

}  // namespace

std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem) {
  return std::make_unique<GpuTransData>(problem);
}

}  // namespace tilewright::detail::gpu
