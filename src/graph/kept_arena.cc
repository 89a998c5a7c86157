#include "graph/kept_arena.h"

#include <utility>

#include "core/platform/fork.h"
#include "core/platform/memory.h"
#include "tilewright/network.h"

namespace tilewright {
namespace detail {

struct KeptArena::Block {
  AlignedBytes bytes;
  std::size_t size = 0;
  Block* next = nullptr;
};

namespace {

/// A stack, of plain pointers so that a run may still come while the program exits.
KeptArena::Block* idle = nullptr;

std::unique_ptr<KeptArena::Block> take_idle() {
  const std::lock_guard lock(bookkeeping_mutex());
  return std::unique_ptr<KeptArena::Block>(idle != nullptr ? std::exchange(idle, idle->next) : nullptr);
}

}  // namespace

KeptArena::KeptArena(std::size_t size) : block_(take_idle()) {
  if (block_ != nullptr && block_->size >= size) return;
  block_ = std::make_unique<Block>();
  block_->bytes = allocate(size);
  block_->size = size;
}

KeptArena::~KeptArena() {
  const std::lock_guard lock(bookkeeping_mutex());
  block_->next = idle;
  idle = block_.release();
}

Workspace KeptArena::get() const { return {block_->bytes.get(), block_->size}; }

}  // namespace detail

void release_arenas() {
  while (detail::take_idle() != nullptr) {
  }
}

void prefer_large_pages(const Tensor& tensor) {
  const TensorDesc& desc = tensor.desc();
  detail::advise_large_pages(tensor.data(), static_cast<std::size_t>(desc.element_count() * size_of(desc.dtype)));
}

std::size_t arena_bytes() {
  const std::lock_guard lock(detail::bookkeeping_mutex());
  std::size_t bytes = 0;
  for (const auto* block = detail::idle; block != nullptr; block = block->next) bytes += block->size;
  return bytes;
}

}  // namespace tilewright
