#include "reference/windows.h"

#include <numeric>

namespace tilewright::reference {
namespace {

using std::int64_t;

Shape padded_size(const Windows& windows) {
  Shape padded = windows.size;
  for (std::size_t axis = 0; axis < padded.size(); ++axis) {
    while (padded[axis] % windows.window[axis] != 0) ++padded[axis];
  }
  return padded;
}

Array pad(const Array& map, const Shape& shape) {
  Array padded(shape, -1);
  for (int64_t i = 0; i < map.size(); ++i) padded.at(unflatten(i, map.shape)) = map[i];
  return padded;
}

/// As numpy.roll by -shift.
Array roll(const Array& map, const Shape& shift) {
  Array rolled = map;
  for (int64_t i = 0; i < map.size(); ++i) {
    Shape from = unflatten(i, map.shape);
    for (std::size_t axis = 0; axis < shift.size(); ++axis) from[axis] = (from[axis] + shift[axis]) % map.shape[axis];
    rolled[i] = map.at(from);
  }
  return rolled;
}

Array partition(const Array& map, const Shape& window) {
  Shape split, order;
  for (int64_t axis = 0; axis < map.rank(); ++axis) {
    split.insert(split.end(), {map.shape[axis] / window[axis], window[axis]});
    order.insert(order.begin() + axis, 2 * axis);
    order.push_back(2 * axis + 1);
  }
  return reshape(transpose(reshape(map, split), order), {map.size() / element_count(window), element_count(window)});
}

}  // namespace

Array token_sources(const Windows& windows) {
  Array map(windows.size);
  std::iota(map.values.begin(), map.values.end(), 0);
  const Shape padded = padded_size(windows);
  return partition(windows.roll_first ? pad(roll(map, windows.shift), padded) : roll(pad(map, padded), windows.shift),
                   windows.window);
}

Array token_regions(const Windows& windows) {
  Array map(padded_size(windows));
  for (int64_t i = 0; i < map.size(); ++i) {
    const Shape place = unflatten(i, map.shape);
    for (std::size_t axis = 0; axis < windows.shift.size(); ++axis) {
      map[i] = 2 * map[i] + (place[axis] >= map.shape[axis] - windows.shift[axis] ? 1 : 0);
    }
  }
  return partition(map, windows.window);
}

}  // namespace tilewright::reference
