// The handles that C callers hold are serial numbers, not addresses. None is ever reused, so a handle that is stale, or
// of the wrong kind, is always recognised.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "compat/acl/status.h"

namespace tilewright::acl {

/// The process's one T. It is never destroyed, because streams and callers' destructors may run during exit.
template <typename T>
T& immortal() {
  static T* const instance = new T;
  return *instance;
}

inline void* next_handle() {
  static std::atomic<std::uintptr_t> serial = 0;
  return reinterpret_cast<void*>(++serial * alignof(std::max_align_t));  // NOLINT(performance-no-int-to-ptr)
}

/// The live objects of one type. `name` is the parameter that the handle came in, for the message.
template <typename T>
class Handles {
 public:
  void* add(std::shared_ptr<T> object) {
    void* handle = next_handle();
    const std::lock_guard lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<T> get(const void* handle, const char* name) {
    const std::lock_guard lock(mutex_);
    return find(handle, name)->second;
  }

  std::shared_ptr<T> remove(const void* handle, const char* name) {
    const std::lock_guard lock(mutex_);
    return std::move(objects_.extract(find(handle, name)).mapped());
  }

  std::vector<std::shared_ptr<T>> all() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<T>> result;
    result.reserve(objects_.size());
    for (const auto& entry : objects_) result.push_back(entry.second);
    return result;
  }

  /// Unlike all(), it allocates nothing, and keeps other threads from the handles meanwhile.
  template <typename Visit>
  void for_each(const Visit& visit) {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : objects_) visit(*entry.second);
  }

 private:
  auto find(const void* handle, const char* name) {
    if (handle == nullptr) fail(null_argument, name, " is null");
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fail(bad_handle, name, " ", T::not_live);
    return found;
  }

  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<T>> objects_;
};

/// The base of what Handles holds. It words the failure to find one.
struct Handled {
  static constexpr const char* not_live = "has been destroyed, or was never created";
};

template <typename T>
Handles<T>& handles() {
  return immortal<Handles<T>>();
}

}  // namespace tilewright::acl
