#pragma once

namespace tilewright::detail::gpu {

/// A library's descriptor, which its create function fills in through `&handle`.
template <class Handle, auto destroy>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != nullptr) destroy(handle);
  }

  Handle handle = nullptr;
};

}  // namespace tilewright::detail::gpu
