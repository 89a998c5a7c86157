#include "compat/acl_support.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "reference/numbers.h"

namespace tilewright::test {
namespace {

aclDataType acl_type(DType dtype) {
  constexpr aclDataType in_order[] = {ACL_FLOAT,  ACL_FLOAT16, ACL_BF16,   ACL_INT8,  ACL_UINT8, ACL_INT16,
                                      ACL_UINT16, ACL_INT32,   ACL_UINT32, ACL_INT64, ACL_UINT64};
  return in_order[static_cast<int>(dtype)];
}

}  // namespace

AssertionResult fails(int status, int expected, std::string_view words) {
  const std::string_view message = status != 0 && aclGetRecentErrMsg() != nullptr ? aclGetRecentErrMsg() : "";
  if (status == expected && message.find(words) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got status " << status << " and \"" << message << "\", expected " << expected
                                     << " and \"" << words << "\"";
}

LimitsOff::LimitsOff() { setenv("TILEWRIGHT_ACL_LIMITS", "off", 1); }

LimitsOff::~LimitsOff() { unsetenv("TILEWRIGHT_ACL_LIMITS"); }

std::shared_ptr<void> device_memory(std::size_t size) {
  if (size == 0) return nullptr;
  void* address = nullptr;
  if (aclrtMalloc(&address, size, ACL_MEM_MALLOC_HUGE_FIRST) != 0) throw std::runtime_error(aclGetRecentErrMsg());
  std::memset(address, 0xFF, size);
  return {address, aclrtFree};
}

std::shared_ptr<aclIntArray> int_array(const Shape& values) {
  return {aclCreateIntArray(values.data(), values.size()), aclDestroyIntArray};
}

DeviceTensor::DeviceTensor(const Spec& spec) : spec_(spec) {
  if (spec.strides.empty()) spec_.strides = to_shape(TensorDesc(spec.dtype, to_dims(spec.shape)).strides);
  std::int64_t count = spec.offset + 1;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) count += (spec.shape[axis] - 1) * spec_.strides[axis];
  if (reference::element_count(spec.shape) == 0) count = 0;
  size_ = count * size_of(spec.dtype);
  memory_ = device_memory(size_);
  tensor_ = {aclCreateTensor(spec.shape.data(), spec.shape.size(), acl_type(spec.dtype), spec_.strides.data(),
                             spec.offset, spec.format, &count, 1, data()),
             aclDestroyTensor};
}

DeviceTensor::DeviceTensor(const Spec& spec, const Array& values) : DeviceTensor(spec) {
  for_each([&](std::int64_t flat, std::byte* element) {
    const std::uint64_t bits = reference::encode(spec_.dtype, values[flat]);
    std::memcpy(element, &bits, size_of(spec_.dtype));
  });
}

Array DeviceTensor::read() const {
  Array values(spec_.shape);
  for_each([&](std::int64_t flat, std::byte* element) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, element, size_of(spec_.dtype));
    values[flat] = reference::decode(spec_.dtype, bits);
  });
  return values;
}

void DeviceTensor::for_each(const std::function<void(std::int64_t, std::byte*)>& visit) const {
  const std::int64_t count = reference::element_count(spec_.shape);
  Shape index(spec_.shape.size());
  for (std::int64_t flat = 0; flat < count; ++flat, reference::advance(index, spec_.shape)) {
    std::int64_t at = spec_.offset;
    for (std::size_t axis = 0; axis < index.size(); ++axis) at += index[axis] * spec_.strides[axis];
    visit(flat, static_cast<std::byte*>(data()) + at * size_of(spec_.dtype));
  }
}

aclnnStatus queue(SecondPhase second_phase, const Planned& planned, aclrtStream stream) {
  return second_phase(device_memory(planned.size).get(), planned.size, planned.executor, stream);
}

int finish(SecondPhase second_phase, const Planned& planned) {
  const aclnnStatus status = queue(second_phase, planned);
  return status != 0 ? status : aclrtSynchronizeStream(nullptr);
}

}  // namespace tilewright::test
