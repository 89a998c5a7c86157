// Moving runs of tokens between a map and rows of float32.
#pragma once

#include <array>

#include "cpu/gather.h"
#include "cpu/prefetch.h"
#include "problem/windows.h"

namespace tilewright::detail {

inline void gather_tokens(const MapLayout& layout, const Converter& widen, const std::byte* map, const TokenRun& run,
                          float* to, Index pitch) {
  widen.kernel({map + layout.offset(run) * widen.from_size, layout.strides[3], layout.channel_stride, to, pitch, 1,
                run.count, layout.channels});
}

inline void scatter_tokens(const MapLayout& layout, const Converter& narrow, const float* from, Index pitch,
                           const TokenRun& run, Range channels, std::byte* map) {
  narrow.kernel({from, pitch, 1, map + (layout.offset(run) + channels.begin * layout.channel_stride) * narrow.to_size,
                 layout.strides[3], layout.channel_stride, run.count, channels.size()});
}

inline void prefetch_tokens(const MapLayout& layout, const std::byte* map, const TokenRun& run, PrefetchList& list) {
  std::array levels{Level{run.count, layout.strides[3]}, Level{layout.channels, layout.channel_stride}};
  if (!run.padding) list.add(map + layout.offset(run) * size_of(layout.dtype), size_of(layout.dtype), levels);
}

}  // namespace tilewright::detail
