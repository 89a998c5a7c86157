#pragma once

#include "reference/array.h"
#include "tilewright/zoom.h"

namespace tilewright::reference {

/// Resamples one axis to `size`, with the edge values continued without end.
Array zoom(const Array& x, int axis, std::int64_t size, Interpolation method, bool align_corners);

}  // namespace tilewright::reference
