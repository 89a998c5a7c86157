#pragma once

#include <stdexcept>
#include <string>

namespace tilewright {

/// What every function throws for bad input. The message names the operator, the broken rule and the values received.
/// An operator that throws has written nothing.
class Error : public std::invalid_argument {
 public:
  enum class Kind {
    value,  ///< a shape, stride, parameter, pointer or size is wrong
    type,   ///< an element type is wrong
  };

  explicit Error(const std::string& message, Kind kind = Kind::value) : std::invalid_argument(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace tilewright
