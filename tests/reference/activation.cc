#include "reference/activation.h"

#include <cmath>

namespace tilewright::reference {

double activate(double x, const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::none:
      break;
    case Activation::Kind::relu:
      return x < 0 ? 0 : x;
    case Activation::Kind::leaky_relu:
      return x < 0 ? x * activation.slope : x;
    case Activation::Kind::silu:
      return x / (1 + std::exp(-x));
    case Activation::Kind::gelu:
      return x / 2 * std::erfc(-x / std::sqrt(2.0));  // 1 + erf(x) would cancel in the left tail
    case Activation::Kind::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::Kind::elu:
      return x < 0 ? activation.slope * std::expm1(x) : x;
    case Activation::Kind::relu6:
      return x < 0 ? 0 : (x > 6 ? 6 : x);
    case Activation::Kind::hardsigmoid:
      return x <= -3 ? 0 : (x >= 3 ? 1 : x / 6 + 0.5);
    case Activation::Kind::hardswish:
      return x * activate(x, Activation::Kind::hardsigmoid);
  }
  return x;
}

Array activate(Array array, const Activation& activation) {
  for (double& value : array.values) value = activate(value, activation);
  return array;
}

}  // namespace tilewright::reference
