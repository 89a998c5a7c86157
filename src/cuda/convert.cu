#include "cuda/convert.h"

#include <cstdlib>
#include <type_traits>

#include "cuda/kernels/activation.h"
#include "cuda/kernels/divisor.h"

namespace tilewright::detail::gpu {
namespace {

/// A View or a PerColumn with one stride for each axis.
struct PlainView {
  explicit PlainView(const View& view)
      : data(view.data),
        dtype(view.dtype),
        first(view.offset(0, 0, 0)),
        matrix_stride(view.batch.inner().stride),
        row_stride(view.rows.inner().stride),
        stride(view.columns.inner().stride) {}
  explicit PlainView(const PerColumn& values)
      : data(const_cast<std::byte*>(values.data)),
        dtype(values.dtype),
        first(values.offset(0, 0)),
        matrix_stride(values.batch.inner().stride),
        stride(values.stride) {}

  [[nodiscard]] constexpr Index offset(Index matrix, Index column) const {
    return first + matrix * matrix_stride + column * stride;
  }

  /// Without its length.
  [[nodiscard]] constexpr Run run_at(Index matrix, Index row, Index column, bool down) const {
    return {offset(matrix, column) + row * row_stride, 0, down ? row_stride : stride};
  }

  std::byte* data;
  DType dtype;
  Index first;
  Index matrix_stride;
  Index row_stride = 0;
  Index stride;  ///< between columns
};

/// A Conversion of such views, with no padding. It is far smaller, and so is quicker to launch and to read.
struct PlainConversion {
  static bool can_hold(const Conversion& c) {
    return c.padding_rows == 0 && c.padding_columns == 0 && c.from.is_plain() && c.to.is_plain() &&
           c.addend.is_plain() && c.bias.batch.is_plain() && c.scale.batch.is_plain();
  }

  explicit PlainConversion(const Conversion& c)
      : matrices(c.matrices),
        from(c.from),
        to(c.to),
        bias(c.bias),
        scale(c.scale),
        addend(c.addend),
        activation(c.activation) {}

  Index matrices;
  PlainView from, to, bias, scale, addend;
  Activation activation;
};

/// A thread takes a few elements that are neighbours in the destination.
template <class Base>
struct ConvertKernel : Base {
  using Base::activation, Base::addend, Base::bias, Base::from, Base::matrices, Base::scale, Base::to;

  static constexpr int threads = 128;
  static constexpr int span = 8;

  /// Elements that are evenly spaced in every view.
  struct Piece {
    Index matrix;
    Index column;
    Run source{};
    Run target{};
    Run added{};
    int count = 0;
  };

  /// The values of a PerColumn for the piece.
  [[nodiscard]] TILEWRIGHT_DEVICE Run run_of(const auto& values, const Piece& piece) const {
    return {values.offset(piece.matrix, piece.column), piece.count, down ? 0 : values.stride};
  }

  static TILEWRIGHT_DEVICE Line line_of(const std::byte* data, DType dtype, const Run& run, int count) {
    return Line{const_cast<std::byte*>(data), dtype, run.stride, count}.moved(run.offset);
  }

  TILEWRIGHT_DEVICE void write(const Piece& piece, const Floats<span>& values) const {
    if (to.dtype != DType::i8) return line_of(to.data, to.dtype, piece.target, piece.count).write(0, values);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < span; ++i) {
      if (i < piece.count) store_float(to.data, DType::i8, piece.target.offset + i * piece.target.stride, values.at[i]);
    }
  }

  [[nodiscard]] TILEWRIGHT_DEVICE int integer_sum(const Piece& piece, const Run& biases, int i) const {
    const int sum =
        from.data != nullptr ? load<int>(from.data + 4 * (piece.source.offset + i * piece.source.stride)) : 0;
    return bias.data != nullptr ? add_integers(sum, load<int>(bias.data + 4 * (biases.offset + i * biases.stride)))
                                : sum;
  }

