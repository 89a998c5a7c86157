// Where each token of each window lies in the map. The rules are in tilewright/windows.h.
#pragma once

#include <algorithm>
#include <array>

#include "core/integers.h"

namespace tilewright::detail {

/// What lies at a place of a padded, rolled axis.
struct Stretch {
  Index source;
  Index length;  ///< of the places from here on that continue it
  bool padding;
  bool wrapped;  ///< it is among the last `shift` places
};

/// Tokens that are neighbours both in their window and along the map's width, or that are all padding.
struct TokenRun {
  static constexpr TokenRun at(Index item, const Stretch& depth, const Stretch& row, const Stretch& column,
                               Index token = 0, Index count = 1) {
    return {token,
            count,
            depth.padding || row.padding || column.padding,
            (depth.wrapped ? 4 : 0) + (row.wrapped ? 2 : 0) + (column.wrapped ? 1 : 0),
            {item, depth.source, row.source, column.source}};
  }

  Index token;  ///< the first, counted from the start of the range asked for
  Index count;
  bool padding;
  int region;                  ///< tokens of different regions are masked from each other
  std::array<Index, 4> place;  ///< of the first: item, depth, row and column
};

inline constexpr int mask_regions = 8;

/// A tensor that holds maps.
struct MapLayout {
  [[nodiscard]] constexpr Index offset(const TokenRun& run) const {
    return run.place[0] * strides[0] + run.place[1] * strides[1] + run.place[2] * strides[2] +
           run.place[3] * strides[3];
  }

  DType dtype;
  Index batch;
  Index channels;
  std::array<Index, 4> strides;  ///< in the order of TokenRun::place
  Index channel_stride;
};

struct WindowAxis {
  [[nodiscard]] constexpr Index padded() const { return count * window; }

  [[nodiscard]] constexpr Stretch at(Index place, bool roll_first) const {
    const Index seam = padded() - shift;
    const bool wrapped = place >= seam;
    const Index room = (wrapped ? padded() : seam) - place;
    if (!roll_first) {
      const Index source = wrapped ? place - seam : place + shift;
      return source < size ? Stretch{source, std::min(room, size - source), false, wrapped}
                           : Stretch{0, room, true, wrapped};
    }
    if (place >= size) return {0, room, true, wrapped};
    const Index source = divide(place + shift, size).rest;
    return {source, std::min({room, size - source, size - place}), false, wrapped};
  }

  Index size = 1;
  Index window = 1;
  Index shift = 0;
  Index count = 1;  ///< of windows
};

struct Windows {
  /// In one window.
  [[nodiscard]] constexpr Index tokens() const { return axes[0].window * axes[1].window * axes[2].window; }
  /// Without the padding.
  [[nodiscard]] Index tokens_in_map() const { return axes[0].size * axes[1].size * axes[2].size; }
  [[nodiscard]] Index per_map() const { return axes[0].count * axes[1].count * axes[2].count; }
  [[nodiscard]] Range tokens_of(Range windows) const { return {windows.begin * tokens(), windows.end * tokens()}; }

  /// Calls visit(run) for the runs that make up `range`, in which tokens are numbered through all windows of the batch.
  template <class Visit>
  void for_each_run(Range range, const Visit& visit) const {
    for (Index token = range.begin; token < range.end;) {
      const Quotient across = divide(token, axes[2].window);
      const Quotient down = divide(across.whole, axes[1].window);
      const Quotient deep = divide(down.whole, axes[0].window);
      const Quotient window_column = divide(deep.whole, axes[2].count);
      const Quotient window_row = divide(window_column.whole, axes[1].count);
      const Quotient window_depth = divide(window_row.whole, axes[0].count);
      const auto depth = axes[0].at(window_depth.rest * axes[0].window + deep.rest, roll_first);
      for (Index y = down.rest, x = across.rest; y < axes[1].window && token < range.end; ++y, x = 0) {
        const auto row = axes[1].at(window_row.rest * axes[1].window + y, roll_first);
        while (x < axes[2].window && token < range.end) {
          const auto column = axes[2].at(window_column.rest * axes[2].window + x, roll_first);
          const Index count = std::min({column.length, axes[2].window - x, range.end - token});
          visit(TokenRun::at(window_depth.whole, depth, row, column, token - range.begin, count));
          x += count;
          token += count;
        }
      }
    }
  }

  std::array<WindowAxis, 3> axes;  ///< depth, height and width
  int rank = 2;
  bool roll_first = false;
};

}  // namespace tilewright::detail
