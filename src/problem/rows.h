#pragma once

#include <optional>

#include "tilewright/activation.h"
#include "tilewright/tensor.h"

namespace tilewright::detail {

/// A function of each row, which is the elements along one axis.
struct RowsProblem {
  enum Operand { input_operand, output_operand, gamma_operand, beta_operand };
  enum class Function : std::uint8_t { layer_norm, rms_norm, softmax };

  TensorDesc input;
  TensorDesc output;
  int axis;  ///< not negative
  Function function;
  std::optional<TensorDesc> gamma{};
  std::optional<TensorDesc> beta{};
  double eps = 0;
  Activation activation{};
  bool eps_is_least = false;
};

}  // namespace tilewright::detail
