#pragma once

#include "reference/windows.h"
#include "support/problem.h"
#include "tilewright/windows.h"

namespace tilewright::test {

/// Small, of two or three axes, often padded and often shifted.
reference::Windows draw_windows(Random& random);

/// [batch,tokens,channels] or [batch,size...,channels].
Shape draw_map_shape(Random& random, std::int64_t batch, const Shape& size, std::int64_t channels);

MapSize to_map_size(const Shape& values);

/// Fills in those fields of a config, and notes them.
void set_windows(Problem& problem, const reference::Windows& windows, auto& config) {
  problem.note("size", windows.size);
  problem.note("window", windows.window);
  problem.note(windows.roll_first ? "first shift" : "shift", windows.shift);
  config.size = to_map_size(windows.size);
  config.window = to_map_size(windows.window);
  config.shift = to_map_size(windows.shift);
  config.roll_first = windows.roll_first;
}

}  // namespace tilewright::test
