#include "cuda/convert.h"

#include <cstdlib>

#include "cuda/kernels/activation.h"
#include "cuda/kernels/divisor.h"

namespace tilewright::detail::gpu {
namespace {

/// A thread takes a few elements that are neighbours in the destination. If `is_plain`, there is no padding and every
/// view has one stride for each axis, which halves the instructions.
template <bool is_plain>
struct ConvertKernel : Conversion {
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
  [[nodiscard]] TILEWRIGHT_DEVICE Run run_of(const PerColumn& values, const Piece& piece) const {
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
    if constexpr (is_plain) {
      const auto run = [&](const View& view) {
        return view.plain_run_at(outer.whole, down ? first : outer.rest, down ? outer.rest : first, down);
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
      if (row < rows && piece.column < columns) {
        count = lesser(count, (down ? rows : columns) - first);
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
  const bool is_plain =
      height == c.rows && width == c.columns && c.from.is_plain() && c.to.is_plain() && c.addend.is_plain();
  constexpr Index span = ConvertKernel<true>::span;
  const bool is_ragged =
      is_plain && length % span != 0 && length > 4 * span && (down ? c.to.rows : c.to.columns).inner().stride == 1;
  const Index spans = ceil_div(length + (is_ragged ? span - 1 : 0), span);
  const Index blocks = ceil_div(c.matrices * lines * spans, ConvertKernel<true>::threads);
  if (is_plain)
    return launch(ConvertKernel<true>{c, down, length, is_ragged, Divisor(spans), Divisor(lines)}, blocks, stream);
  launch(ConvertKernel<false>{c, down, length, false, Divisor(spans), Divisor(lines)}, blocks, stream);
}

}  // namespace tilewright::detail::gpu
