#include "support/random.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tilewright::test {

using std::int64_t;

// SplitMix64.
std::uint64_t Random::next() {
  std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

int64_t Random::integer(int64_t lowest, int64_t highest) {
  return lowest + static_cast<int64_t>(next() % static_cast<std::uint64_t>(highest - lowest + 1));
}

double Random::real(double lowest, double highest) {
  return lowest + (highest - lowest) * static_cast<double>(next() >> 11) * 0x1p-53;
}

int64_t Random::extent(int64_t highest) {
  if (one_in(6)) return 1;
  if (one_in(3)) {
    const int64_t width = pick({4, 8, 16, 32, 48, 64});
    if (width < highest) return width + integer(-1, 1);
  }
  return integer(1, highest);
}

Shape Random::permutation(int size) {
  Shape order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int i = size - 1; i > 0; --i) std::swap(order[i], order[integer(0, i)]);
  return order;
}

Array Random::reals(const Shape& shape, double lowest, double highest) {
  Array array(shape);
  for (double& value : array.values) value = real(lowest, highest);
  return array;
}

Array Random::integers(const Shape& shape, int64_t lowest, int64_t highest) {
  Array array(shape);
  for (double& value : array.values) value = static_cast<double>(integer(lowest, highest));
  return array;
}

TensorDesc Random::strided(DType dtype, const Shape& shape, Use use) {
  if (one_in(3)) return {dtype, to_dims(shape)};
  const int rank = static_cast<int>(shape.size());
  Shape innermost_first = permutation(rank);
  if (one_in(2)) std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  Shape strides(shape.size());
  int64_t step = one_in(5) ? integer(2, 3) : 1;
  for (const int64_t axis : innermost_first) {
    if (shape[axis] == 1 && one_in(2)) {
      // It is never multiplied by anything but 0.
      strides[axis] = one_in(4) ? pick({INT64_MAX, INT64_MIN}) : integer(-1000, 1000);
    } else if (use == Use::output || !one_in(6 * rank)) {
      strides[axis] = one_in(2 * rank + 2) ? -step : step;
      step *= std::max<int64_t>(shape[axis], 1);
      if (one_in(rank + 1)) step += integer(1, 5);
    }
  }
  return {dtype, to_dims(shape), to_dims(strides)};
}

TestTensor Random::input(DType dtype, const Array& values) {
  const TensorDesc desc = strided(dtype, values.shape, Use::input);
  TestTensor tensor(desc, guard());
  tensor.write(values);
  tensor.make_read_only();
  return tensor;
}

TestTensor Random::output(DType dtype, const Shape& shape) {
  const TensorDesc desc = strided(dtype, shape, Use::output);
  return TestTensor(desc, guard());
}

}  // namespace tilewright::test
