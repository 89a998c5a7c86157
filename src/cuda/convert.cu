#include "cuda/convert.h"

#include <cstdlib>

#include "cuda/kernels/elements.h"

namespace tilewright::detail::gpu {
namespace {

TILEWRIGHT_DEVICE float activated(float x, const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::none:
      break;
    case Activation::Kind::relu:
      return x < 0 ? 0 : x;
    case Activation::Kind::leaky_relu:
      return x < 0 ? x * activation.slope : x;
    case Activation::Kind::silu:
      return x / (1 + expf(-x));
    case Activation::Kind::gelu:
      return x / 2 * erfcf(x * -0.70710678F);
    case Activation::Kind::sigmoid:
      return 1 / (1 + expf(-x));
    case Activation::Kind::elu:
      return x < 0 ? activation.slope * expm1f(x) : x;
    case Activation::Kind::relu6:
      return x < 0 ? 0 : (x > 6 ? 6 : x);
    case Activation::Kind::hardsigmoid:
      return x <= -3 ? 0 : (x >= 3 ? 1 : (x + 3) / 6);
    case Activation::Kind::hardswish:
      return x * (x <= -3 ? 0 : (x >= 3 ? 1 : (x + 3) / 6));
  }
  return x;
}

/// A thread takes one element.
struct ConvertKernel : Conversion {
  static constexpr int threads = 256;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Index height = rows + padding_rows;
    const Index width = columns + padding_columns;
    const Quotient inner = divide(block * threads + thread, rows_first ? height : width);
    const Quotient outer = divide(inner.whole, rows_first ? width : height);
    const Index matrix = outer.whole;
    const Index row = rows_first ? inner.rest : outer.rest;
    const Index column = rows_first ? outer.rest : inner.rest;
    if (matrix >= matrices) return;
    const Index target = to.offset(matrix, row, column);
    if (row >= rows || column >= columns) return store_float(to.data, to.dtype, target, 0);

    const Index source = from.data != nullptr ? from.offset(matrix, row, column) : 0;
    if (from.dtype == DType::i8) return store(to.data + target, from.data[source]);
    float value = 0;
    if (from.dtype == DType::i32) {
      int sum = from.data != nullptr ? load<int>(from.data + 4 * source) : 0;
      if (bias.data != nullptr) sum = add_integers(sum, load<int>(bias.data + 4 * bias.offset(matrix, column)));
      if (to.dtype == DType::i32) return store(to.data + 4 * target, sum);
      value = static_cast<float>(sum);
    } else {
      if (from.data != nullptr) value = load_float(from.data, from.dtype, source);
      if (bias.data != nullptr) value += load_float(bias.data, bias.dtype, bias.offset(matrix, column));
    }
    if (scale.data != nullptr) value *= load_scale(scale.data, scale.dtype, scale.offset(matrix, column));
    if (addend.data != nullptr) value += load_float(addend.data, addend.dtype, addend.offset(matrix, row, column));
    store_float(to.data, to.dtype, target, activated(value, activation));
  }

  bool rows_first;  ///< neighbouring threads take neighbouring rows
};

}  // namespace

void convert(const Conversion& c, Stream stream) {
  const Index count = c.matrices * (c.rows + c.padding_rows) * (c.columns + c.padding_columns);
  const bool rows_first = std::abs(c.to.rows.inner().stride) < std::abs(c.to.columns.inner().stride);
  launch(ConvertKernel{c, rows_first}, ceil_div(count, ConvertKernel::threads), stream);
}

}  // namespace tilewright::detail::gpu
