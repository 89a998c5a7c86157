#pragma once

#include <string_view>

#include "core/layout.h"
#include "tilewright/format.h"

namespace tilewright::detail {

/// A stored tensor seen through its format.
///
/// Grouped weights are stored in sets of `groups_per_set` groups, which lie along the diagonal of the set's first two
/// axes. `axes` then describes one set. Every other tensor is a single set.
struct FormatLayout {
  /// Where a group starts: the offset of its set, and its first index on each of the first two axes.
  struct Origin {
    Index offset;
    Index outputs;
    Index inputs;
  };

  [[nodiscard]] Origin origin(Index group) const {
    const Quotient set = divide(group, groups_per_set);
    return {set.whole * set_stride, set.rest * group_outputs, set.rest * group_inputs};
  }

  Layout axes;  ///< in logical order; extents include the padding
  Index groups_per_set = 1;
  Index set_stride = 0;
  Index group_outputs = 0;
  Index group_inputs = 0;  ///< 0 where groups follow each other along the first axis alone
};

/// Throws, naming the tensor, unless `stored` has the shape that `format` gives `logical`.
FormatLayout layout_of(std::string_view name, const TensorDesc& stored, Format format, const Dims& logical,
                       Index groups = 1);

inline bool is_fractal_z(Format format) { return format == Format::FRACTAL_Z || format == Format::FRACTAL_Z_3D; }

}  // namespace tilewright::detail
