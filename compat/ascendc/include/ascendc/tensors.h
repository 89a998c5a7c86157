// Views of memory that a kernel does not own. Where a view's size is known, whatever would overrun it throws.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "tilewright/error.h"

namespace tilewright::ascendc::detail {

template <typename T>
class View {
 public:
  [[nodiscard]] T* GetPhyAddr() const { return data_; }
  [[nodiscard]] T GetValue(std::uint64_t index) const { return *tail(index, 1, "GetValue").data_; }
  void SetValue(std::uint64_t index, T value) const { *tail(index, 1, "SetValue").data_ = value; }

  /// The address of the view's first element, once it is known to hold `count` of them.
  friend T* elements(const View& view, std::int64_t count, const char* caller) {
    return view.tail(0, static_cast<std::uint64_t>(count), caller).data_;
  }

 protected:
  static constexpr std::uint64_t unknown_size = std::numeric_limits<std::uint64_t>::max();

  View() = default;
  View(T* data, std::uint64_t size) : data_(data), size_(size) {}

  /// The view from `offset` on, which must hold `count` elements.
  [[nodiscard]] View tail(std::uint64_t offset, std::uint64_t count, const char* caller) const {
    if (data_ == nullptr && (offset > 0 || count > 0)) throw Error(std::string(caller) + ": the tensor has no buffer");
    if (offset > size_ || count > size_ - offset) {
      throw Error(std::string(caller) + ": it needs " + std::to_string(offset + count) +
                  " elements, and the tensor has " + std::to_string(size_));
    }
    return {data_ + offset, size_ - offset};
  }

  T* data_ = nullptr;
  std::uint64_t size_ = 0;
};

}  // namespace tilewright::ascendc::detail

namespace AscendC {

template <typename T>
class GlobalTensor : public tilewright::ascendc::detail::View<T> {
  using View = tilewright::ascendc::detail::View<T>;

 public:
  GlobalTensor() = default;

  /// `size` counts elements.
  void SetGlobalBuffer(T* buffer, std::uint64_t size = View::unknown_size) {
    this->data_ = buffer;
    this->size_ = size;
  }

  /// The view that starts `offset` elements on.
  GlobalTensor operator[](std::uint64_t offset) const { return GlobalTensor(this->tail(offset, 0, "GlobalTensor[]")); }

 private:
  explicit GlobalTensor(const View& view) : View(view) {}
};

/// A CPU has no separate local memory, so this views any `size` elements.
template <typename T>
class LocalTensor : public tilewright::ascendc::detail::View<T> {
  using View = tilewright::ascendc::detail::View<T>;

 public:
  LocalTensor() = default;
  LocalTensor(T* buffer, std::uint64_t size) : View(buffer, size) {}

  [[nodiscard]] std::uint64_t GetSize() const { return this->size_; }

  /// The view that starts `offset` elements on.
  LocalTensor operator[](std::uint64_t offset) const { return LocalTensor(this->tail(offset, 0, "LocalTensor[]")); }

 private:
  explicit LocalTensor(const View& view) : View(view) {}
};

}  // namespace AscendC
