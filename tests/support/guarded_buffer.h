#pragma once

#include <cstddef>
#include <span>

namespace tilewright::test {

/// The end of a buffer that touches its guard page.
enum class Guard { front, back };

/// Uninitialised memory between two inaccessible pages, so that a stray access faults. Pages cost nothing until they
/// are touched.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(std::size_t size, Guard guard = Guard::back);
  GuardedBuffer(GuardedBuffer&& other) noexcept;
  GuardedBuffer& operator=(GuardedBuffer&&) = delete;
  ~GuardedBuffer();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// All that is accessible: bytes() and the rest of the page at its unguarded end.
  [[nodiscard]] std::span<std::byte> pages() const { return pages_; }
  /// From now on a write faults.
  void make_read_only() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> pages_;
  std::span<std::byte> bytes_;
};

bool all_bytes_are(int value, std::span<const std::byte> bytes);

/// A workspace full of bytes that read as NaN in every float type. Against the back guard, its alignment is its size's.
GuardedBuffer dirty_workspace(std::size_t size, Guard guard = Guard::back);

}  // namespace tilewright::test
