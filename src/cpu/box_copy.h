// Copying a strided box of any rank, in tiles that suit the copy kernel and the cache.
#pragma once

#include <vector>

#include "core/boxes.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

class BoxCopy {
 public:
  /// The box is not empty.
  BoxCopy(Box box, Index element_size);

  [[nodiscard]] Index bytes() const { return bytes_; }
  /// Copies share number `share` of `shares`. Shares follow each other along the box's outermost axes.
  void run(CopyKernel kernel, const std::byte* from, std::byte* to, Index share, Index shares) const;

 private:
  /// A loop over tiles, with the number of rows, columns and layers that one turn passes.
  struct Loop {
    CopyAxis axis;
    Index rows;
    Index columns;
    Index layers = 0;
  };

  Index from_;
  Index to_;
  Index element_size_;
  CopyAxis rows_{};
  CopyAxis columns_{};
  CopyAxis layers_{1, 0, 0};
  Index tile_layers_ = 1;
  Index tile_rows_;
  Index tile_columns_;
  std::vector<Loop> loops_;  // innermost first
  Index tiles_ = 1;
  Index bytes_;
};

}  // namespace tilewright::detail
