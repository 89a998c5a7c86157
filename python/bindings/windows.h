// The arguments that say how a map is cut into windows.
#pragma once

#include "call.h"
#include "tilewright/windows.h"

namespace tilewright::python {

struct WindowValues {
  nb::handle size, window, shift, roll_first;
};

inline MapSize read_map_size(Call& call, const char* name, nb::handle value) {
  if (call.items(value).empty()) return call.integer(name, value);
  const Dims values = call.dims(name, value);
  if (values.size() > 3) call.argument(name, value).fail("must have 1, 2 or 3 values, got " + to_string(values));
  if (values.size() == 1) return values[0];
  return values.size() == 2 ? MapSize(values[0], values[1]) : MapSize(values[0], values[1], values[2]);
}

void read_windows(Call& call, const WindowValues& values, auto& config) {
  config.size = read_map_size(call, "size", values.size);
  config.window = read_map_size(call, "window", values.window);
  config.shift = read_map_size(call, "shift", values.shift);
  config.roll_first = call.flag("roll_first", values.roll_first);
}

inline std::optional<double> read_scale(Call& call, nb::handle scale) {
  return call.given(scale) ? std::optional(call.real("scale", scale)) : std::nullopt;
}

}  // namespace tilewright::python
