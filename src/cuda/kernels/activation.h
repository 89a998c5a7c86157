#pragma once

#include "cuda/kernels/elements.h"
#include "tilewright/activation.h"

namespace tilewright::detail::gpu {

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

}  // namespace tilewright::detail::gpu
