// Parameters of the operators that take one, two or three spatial axes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "tilewright/tensor.h"

namespace tilewright {

/// One value for each spatial axis, outermost first. A single value stands for all of them.
struct Sizes : Dims {
  Sizes(std::int64_t all) : Dims{all} {}
  Sizes(std::initializer_list<std::int64_t> values) : Dims(values) {}
  Sizes(const Dims& values) : Dims(values) {}
};

/// What lies beyond the ends of an axis that holds a b c.
enum class PadMode : std::uint8_t {
  constant,
  reflect,    ///< c b | a b c | b a; at most one less than the extent
  replicate,  ///< a a | a b c | c c
  circular,   ///< b c | a b c | a b; at most the extent
};

constexpr std::string_view name_of(PadMode mode) {
  switch (mode) {
    case PadMode::constant:
      return "constant";
    case PadMode::reflect:
      return "reflect";
    case PadMode::replicate:
      return "replicate";
    case PadMode::circular:
      return "circular";
  }
  return "";
}

}  // namespace tilewright
