#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "tilewright/dtype.h"

namespace tilewright {

inline constexpr int max_rank = 12;

/// A shape or a list of strides. It never allocates; growing it past max_rank throws.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values);

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  [[nodiscard]] std::int64_t back() const { return (*this)[size_ - 1]; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  void push_back(std::int64_t value);

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// Where a tensor's data lie. tilewright/cuda.h says what runs on a GPU.
enum class Device : std::uint8_t {
  cpu,
  cuda,  ///< the calling thread's current CUDA device
};

/// The type, geometry and device of a tensor, without its data. Strides count elements and may be zero or negative.
struct TensorDesc {
  TensorDesc() = default;
  /// Dense and row-major. Throws if an extent is negative or the size overflows.
  TensorDesc(DType element_type, const Dims& extents);
  TensorDesc(DType element_type, const Dims& extents, const Dims& steps)
      : dtype(element_type), shape(extents), strides(steps) {}

  [[nodiscard]] int rank() const { return shape.size(); }
  /// The product of the extents. Throws if one is negative or the product overflows.
  [[nodiscard]] std::int64_t element_count() const;
  /// The view whose axis i is this one's axis order[i], as in numpy.transpose.
  [[nodiscard]] TensorDesc permuted(const Dims& order) const;
  /// The dense tensor of this shape whose axis 1 is innermost, and whose other axes are in their order.
  [[nodiscard]] TensorDesc channels_last() const;
  /// Whether its elements fill one stretch of memory, from the first on, with its axes in any order.
  [[nodiscard]] bool is_dense() const;
  /// The same view of memory on that device.
  [[nodiscard]] TensorDesc on(Device place) const;

  friend bool operator==(const TensorDesc&, const TensorDesc&) = default;

  DType dtype = DType::f32;
  Device device = Device::cpu;
  Dims shape;
  Dims strides;
};

/// A view of memory that an operator reads. `data` is the address of element (0, 0, ...), aligned for its type.
/// A default-constructed view stands for an optional argument that is left out.
class ConstTensor {
 public:
  ConstTensor() = default;
  ConstTensor(const void* data, const TensorDesc& desc) : data_(data), desc_(desc) {}

  [[nodiscard]] const void* data() const { return data_; }
  [[nodiscard]] const TensorDesc& desc() const { return desc_; }

 private:
  const void* data_ = nullptr;
  TensorDesc desc_;
};

/// A view of memory that an operator may write.
class Tensor : public ConstTensor {
 public:
  Tensor() = default;
  Tensor(void* data, const TensorDesc& desc) : ConstTensor(data, desc) {}

  [[nodiscard]] void* data() const { return const_cast<void*>(ConstTensor::data()); }
};

/// The indices from `begin` up to, but not including, `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] constexpr std::int64_t size() const { return end - begin; }
};

std::string to_string(const Dims& dims);
std::string to_string(const TensorDesc& desc);

}  // namespace tilewright
