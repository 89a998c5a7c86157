// Batches of volumes, in any format.
#pragma once

#include <array>

#include "core/layout.h"

namespace tilewright::detail {

enum SlidingAxis : std::size_t { batch_axis, depth_axis, height_axis, width_axis, sliding_axes };

template <class T>
using PerAxis = std::array<T, sliding_axes>;

using ConvBox = PerAxis<Range>;

/// Where the elements of a batch of volumes lie.
struct VolumeLayout {
  [[nodiscard]] Index offset(const ConvBox& box) const {
    return box[0].begin * strides[0] + box[1].begin * strides[1] + box[2].begin * strides[2] +
           box[3].begin * strides[3];
  }
  /// A box's positions in row-major order, counted from its offset.
  [[nodiscard]] Axis positions(const ConvBox& box) const {
    Axis axis;
    for (std::size_t along = sliding_axes; along-- > 0;) axis.nest_in({box[along].size(), strides[along]});
    return axis;
  }

  [[nodiscard]] bool has_dense_channels() const {
    return channels.is_plain() && (channels.inner().stride == 1 || channels.extent() == 1);
  }
  /// Whether kernels can take its positions as they lie.
  [[nodiscard]] bool has_float_rows() const { return dtype == DType::f32 && has_dense_channels(); }

  DType dtype = DType::f32;
  PerAxis<Index> strides{};
  Axis channels{};  ///< with any padding channels
  Index first = 0;  ///< the offset of the first element from the data pointer
};

}  // namespace tilewright::detail
