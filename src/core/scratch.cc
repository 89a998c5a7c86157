#include "core/scratch.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "core/check.h"
#include "core/platform/memory.h"

namespace tilewright::detail {
namespace {

/// A larger buffer is freed after its call.
constexpr std::size_t most_kept_bytes = std::size_t{256} << 20;

// Plain values, so that a call made while the thread's objects are being destroyed still finds them in order.
thread_local std::byte* spare_bytes = nullptr;
thread_local std::size_t spare_size = 0;
thread_local bool thread_ending = false;

struct FreeSpareAtExit {
  ~FreeSpareAtExit() {
    FreeAligned()(std::exchange(spare_bytes, nullptr));
    spare_size = 0;
    thread_ending = true;
  }
};

}  // namespace

WorkspaceSize ScratchNeeds::total(int workers) const {
  if (empty()) return {};
  // One more line lets a workspace start at any address.
  return {static_cast<std::size_t>(common + least_per_worker + cache_line),
          static_cast<std::size_t>(checked_add(shared, checked_mul(workers, most_per_worker) + common + cache_line))};
}

void ScratchNeeds::check(Workspace workspace) const {
  if (empty()) return;
  const auto least = static_cast<std::size_t>(common + least_per_worker + cache_line);
  require(workspace.size() >= least, "the workspace must have at least ", least, " bytes, got ", workspace.size());
  require(workspace.data() != nullptr, "the workspace must not be null");
}

Scratch::Scratch(Workspace workspace, const ScratchNeeds& needs, int wanted, bool wants_shared) : workers(wanted) {
  if (needs.empty()) return;
  needs.check(workspace);
  common = workspace.data() + (-reinterpret_cast<std::uintptr_t>(workspace.data()) & (cache_line - 1));
  first = common + needs.common;
  Index room = static_cast<Index>(workspace.size()) - cache_line - needs.common;
  if (wants_shared && needs.shared > 0 &&
      room - needs.shared >= wanted * std::max(needs.least_per_worker, needs.most_per_worker / 2)) {
    shared = first;
    first += needs.shared;
    room -= needs.shared;
  }
  share = needs.most_per_worker;
  if (room < wanted * share) {
    workers = static_cast<int>(std::min<Index>(wanted, room / std::max(needs.least_per_worker, cache_line)));
    workers = std::max(workers, 1);
    share = std::min(share, round_down(room / workers, cache_line));
  }
  pitch = share;
}

void FreeAligned::operator()(std::byte* bytes) const { free_aligned(bytes); }

AlignedBytes allocate(std::size_t size) {
  void* bytes = allocate_aligned(size);
  if (bytes == nullptr) throw std::bad_alloc();
  return AlignedBytes(static_cast<std::byte*>(bytes));
}

BorrowedWorkspace::BorrowedWorkspace(std::size_t size)
    : bytes_(std::exchange(spare_bytes, nullptr)), size_(std::exchange(spare_size, 0)) {
  if (size_ >= size) return;
  thread_local const FreeSpareAtExit free_at_exit;
  bytes_.reset();
  bytes_ = allocate(size);
  size_ = size;
}

BorrowedWorkspace::~BorrowedWorkspace() {
  if (size_ > most_kept_bytes || spare_bytes != nullptr || thread_ending) return;
  spare_bytes = bytes_.release();
  spare_size = size_;
}

}  // namespace tilewright::detail
