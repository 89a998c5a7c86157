#include "support/problems/windows.h"

namespace tilewright::test {

reference::Windows draw_windows(Random& random) {
  reference::Windows windows{.roll_first = random.one_in(2)};
  const bool deep = random.one_in(3), padded = random.one_in(2), shifted = !random.one_in(3);
  for (const int widest : deep ? std::vector{3, 3, 5} : std::vector{5, 9}) {
    const std::int64_t side = random.integer(1, widest), whole = side * random.integer(1, deep ? 2 : 3);
    windows.window.push_back(side);
    windows.size.push_back(padded ? whole - random.integer(0, side - 1) : whole);
    windows.shift.push_back(shifted ? random.integer(0, (random.one_in(4) ? whole : side) - 1) : 0);
  }
  return windows;
}

Shape draw_map_shape(Random& random, std::int64_t batch, const Shape& size, std::int64_t channels) {
  Shape shape = random.one_in(2) ? size : Shape{reference::element_count(size)};
  shape.insert(shape.begin(), batch);
  shape.push_back(channels);
  return shape;
}

MapSize to_map_size(const Shape& values) {
  if (values.empty()) return {};
  return values.size() == 2 ? MapSize(values[0], values[1]) : MapSize(values[0], values[1], values[2]);
}

}  // namespace tilewright::test
