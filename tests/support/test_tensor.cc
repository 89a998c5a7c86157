#include "support/test_tensor.h"

#include <array>
#include <cstring>
#include <stdexcept>

#include "reference/numbers.h"

namespace tilewright::test {
namespace {

using std::int64_t;

/// The lowest and one past the highest byte of the elements, from element (0, 0, ...).
Range byte_range(const TensorDesc& desc) {
  if (reference::element_count(to_shape(desc.shape)) == 0) return {};
  Range range{0, size_of(desc.dtype)};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t reach = (desc.shape[axis] - 1) * desc.strides[axis] * size_of(desc.dtype);
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

template <class Word, class Visit>
void visit_words(const TensorDesc& desc, Word* origin, const Visit& visit) {
  const int64_t count = reference::element_count(to_shape(desc.shape));
  std::array<int64_t, max_rank> index{};
  for (int64_t flat = 0, offset = 0; flat < count; ++flat) {
    visit(flat, origin[offset]);
    for (int axis = desc.rank() - 1; axis >= 0; --axis) {
      if (++index[axis] < desc.shape[axis]) {
        offset += desc.strides[axis];
        break;
      }
      offset -= (desc.shape[axis] - 1) * desc.strides[axis];
      index[axis] = 0;
    }
  }
}

/// Calls visit(row-major position, element as an unsigned integer) for each element.
template <class Visit>
void for_each_element(const TensorDesc& desc, void* origin, const Visit& visit) {
  switch (size_of(desc.dtype)) {
    case 1:
      return visit_words(desc, static_cast<std::uint8_t*>(origin), visit);
    case 2:
      return visit_words(desc, static_cast<std::uint16_t*>(origin), visit);
    case 4:
      return visit_words(desc, static_cast<std::uint32_t*>(origin), visit);
    default:
      return visit_words(desc, static_cast<std::uint64_t*>(origin), visit);
  }
}

int poison_of(DType dtype) { return is_float(dtype) ? 0xFF : 0x5B; }

}  // namespace

TestTensor::TestTensor(const TensorDesc& desc, Guard guard)
    : desc_(desc), buffer_(byte_range(desc).size(), guard), origin_(buffer_.bytes().data() - byte_range(desc).begin) {
  poison();
}

TestTensor::TestTensor(DType dtype, const Array& values, Guard guard)
    : TestTensor(TensorDesc(dtype, to_dims(values.shape)), guard) {
  write(values);
}

void TestTensor::write(const Array& values) {
  if (values.shape != to_shape(desc_.shape)) throw std::logic_error("TestTensor: the values have another shape");
  for_each_element(desc_, origin_,
                   [&](int64_t flat, auto& word) { word = reference::encode(desc_.dtype, values[flat]); });
}

Array TestTensor::read() const {
  Array values(to_shape(desc_.shape));
  for_each_element(desc_, origin_,
                   [&](int64_t flat, auto word) { values[flat] = reference::decode(desc_.dtype, word); });
  return values;
}

void TestTensor::write_bits(const Bits& bits) {
  for_each_element(desc_, origin_, [&](int64_t flat, auto& word) { word = bits.at(flat); });
}

Bits TestTensor::bits() const {
  Bits bits(reference::element_count(to_shape(desc_.shape)));
  for_each_element(desc_, origin_, [&](int64_t flat, auto word) { bits[flat] = word; });
  return bits;
}

void TestTensor::poison() { std::memset(buffer_.pages().data(), poison_of(desc_.dtype), buffer_.pages().size()); }

bool TestTensor::gaps_intact() const {
  const std::span pages = buffer_.pages();
  std::vector<std::byte> copy(pages.begin(), pages.end());
  for_each_element(desc_, copy.data() + (origin_ - pages.data()),
                   [&](int64_t, auto& word) { std::memset(&word, poison_of(desc_.dtype), sizeof word); });
  return all_bytes_are(poison_of(desc_.dtype), copy);
}

bool TestTensor::untouched() const { return all_bytes_are(poison_of(desc_.dtype), buffer_.pages()); }

}  // namespace tilewright::test
