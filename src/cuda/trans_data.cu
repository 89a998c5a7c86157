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
/// axis.
template <class T>
struct TransposeKernel : Matrices {
  using Move = Mover<T>;
  static constexpr int threads = 256;
  static constexpr int tile_bytes = 16 << 10;
  static constexpr int resident = 4;

  /// Swapping a column's vectors about puts the columns that a warp reads at once in different banks.
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* place(int column, int row) const {
    const int vector = ((column << tall_bits) + row / Move::lanes) ^ column / Move::lanes % 8;
    return shared_memory() + vector * vector_bytes + row % Move::lanes * Move::size;
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient across = divide(block, tiles_across);
    const Quotient down = divide(across.whole, tiles_down);
    const Index left = across.rest * (Move::lanes << wide_bits);
    const Index top = down.rest * (Move::lanes << tall_bits);
    const Index width = columns.extent - left;
    const Index height = rows.extent - top;
    const Index source = from_batch.offset(down.whole) + top * rows.from + left * columns.from;
    const Index target = to_batch.offset(down.whole) + top * rows.to + left * columns.to;
    const int vectors = Move::lanes << (wide_bits + tall_bits);

    for (int index = thread; index < vectors; index += threads) {
      const int column = index >> tall_bits;
      const int row = (index & ((1 << tall_bits) - 1)) * Move::lanes;
      if (column >= width || row >= height) continue;
      store(place(column, row), Move::read(from + (source + row * rows.from + column * columns.from) * Move::size,
                                           rows.from, height - row));
    }
    barrier();
    for (int index = thread; index < vectors; index += threads) {
      const int row = index >> wide_bits;
      const int column = (index & ((1 << wide_bits) - 1)) * Move::lanes;
      if (column >= width || row >= height) continue;
      typename Move::Vector values{};
      TILEWRIGHT_UNROLL
      for (int i = 0; i < Move::lanes; ++i) {
        if (column + i < width) values.at[i] = load<T>(place(column + i, row));
      }
      Move::write(to + (target + row * rows.to + column * columns.to) * Move::size, columns.to, width - column, values);
    }
  }

  int wide_bits = 0;  ///< the base 2 logarithms of the tile's sides, in vectors
  int tall_bits = 0;
  Index tiles_across = 0;
  Index tiles_down = 0;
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
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(ceil_div(extent, lanes) - 1)));
  };
  if (SquaresKernel<T>::fits(box, batch_strides)) {
    const int band_bits = std::min(bits_for(box.columns.extent), 3);
    const Index down = box.rows.extent / lanes;
    const Index bands = ceil_div(across, 1 << band_bits);
    const SquaresKernel<T> kernel{box, band_bits, Divisor(down), Divisor(bands)};
    return launch(kernel, ceil_div(box.to_batch.extent() * down * bands << band_bits, kernel.threads), stream);
  }
  TransposeKernel<T> kernel{box};
  // Square, unless one side of the box is shorter than that.
  const int both = bits_for(kernel.tile_bytes / vector_bytes);
  kernel.tall_bits = std::min(bits_for(box.rows.extent), both - std::min(bits_for(box.columns.extent), both / 2));
  kernel.tall_bits = std::max(kernel.tall_bits, 1);  // so that vectors swap only among one vector's columns
  kernel.wide_bits = std::min(bits_for(box.columns.extent), both - kernel.tall_bits);
  kernel.tiles_across = ceil_div(box.columns.extent, lanes << kernel.wide_bits);
  kernel.tiles_down = ceil_div(box.rows.extent, lanes << kernel.tall_bits);
  launch(kernel, box.to_batch.extent() * kernel.tiles_across * kernel.tiles_down, stream, kernel.tile_bytes);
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
