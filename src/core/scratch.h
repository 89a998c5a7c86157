// Dividing a workspace among workers, and a worker's share among its buffers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "core/integers.h"
#include "tilewright/plan.h"

namespace tilewright::detail {

/// Lays buffers end to end, each on a cache line. Sizing and running use the same sequence, so they cannot disagree.
class ScratchMap {
 public:
  /// Returns the new buffer's offset.
  Index add(Index bytes) {
    const Index offset = size_;
    size_ += round_up(bytes, cache_line);
    return offset;
  }

  [[nodiscard]] Index size() const { return size_; }

 private:
  Index size_ = 0;
};

/// What a plan can use, in bytes, each a multiple of cache_line.
struct ScratchNeeds {
  Index least_per_worker = 0;
  Index most_per_worker = 0;
  Index shared = 0;  ///< optional: room to pack the whole weight once for all workers
  Index common = 0;  ///< required, for all workers

  [[nodiscard]] bool empty() const { return most_per_worker == 0 && common == 0; }
  [[nodiscard]] WorkspaceSize total(int workers) const;
  /// Throws if the workspace is smaller than the least.
  void check(Workspace workspace) const;
};

/// What serves either of two routines. Each checks a workspace only against its own needs.
inline ScratchNeeds larger(const ScratchNeeds& a, const ScratchNeeds& b) {
  return {std::max(a.least_per_worker, b.least_per_worker), std::max(a.most_per_worker, b.most_per_worker),
          std::max(a.shared, b.shared), std::max(a.common, b.common)};
}

/// A workspace divided for one run.
struct Scratch {
  /// Uses up to `wanted` workers. Throws if the workspace is smaller than the least.
  Scratch(Workspace workspace, const ScratchNeeds& needs, int wanted, bool wants_shared);

  [[nodiscard]] std::byte* of(int worker) const { return first + worker * pitch; }

  std::byte* shared = nullptr;  ///< null if unwanted, or if there is no room
  std::byte* common = nullptr;
  std::byte* first = nullptr;
  Index pitch = 0;
  Index share = 0;
  int workers = 1;
};

struct FreeAligned {
  void operator()(std::byte* bytes) const;
};
using AlignedBytes = std::unique_ptr<std::byte[], FreeAligned>;

/// Uninitialised bytes that start on a cache line.
AlignedBytes allocate(std::size_t size);

/// Borrows the calling thread's spare buffer for one call, so that repeated calls touch no fresh pages.
class BorrowedWorkspace {
 public:
  explicit BorrowedWorkspace(std::size_t size);
  BorrowedWorkspace(const BorrowedWorkspace&) = delete;
  BorrowedWorkspace& operator=(const BorrowedWorkspace&) = delete;
  ~BorrowedWorkspace();

  [[nodiscard]] Workspace get() const { return {bytes_.get(), size_}; }

 private:
  AlignedBytes bytes_;
  std::size_t size_ = 0;
};

}  // namespace tilewright::detail
