// What the Swin kernels have in common.
#pragma once

#include <span>

#include "cuda/kernels/divisor.h"
#include "cuda/kernels/elements.h"
#include "problem/windows.h"

namespace tilewright::detail::gpu {

/// Finds where tokens lie.
class Locator {
 public:
  /// A window's item, and its first depth, row and column in the padded, rolled map.
  using Corner = std::array<Index, 4>;

  explicit Locator(const Windows& windows) : windows_(windows) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      counts_[axis] = Divisor(windows.axes[axis].count);
      sides_[axis] = Divisor(windows.axes[axis].window);
    }
  }

  /// Windows are numbered through the batch.
  [[nodiscard]] TILEWRIGHT_DEVICE Corner corner(Index window) const {
    const Quotient column = counts_[2].divide(window);
    const Quotient row = counts_[1].divide(column.whole);
    const Quotient depth = counts_[0].divide(row.whole);
    return {depth.whole, depth.rest * sides_[0].value(), row.rest * sides_[1].value(), column.rest * sides_[2].value()};
  }

  /// A run of one token.
  [[nodiscard]] TILEWRIGHT_DEVICE TokenRun locate(const Corner& corner, Index token) const {
    const Quotient across = sides_[2].divide(token);
    const Quotient down = sides_[1].divide(across.whole);
    return TokenRun::at(corner[0], windows_.axes[0].at(corner[1] + down.whole, windows_.roll_first),
                        windows_.axes[1].at(corner[2] + down.rest, windows_.roll_first),
                        windows_.axes[2].at(corner[3] + across.rest, windows_.roll_first));
  }

 private:
  Windows windows_;
  std::array<Divisor, 3> counts_;
  std::array<Divisor, 3> sides_;
};

/// The elements that a lane of the tensor-core kernels moves at once.
inline constexpr int chunk_size = 8;

/// Whether `line` is whole chunks of that type on aligned addresses, wherever the strides move it.
inline bool is_chunked(const Line& line, DType dtype, std::span<const Index> strides) {
  const auto whole = [](Index elements) { return elements % chunk_size == 0; };
  return line.dtype == dtype && line.stride == 1 && whole(line.length) && is_aligned(line.data, vector_bytes) &&
         std::ranges::all_of(strides, whole);
}

/// The stride of an axis, or 0 if it is never stepped along and so may be anything.
inline Index step_of(const TensorDesc& desc, int axis) { return desc.shape[axis] > 1 ? desc.strides[axis] : 0; }

inline Line line_of(const TensorDesc& desc) {
  return {nullptr, desc.dtype, step_of(desc, desc.rank() - 1), desc.shape.back()};
}

/// The channels of a map's first token.
inline Line line_of(const MapLayout& map) { return {nullptr, map.dtype, map.channel_stride, map.channels}; }

/// q, k or v.
struct Heads {
  explicit Heads(const TensorDesc& desc)
      : line(line_of(desc)), window(step_of(desc, 0)), head(step_of(desc, 1)), token(step_of(desc, 2)) {}

  [[nodiscard]] bool is_chunked(DType dtype) const { return gpu::is_chunked(line, dtype, {{window, head, token}}); }

  Line line;
  Index window;  ///< strides
  Index head;
  Index token;
};

}  // namespace tilewright::detail::gpu
