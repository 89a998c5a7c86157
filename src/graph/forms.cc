#include "graph/forms.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/platform/fork.h"
#include "tilewright/weight_store.h"

namespace tilewright {
namespace detail {
namespace {

/// Past this many entries, old ones are forgotten. Weights that keep changing would otherwise fill memory with them.
constexpr std::size_t most_entries = 1 << 15;

/// A form displaces another only for a clear gain, so that none is packed just to be dropped.
constexpr double clear_gain = 1.25;

}  // namespace

Forms::Form Forms::get(const Request& request, const std::function<PackedWeight()>& pack) {
  std::unique_lock lock(bookkeeping_mutex());
  if (entries_.size() > most_entries) {
    std::erase_if(entries_, [&](auto& item) {
      if (item.second.last_request + most_entries / 2 >= clock_ || item.second.form.use_count() > 1) return false;
      size_ -= item.second.form ? item.second.form->size_bytes() : 0;
      return true;
    });
  }
  Entry& asked = entries_[request.key];
  const std::uint64_t previous_request = std::exchange(asked.last_request, ++clock_);
  if (asked.form || !make_room(request, previous_request)) return asked.form;
  lock.unlock();
  const Form form = std::make_shared<const PackedWeight>(pack());
  lock.lock();
  ++packings_;
  // Another thread may have made the same form meanwhile, or taken the room.
  Entry& entry = entries_[request.key];
  if (!entry.form && make_room(request, previous_request)) {
    entry = {form, request.worth, clock_};
    size_ += form->size_bytes();
  }
  return entry.form;
}

// Dropping the least recently used form would drop each one just before its turn, when a model needs more than the
// limit. So a form is stale only if it has missed a whole round of the one that is asked for.
bool Forms::make_room(const Request& request, std::uint64_t previous_request) {
  if (request.bytes <= limit - size_) return true;
  const auto is_stale = [&](const Entry& entry) { return entry.last_request < previous_request; };
  std::vector<Entry*> spare;
  std::size_t room = limit - size_;
  for (auto& [key, entry] : entries_) {
    if (entry.form.use_count() != 1 || !(is_stale(entry) || entry.worth * clear_gain < request.worth)) continue;
    spare.push_back(&entry);
    room += entry.form->size_bytes();
  }
  if (room < request.bytes) return false;
  std::ranges::sort(spare, {}, [&](const Entry* entry) {
    return std::pair(is_stale(*entry) ? 0 : entry->worth, entry->last_request);
  });
  for (auto next = spare.begin(); request.bytes > limit - size_; ++next) drop(**next);
  return true;
}

void Forms::drop(Entry& entry) {
  size_ -= entry.form->size_bytes();
  entry.form.reset();
}

std::size_t Forms::size_bytes() const {
  const std::lock_guard lock(bookkeeping_mutex());
  return size_;
}

std::size_t Forms::packings() const {
  const std::lock_guard lock(bookkeeping_mutex());
  return packings_;
}

void Forms::release() {
  const std::lock_guard lock(bookkeeping_mutex());
  for (auto& [key, entry] : entries_) {
    if (entry.form.use_count() == 1) drop(entry);
  }
}

}  // namespace detail

WeightStore::WeightStore(std::size_t plain_bytes, std::optional<std::size_t> limit)
    : forms_(std::make_shared<detail::Forms>(plain_bytes, limit.value_or(plain_bytes + default_allowance))) {}

std::size_t WeightStore::plain_bytes() const { return forms_->plain_bytes; }
std::size_t WeightStore::limit() const { return forms_->limit; }
std::size_t WeightStore::size_bytes() const { return forms_->size_bytes(); }
std::size_t WeightStore::packings() const { return forms_->packings(); }
void WeightStore::release() const { forms_->release(); }

}  // namespace tilewright
