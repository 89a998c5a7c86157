// Copying a strided box of any rank, in tiles that suit the copy kernel and the cache.
#pragma once

#include <vector>

#include "core/boxes.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

class BoxCopy {
 public:
  /// The box is not empty. `stream` may be null; it is used if each tile is one stretch of the destination. With
  /// more stretches, the part lines at their ends would cost more than it saves.
  BoxCopy(Box box, Index element_size, StreamKernel stream);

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

  /// Cuts tiles that can be staged and then streamed, if there are such.
  bool cut_for_streaming(bool transposes);
  void cut_for_caches(bool transposes, std::vector<CopyAxis>& others);
  void stream_tile(CopyKernel kernel, CopyArgs tile, bool is_last) const;

  StreamKernel stream_;
  Index from_;
  Index to_;
  Index element_size_;
  CopyAxis rows_{};
  CopyAxis columns_{};
  CopyAxis layers_{1, 0, 0};
  Index tile_layers_ = 1;
  Index tile_rows_ = 1;
  Index tile_columns_ = 1;
  std::vector<Loop> loops_;  // innermost first
  Index tiles_ = 1;
  Index bytes_;
};

}  // namespace tilewright::detail
