#pragma once

#include <memory>
#include <vector>

#include "core/boxes.h"
#include "tilewright/threads.h"

namespace tilewright::detail::gpu {

/// Copies a strided box in one launch, at about the speed of a plain copy.
class BoxCopy {
 public:
  /// Elements have `size` bytes: 1, 2 or 4. The box is not empty.
  BoxCopy(Index size, const std::vector<CopyAxis>& box);

  /// A null `from` stands for zeros. The gaps between the source's elements may be read.
  void queue(const std::byte* from, std::byte* to, Stream stream) const;

 private:
  struct Forms;
  std::shared_ptr<const Forms> forms_;
};

}  // namespace tilewright::detail::gpu
