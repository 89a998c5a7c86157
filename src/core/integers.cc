#include "core/integers.h"

#include "core/check.h"

namespace tilewright::detail {

Index checked_add(Index a, Index b) {
  Index sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size overflows 64 bits: ", a, " + ", b);
  return sum;
}

Index checked_mul(Index a, Index b) {
  Index product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "a size overflows 64 bits: ", a, " * ", b);
  return product;
}

}  // namespace tilewright::detail
