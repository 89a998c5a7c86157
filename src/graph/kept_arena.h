#pragma once

#include "core/scratch.h"

namespace tilewright::detail {

/// Borrows one of the arenas that the library keeps, so that repeated runs touch no fresh pages.
class KeptArena {
 public:
  explicit KeptArena(std::size_t size);
  KeptArena(const KeptArena&) = delete;
  KeptArena& operator=(const KeptArena&) = delete;
  ~KeptArena();

  [[nodiscard]] Workspace get() const;

  struct Block;

 private:
  std::unique_ptr<Block> block_;
};

}  // namespace tilewright::detail
