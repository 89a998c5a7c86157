#pragma once

#include <cstdint>
#include <string_view>

namespace tilewright {

enum class BinaryOp : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  prelu,  ///< a, or a * b where a is negative
};

/// Empty for a value that is no operation.
constexpr std::string_view name_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::add:
      return "add";
    case BinaryOp::subtract:
      return "subtract";
    case BinaryOp::multiply:
      return "multiply";
    case BinaryOp::divide:
      return "divide";
    case BinaryOp::prelu:
      return "prelu";
  }
  return "";
}

}  // namespace tilewright
