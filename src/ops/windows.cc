#include "ops/windows.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"

namespace tilewright::detail {
namespace {

constexpr Index most_window_tokens = 65536;

Dims per_axis(std::string_view name, const Dims& given, int rank) {
  require(given.size() == 1 || given.size() == rank, name, " must have 1 or ", rank, " values, got ", given);
  Dims values = given;
  while (values.size() < rank) values.push_back(given[0]);
  return values;
}

Dims size_of_map(const Windows& windows) {
  Dims size;
  for (const WindowAxis& axis : std::span(windows.axes).last(static_cast<std::size_t>(windows.rank)))
    size.push_back(axis.size);
  return size;
}

}  // namespace

Windows checked_windows(const MapSize& size, const MapSize& window, const MapSize& shift, bool roll_first) {
  Windows windows{{}, std::max({size.size(), window.size(), shift.size()}) > 2 ? 3 : 2, roll_first};
  const Dims sizes = per_axis("size", size, windows.rank);
  const Dims sides = per_axis("window", window, windows.rank);
  const Dims shifts = per_axis("shift", shift, windows.rank);
  Index room = max_elements;
  for (int index = 0; index < windows.rank; ++index) {
    require(sizes[index] >= 1, "size must be positive, got ", sizes);
    require(sides[index] >= 1, "window must be positive, got ", sides);
    const Index count = (sizes[index] - 1) / sides[index] + 1;
    room = room / count / sides[index];
    require(room >= 1, "a padded map must have at most ", max_elements, " tokens, got size ", sizes, " and window ",
            sides);
    const WindowAxis axis{sizes[index], sides[index], shifts[index], count};
    require(axis.shift >= 0 && axis.shift < axis.padded(), "shift must be from 0 to less than the size ", sizes,
            " padded to the window ", sides, ", got ", shifts);
    windows.axes[static_cast<std::size_t>(3 + index - windows.rank)] = axis;
  }
  return windows;
}

MapLayout checked_map(std::string_view name, const TensorDesc& desc, const Windows& windows) {
  check_desc(name, desc);
  const Dims& shape = desc.shape;
  const bool flat = shape.size() == 3;
  require(flat || shape.size() == windows.rank + 2, name, " must have shape (B, tokens, H) or (B, ",
          windows.rank == 3 ? "depth, " : "", "height, width, H), got ", shape);
  const Dims size = size_of_map(windows);
  require(flat ? shape[1] == windows.tokens_in_map() : std::equal(size.begin(), size.end(), shape.begin() + 1), name,
          " must hold a map of size ", size, ", got shape ", shape);
  check_float(name, desc);

  const auto stride = [&](int axis) {
    return shape[axis] > 1 && shape[0] > 0 && shape.back() > 0 ? desc.strides[axis] : 0;
  };
  const int columns = shape.size() - 2;
  MapLayout map{desc.dtype, shape[0], shape.back(), {stride(0), 0, 0, stride(columns)}, stride(columns + 1)};
  map.strides[2] = flat ? windows.axes[2].size * map.strides[3] : stride(columns - 1);
  if (windows.rank == 3) map.strides[1] = flat ? windows.axes[1].size * map.strides[2] : stride(1);
  return map;
}

MapLayout checked_output_map(const TensorDesc& desc, const Windows& windows, Index batch, Index channels) {
  const MapLayout map = checked_map("output", desc, windows);
  require(map.batch == batch && map.channels == channels, "output must hold ", batch, " maps of ", channels,
          " channels, got shape ", desc.shape);
  check_writable("output", desc);
  return map;
}

Index checked_head_size(Index channels, Index heads) {
  require(heads >= 1 && channels % heads == 0, "heads must be positive and divide the ", channels, " channels, got ",
          heads);
  return channels / heads;
}

AttentionProblem checked_attention(const Windows& windows, Index heads, Index head_size, std::optional<double> scale,
                                   const std::optional<TensorDesc>& bias) {
  const Index tokens = windows.tokens();
  require(tokens <= most_window_tokens, "a window must have at most ", most_window_tokens, " tokens, got ", tokens);
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(head_size)));
  require(std::isfinite(static_cast<float>(factor)), "scale must be finite, got ", factor);
  AttentionProblem problem{windows, heads, head_size, static_cast<float>(factor), {}};
  if (bias) {
    const int extra = bias->rank() == 4 ? 1 : 0;
    check_shape("bias", *bias, extra == 1 ? Dims{1, heads, tokens, tokens} : Dims{heads, tokens, tokens});
    check_float("bias", *bias);
    problem.bias = TensorDesc(bias->dtype, {heads, tokens, tokens},
                              {heads > 1 ? bias->strides[extra] : 0, tokens > 1 ? bias->strides[extra + 1] : 0,
                               tokens > 1 ? bias->strides[extra + 2] : 0});
  }
  return problem;
}

}  // namespace tilewright::detail
