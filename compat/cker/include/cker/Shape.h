#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <vector>

#include "tilewright/error.h"

namespace nnfw::cker {

/// The extents of a dense tensor. Up to kMaxSmallSize of them need no allocation.
class Shape {
 public:
  static constexpr int kMaxSmallSize = 6;

  Shape() = default;
  explicit Shape(int rank) { Resize(rank); }
  Shape(int rank, std::int32_t fill) : Shape(rank) { std::fill_n(DimsData(), rank, fill); }
  Shape(int rank, const std::int32_t* dims) { ReplaceWith(rank, dims); }
  Shape(std::initializer_list<int> dims) { BuildFrom(dims); }
  Shape(const Shape&) = default;
  Shape& operator=(const Shape&) = delete;

  /// `shape` with 1s put in front, up to `rank`.
  static Shape ExtendedShape(int rank, const Shape& shape) {
    if (rank < shape.rank_) fail("cannot extend rank " + std::to_string(shape.rank_) + " to " + std::to_string(rank));
    Shape extended(rank, 1);
    std::copy_n(shape.DimsData(), shape.rank_, extended.DimsData() + (rank - shape.rank_));
    return extended;
  }

  [[nodiscard]] std::int32_t DimensionsCount() const { return rank_; }
  [[nodiscard]] std::int32_t Dims(int axis) const { return DimsData()[checked(axis)]; }
  void SetDim(int axis, std::int32_t extent) { DimsData()[checked(axis)] = extent; }
  std::int32_t* DimsData() { return rank_ > kMaxSmallSize ? large_.data() : small_.data(); }
  [[nodiscard]] const std::int32_t* DimsData() const { return rank_ > kMaxSmallSize ? large_.data() : small_.data(); }

  /// The extents are unspecified until they are set.
  void Resize(int rank) {
    if (rank < 0) fail("the rank must not be negative, got " + std::to_string(rank));
    if (rank > kMaxSmallSize) large_.resize(static_cast<std::size_t>(rank));
    rank_ = rank;
  }

  void ReplaceWith(int rank, const std::int32_t* dims) {
    Resize(rank);
    for (int axis = 0; axis < rank; ++axis) SetDim(axis, dims[axis]);
  }

  void ReplaceWith(const Shape& other) { ReplaceWith(other.rank_, other.DimsData()); }

  template <typename Iterable>
  void BuildFrom(const Iterable& dims) {
    Resize(static_cast<int>(std::distance(std::begin(dims), std::end(dims))));
    int axis = 0;
    for (const auto extent : dims) SetDim(axis++, static_cast<std::int32_t>(extent));
  }

  void BuildFrom(std::initializer_list<int> dims) { BuildFrom<std::initializer_list<int>>(dims); }

  [[nodiscard]] int FlatSize() const {
    if (std::count(DimsData(), DimsData() + rank_, 0) > 0) return 0;
    int size = 1;
    for (int axis = 0; axis < rank_; ++axis) {
      if (__builtin_mul_overflow(size, Dims(axis), &size)) fail("the number of elements does not fit an int");
    }
    return size;
  }

  bool operator==(const Shape& other) const {
    return rank_ == other.rank_ && std::equal(DimsData(), DimsData() + rank_, other.DimsData());
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

 private:
  [[noreturn]] static void fail(const std::string& rule) { throw tilewright::Error("cker::Shape: " + rule); }

  [[nodiscard]] int checked(int axis) const {
    if (axis < 0 || axis >= rank_) fail("rank " + std::to_string(rank_) + " has no axis " + std::to_string(axis));
    return axis;
  }

  int rank_ = 0;
  std::array<std::int32_t, kMaxSmallSize> small_{};
  std::vector<std::int32_t> large_;
};

inline Shape GetShape(const std::vector<std::int32_t>& dims) {
  return Shape(static_cast<int>(dims.size()), dims.data());
}

}  // namespace nnfw::cker
