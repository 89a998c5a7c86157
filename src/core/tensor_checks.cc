#include "core/tensor_checks.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/check.h"

namespace tilewright::detail {
namespace {

bool is_empty(const TensorDesc& desc) { return std::ranges::count(desc.shape, 0) > 0; }

/// The byte span of the axes whose stride is no multiple of `period` bytes.
Range span_within(const TensorDesc& desc, Index period) {
  const Index size = size_of(desc.dtype);
  Range span{0, size};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1 || desc.strides[axis] * size % period == 0) continue;
    const Index reach = (desc.shape[axis] - 1) * desc.strides[axis] * size;
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

}  // namespace

void check_desc(std::string_view name, const TensorDesc& desc) {
  require_type(desc.dtype <= DType::u64, name, " has an unknown element type");
  require(desc.device <= Device::cuda, name, " is on an unknown device");
  require(desc.strides.size() == desc.rank(), name, " needs one stride per axis, got ", desc);
  double count = 1;
  double span = 0;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    require(desc.shape[axis] >= 0, name, " must not have a negative extent, got ", desc.shape);
    const auto extent = static_cast<double>(std::max<Index>(desc.shape[axis], 1));
    count *= extent;
    span += (extent - 1) * std::abs(static_cast<double>(desc.strides[axis]));
  }
  require(std::max(count, span) <= static_cast<double>(max_elements), name,
          " is too large: a tensor may hold or span at most 2^48 elements, got ", desc);
}

void check_shape(std::string_view name, const TensorDesc& desc, const Dims& expected) {
  check_desc(name, desc);
  require(desc.shape == expected, name, " must have shape ", expected, ", got ", desc.shape);
}

void check_float(std::string_view name, const TensorDesc& desc) {
  require_type(is_float(desc.dtype), name, " must be float32, float16 or bfloat16, got ", desc.dtype);
}

void check_address(std::string_view name, const ConstTensor& tensor) {
  require(tensor.data() != nullptr, name, " is missing: its data is null");
  const int size = size_of(tensor.desc().dtype);
  require((reinterpret_cast<std::intptr_t>(tensor.data()) & (size - 1)) == 0, name, " must be aligned to ", size,
          " bytes, got address ", tensor.data());
}

void check_permutation(std::string_view name, const Dims& order, int rank) {
  bool valid = order.size() == rank;
  for (int axis = 0; valid && axis < rank; ++axis) valid = std::ranges::count(order, axis) == 1;
  require(valid, name, " should be a permutation of 0 to ", rank - 1, ", got ", order);
}

void check_writable(std::string_view name, const TensorDesc& desc) {
  if (is_empty(desc)) return;
  // Each axis must step over all that the finer axes cover.
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1) continue;
    const Index stride = std::abs(desc.strides[axis]);
    Index covered = 0;
    for (int other = 0; other < desc.rank(); ++other) {
      if (other == axis || desc.shape[other] == 1 || std::abs(desc.strides[other]) > stride) continue;
      covered += (desc.shape[other] - 1) * std::abs(desc.strides[other]);
    }
    require(stride > covered, name, " must not overlap itself, got ", desc);
  }
}

TensorDesc broadcast(std::string_view name, const TensorDesc& desc, const Dims& shape) {
  Dims strides;
  bool fits = desc.rank() <= shape.size();
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - shape.size() + desc.rank();
    const bool repeats = own < 0 || desc.shape[own] == 1;
    fits = fits && (repeats || desc.shape[own] == shape[axis]);
    strides.push_back(repeats ? 0 : desc.strides[own]);
  }
  require(fits, name, " must broadcast to ", shape, ", got shape ", desc.shape);
  return {desc.dtype, shape, strides};
}

bool same_view(const TensorDesc& a, const TensorDesc& b) {
  if (a.dtype != b.dtype || a.device != b.device || a.rank() != b.rank() || a.strides.size() != b.strides.size())
    return false;
  bool same_strides = true;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    same_strides &= a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
  }
  return same_strides || is_empty(a);
}

Dims innermost_first(const TensorDesc& desc) {
  Dims axes;
  for (int axis = desc.rank(); axis-- > 0;) {
    if (desc.shape[axis] == 1) continue;
    const auto is_coarser = [&](Index other) {
      return std::abs(desc.strides[static_cast<int>(other)]) > std::abs(desc.strides[axis]);
    };
    axes.push_back(axis);
    for (int at = axes.size() - 1; at > 0 && is_coarser(axes[at - 1]); --at) std::swap(axes[at], axes[at - 1]);
  }
  return axes;
}

Range byte_span(const TensorDesc& desc) {
  if (is_empty(desc)) return {};
  return span_within(desc, std::numeric_limits<Index>::max());
}

bool interleaved(const TensorDesc& a, const TensorDesc& b, Index distance) {
  // Modulo one of the strides, the two may fall in separate intervals.
  for (const TensorDesc* desc : {&a, &b}) {
    for (int axis = 0; axis < desc->rank(); ++axis) {
      if (desc->shape[axis] == 1 || desc->strides[axis] == 0) continue;
      const Index period = std::abs(desc->strides[axis]) * size_of(desc->dtype);
      const Range first = span_within(a, period);
      const Range second = span_within(b, period);
      const Index gap = ((distance + second.begin - first.begin) % period + period) % period;
      if (gap >= first.size() && gap + second.size() <= period) return true;
    }
  }
  return false;
}

}  // namespace tilewright::detail
