// What a WeightStore holds.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "tilewright/plan.h"

namespace tilewright::detail {

class Forms {
 public:
  using Form = std::shared_ptr<const PackedWeight>;

  struct Request {
    std::string key;  ///< the weight's identity and its packing key
    std::size_t bytes;
    double worth;  ///< the time that keeping it saves, per byte
  };

  Forms(std::size_t plain, std::size_t most) : plain_bytes(plain), limit(most) {}

  /// The form that it has, or the one from pack() if there is room for it, or null.
  Form get(const Request& request, const std::function<PackedWeight()>& pack);

  [[nodiscard]] std::size_t size_bytes() const;
  [[nodiscard]] std::size_t packings() const;
  void release();

  const std::size_t plain_bytes;
  const std::size_t limit;

 private:
  /// One with no form remembers a request.
  struct Entry {
    Form form;
    double worth = 0;
    std::uint64_t last_request = 0;
  };

  bool make_room(const Request& request, std::uint64_t previous_request);
  void drop(Entry& entry);

  std::unordered_map<std::string, Entry> entries_;
  std::uint64_t clock_ = 0;
  std::size_t size_ = 0;
  std::size_t packings_ = 0;
};

}  // namespace tilewright::detail
