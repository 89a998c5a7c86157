// Turns a fuzzer's bytes into arguments. Zero bytes give a valid call, so that a mutation breaks one thing at a time.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>

#include "tilewright/tensor.h"

namespace tilewright::test {

inline void expect(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  /// 0 once the bytes have run out.
  std::uint8_t byte() { return next_ < bytes_.size() ? bytes_[next_++] : 0; }
  bool flag() { return byte() % 2 == 1; }
  bool rarely() { return byte() >= 248; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[byte() % choices.size()];
  }
  /// One of `choices`, or rarely any value of a one-byte enum.
  template <class Enum>
  Enum option(std::initializer_list<Enum> choices) {
    return rarely() ? static_cast<Enum>(byte()) : pick(choices);
  }

  /// Mostly a little above `least`; otherwise near a power of two of either sign.
  std::int64_t number(std::int64_t least = 1) {
    const int kind = byte();
    if (kind < 200) return least + kind % 4;
    if (kind < 220) return byte();
    const std::uint64_t power = std::uint64_t{1} << byte() % 64;
    const std::uint64_t value = power + static_cast<std::uint64_t>(kind % 3) - 1;
    return static_cast<std::int64_t>(kind < 252 ? value : 0 - value);
  }
  std::int64_t or_any(std::int64_t right) { return rarely() ? number(0) : right; }
  double real(double right) {
    using Limits = std::numeric_limits<double>;
    return rarely() ? pick({0.0, -1.0, 1e300, 1e-300, Limits::infinity(), Limits::quiet_NaN()}) : right;
  }

  Dims numbers(int count, std::int64_t least = 1) {
    Dims values;
    while (values.size() < count) values.push_back(number(least));
    return values;
  }
  Dims permutation() {
    return rarely() ? numbers(byte() % 5, 0)
                    : pick<Dims>({{0, 1, 2}, {1, 0, 2}, {0, 2, 1}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}});
  }
  DType float_type() { return pick({DType::f32, DType::f16, DType::bf16}); }

  /// Mostly that type and shape, dense in either order; otherwise with any type, extent, rank or stride.
  TensorDesc tensor(DType dtype, Dims shape) {
    const int kind = byte();
    if (kind == 255) dtype = static_cast<DType>(byte() % 12);
    if (kind == 254) shape = numbers(byte() % (max_rank + 1));
    if (kind == 253 && !shape.empty()) shape[byte() % shape.size()] = number(0);
    Dims strides = shape;
    std::int64_t step = 1;
    for (int index = 0; index < shape.size(); ++index) {
      const int axis = kind % 8 == 1 ? index : shape.size() - 1 - index;
      strides[axis] = kind % 8 == 2 ? pick<std::int64_t>({step, step, 0, times(step, -1), number(0)}) : step;
      step = times(step, shape[axis]);
    }
    return {dtype, shape, strides};
  }
  std::optional<TensorDesc> optional_tensor(DType dtype, const Dims& shape) {
    return flag() ? std::optional(tensor(dtype, shape)) : std::nullopt;
  }

  /// The product, wrapped to 64 bits.
  static std::int64_t times(std::int64_t a, std::int64_t b) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  }

 private:
  std::span<const std::uint8_t> bytes_;
  std::size_t next_ = 0;
};

}  // namespace tilewright::test
