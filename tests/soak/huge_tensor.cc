#include "soak/huge_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "reference/numbers.h"
#include "support/compare.h"

namespace tilewright::test {

using std::int64_t;

Array model_of(const Array& period, int axis) {
  Shape shape = period.shape;
  shape[axis] *= 3;
  Array model(shape);
  const int64_t length = reference::element_count({period.shape.begin() + axis, period.shape.end()});
  for (int64_t i = 0; i < model.size(); ++i) model[i] = period[i / (3 * length) * length + i % length];
  return reference::round_to(DType::f16, model);
}

HugeTensor::HugeTensor(const Shape& model, int axis, int64_t periods, std::span<std::byte> memory)
    : lines_(reference::element_count({model.begin(), model.begin() + axis})),
      length_(reference::element_count(model) / lines_ / 3),
      periods_(periods) {
  Dims shape = to_dims(model);
  shape[axis] = model[axis] / 3 * periods;
  desc_ = {DType::f16, shape};
  const auto size = static_cast<std::size_t>(desc_.element_count()) * sizeof *data_;
  if (size > memory.size()) throw std::logic_error("HugeTensor: the memory is too small");
  data_ = static_cast<std::uint16_t*>(std::memset(memory.last(size).data(), 0xFF, size));
}

void HugeTensor::fill(const Array& model) {
  for (int64_t line = 0; line < lines_; ++line) {
    for (int64_t i = 0; i < length_; ++i)
      period(line, 0)[i] = reference::encode(DType::f16, model[line * 3 * length_ + i]);
    for (int64_t index = 1; index < periods_; ++index) std::copy_n(period(line, 0), length_, period(line, index));
  }
}

testing::AssertionResult HugeTensor::matches(const Array& model, double bound) const {
  Array actual(model.shape);
  for (int64_t line = 0, flat = 0; line < lines_; ++line) {
    for (const int64_t index : {int64_t{0}, int64_t{1}, periods_ - 1}) {
      for (int64_t i = 0; i < length_; ++i) actual[flat++] = reference::decode(DType::f16, period(line, index)[i]);
    }
    for (int64_t index = 2; index < periods_ - 1; ++index) {
      if (std::equal(period(line, 1), period(line, 2), period(line, index))) continue;
      return testing::AssertionFailure() << "period " << index << " of line " << line << " differs from period 1";
    }
  }
  return close(actual, model, bound);
}

Drain::Drain(std::size_t size) : addresses_(size) {
  constexpr std::size_t chunk = 16 << 20;
  const int file = memfd_create("drain", 0);
  bool mapped = ftruncate(file, chunk) == 0;
  const std::span pages = addresses_.pages();
  for (std::size_t at = 0; at < pages.size(); at += chunk) {
    mapped &= mmap(&pages[at], std::min(chunk, pages.size() - at), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED;
  }
  ::close(file);
  if (!mapped) throw std::runtime_error("Drain: cannot map its memory");
}

}  // namespace tilewright::test
