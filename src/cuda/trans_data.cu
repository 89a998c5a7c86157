// One launch for each box. Threads move 16 bytes at a time wherever the addresses allow it.
#include <bit>
#include <vector>

#include "core/boxes.h"
#include "cuda/kernels/elements.h"
#include "cuda/routine.h"

namespace tilewright::detail::gpu {
namespace {

constexpr int vector_bytes = 16;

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
    const Quotient across = divide(block * threads + thread, ceil_div(columns.extent, Move::lanes));
    const Quotient down = divide(across.whole, rows.extent);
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
};

/// A block reads a tile along its rows axis into shared memory, and writes it along its columns axis.
template <class T>
struct TransposeKernel : Matrices {
  using Move = Mover<T>;
  static constexpr int threads = 256;
  static constexpr int tile_bytes = 16 << 10;

  /// Swapping a column's vectors about puts the columns that a warp reads at once in different banks.
  [[nodiscard]] TILEWRIGHT_DEVICE std::byte* place(int column, int row) const {
    const int vector = (row / Move::lanes ^ column / Move::lanes) & ((1 << tall_bits) - 1);
    return shared_memory() + ((column << tall_bits) + vector) * vector_bytes + row % Move::lanes * Move::size;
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
void queue_box(const Matrices& box, bool transposes, Stream stream) {
  constexpr int lanes = Mover<T>::lanes;
  if (!transposes) {
    const Index vectors = box.to_batch.extent() * box.rows.extent * ceil_div(box.columns.extent, lanes);
    return launch(CopyKernel<T>{box}, ceil_div(vectors, CopyKernel<T>::threads), stream);
  }
  TransposeKernel<T> kernel{box};
  const auto bits_for = [](Index extent) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(ceil_div(extent, lanes) - 1)));
  };
  // Square, unless one side of the box is shorter than that.
  const int both = bits_for(kernel.tile_bytes / vector_bytes);
  kernel.tall_bits = std::min(bits_for(box.rows.extent), both - std::min(bits_for(box.columns.extent), both / 2));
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
  };

  void add(const Box& box, bool zeros) {
    std::vector<CopyAxis> axes = joined(box.axes);
    const auto contiguous = std::ranges::find(axes, 1, &CopyAxis::from);
    const bool transposes = contiguous != axes.begin() && contiguous != axes.end();
    if (transposes) std::rotate(axes.begin() + 1, contiguous, contiguous + 1);
    Matrices matrices{axes[0], axes[1]};
    for (const CopyAxis& axis : std::span(axes).subspan(2)) {
      matrices.from_batch.nest_in({axis.extent, axis.from});
      matrices.to_batch.nest_in({axis.extent, axis.to});
    }
    steps_.push_back({matrices, box.from, box.to, zeros, transposes});
  }

  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    const auto queue_one = size_ == 1   ? queue_box<std::uint8_t>
                           : size_ == 2 ? queue_box<std::uint16_t>
                                        : queue_box<std::uint32_t>;
    for (const Step& step : steps_) {
      Matrices box = step.matrices;
      if (!step.zeros) box.from = operands.data[TransDataProblem::input_operand] + step.from * size_;
      box.to = operands.data[TransDataProblem::output_operand] + step.to * size_;
      queue_one(box, step.transposes, stream);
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