  TILEWRIGHT_DEVICE void move(const Piece& piece) const {
    const Run biases = bias.data != nullptr ? run_of(bias, piece) : Run{};
    if (from.dtype == DType::i8 || to.dtype == DType::i32) {
      for (int i = 0; i < piece.count; ++i) {
        const Index target = piece.target.offset + i * piece.target.stride;
        if (from.dtype == DType::i8) {
          store(to.data + target, from.data[piece.source.offset + i * piece.source.stride]);
        } else {
          store(to.data + 4 * target, integer_sum(piece, biases, i));
        }
      }
      return;
    }
    Floats<span> values{};
    if (from.dtype == DType::i32) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < span; ++i) {
        if (i < piece.count) values.at[i] = static_cast<float>(integer_sum(piece, biases, i));
      }
    } else {
      if (from.data != nullptr)
        values = line_of(from.data, from.dtype, piece.source, piece.count).template read<span>(0);
      if (bias.data != nullptr) add(values, line_of(bias.data, bias.dtype, biases, piece.count));
    }
    if (scale.data != nullptr) {
      const Run scales = run_of(scale, piece);
      TILEWRIGHT_UNROLL
      for (int i = 0; i < span; ++i) {
        if (i < piece.count) values.at[i] *= load_scale(scale.data, scale.dtype, scales.offset + i * scales.stride);
      }
    }
    if (addend.data != nullptr) add(values, line_of(addend.data, addend.dtype, piece.added, piece.count));
    if (activation.kind != Activation::Kind::none) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < span; ++i) values.at[i] = activated(values.at[i], activation);
    }
    write(piece, values);
  }

  static TILEWRIGHT_DEVICE void add(Floats<span>& values, const Line& line) {
    if (line.stride == 0) {
      const float term = line.at(0);
      TILEWRIGHT_UNROLL
      for (int i = 0; i < span; ++i) values.at[i] += term;
      return;
    }
    const auto terms = line.read<span>(0);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < span; ++i) values.at[i] += terms.at[i];
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient inner = spans.divide(block * threads + thread);
    const Quotient outer = lines.divide(inner.whole);
    if (outer.whole >= matrices) return;
    Index first = inner.rest * span;
    if constexpr (std::is_same_v<Base, PlainConversion>) {
      const auto run = [&](const PlainView& view) {
        return view.run_at(outer.whole, down ? first : outer.rest, down ? outer.rest : first, down);
      };
      const Index lead = is_ragged ? run(to).offset & (span - 1) : 0;
      const Index end = lesser(first - lead + span, length);
      first = first < lead ? 0 : first - lead;
      if (first < end)
        move({outer.whole, down ? outer.rest : first, run(from), run(to), run(addend), static_cast<int>(end - first)});
    } else {
      move_pieces(outer.whole, outer.rest, first);
    }
  }

  TILEWRIGHT_DEVICE void move_pieces(Index matrix, Index line, Index first) const {
    for (const Index end = lesser(first + span, length); first < end;) {
      const Index row = down ? first : line;
      Piece piece{.matrix = matrix, .column = down ? line : first};
      piece.target = to.run_at(piece.matrix, row, piece.column, down);
      Index count = lesser(end - first, piece.target.length);
      if (row < this->rows && piece.column < this->columns) {
        count = lesser(count, (down ? this->rows : this->columns) - first);
        if (from.data != nullptr) {
          piece.source = from.run_at(piece.matrix, row, piece.column, down);
          count = lesser(count, piece.source.length);
        }
        if (addend.data != nullptr) {
          piece.added = addend.run_at(piece.matrix, row, piece.column, down);
          count = lesser(count, piece.added.length);
        }
        piece.count = static_cast<int>(count);
        move(piece);
      } else {
        piece.count = static_cast<int>(count);
        write(piece, {});
      }
      first += count;
    }
  }

  bool down;     ///< a line is a column, not a row
  Index length;  ///< of a line, with its padding
  /// Whether a line's first span is cut short, so that the others are aligned although lines are not.
  bool is_ragged;
  Divisor spans;
  Divisor lines;
};

}  // namespace

void convert(const Conversion& c, Stream stream) {
  const Index height = c.rows + c.padding_rows;
  const Index width = c.columns + c.padding_columns;
  const bool down =
      width == 1 || (height > 1 && std::abs(c.to.rows.inner().stride) < std::abs(c.to.columns.inner().stride));
  const Index length = down ? height : width;
  const Index lines = down ? width : height;
  const auto start = [&]<class Base>(const Base& base, bool may_be_ragged) {
    using Kernel = ConvertKernel<Base>;
    const bool is_ragged = may_be_ragged && length % Kernel::span != 0 && length > 4 * Kernel::span;
    const Index spans = ceil_div(length + (is_ragged ? Kernel::span - 1 : 0), Kernel::span);
    launch(Kernel{base, down, length, is_ragged, Divisor(spans), Divisor(lines)},
           ceil_div(c.matrices * lines * spans, Kernel::threads), stream);
  };
  if (!PlainConversion::can_hold(c)) return start(c, false);
  start(PlainConversion(c), (down ? c.to.rows : c.to.columns).inner().stride == 1);
}

}  // namespace tilewright::detail::gpu
