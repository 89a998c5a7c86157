#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace tilewright::python {

/// A map that forgets its least recently used entry when full. The GIL guards it, so no lock is left held by a fork.
template <typename Value>
class LruCache {
 public:
  using Entries = std::list<std::pair<std::string, Value>>;

  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  /// The value for `key`, from make() if there is none. `make` may release the GIL; the first value stored then wins.
  template <typename Make>
  Value get(std::string_view key, const Make& make) {
    if (const Value* known = find(key)) return *known;
    Value value = make();
    if (const Value* known = find(key)) return *known;
    entries_.emplace_front(key, value);
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

  [[nodiscard]] const Entries& entries() const { return entries_; }

 private:
  const Value* find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  std::size_t capacity_;
  Entries entries_;  ///< most recently used first
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace tilewright::python
