// Scalars, arrays and tensor lists. Each is a copy of the caller's values.
#include "compat/acl/arrays.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "compat/acl/handles.h"

namespace tilewright::acl {
namespace {

template <typename T>
struct Array : Handled {
  std::vector<T> values;
};

template <typename Handle, typename T>
Handle* add_array(const T* values, std::uint64_t size) {
  const auto array = std::make_shared<Array<T>>();
  require(size <= UINT32_MAX, "size must be less than 2^32, got ", size);
  if (size > 0) array->values = std::vector<T>(&pointee(values, "value"), values + size);
  return static_cast<Handle*>(handles<Array<T>>().add(array));
}

template <typename T>
aclnnStatus destroy_array(const char* function, const void* handle, const char* name = "array") {
  return aclnn_call(function, [&] { handles<Array<T>>().remove(handle, name); });
}

}  // namespace

Dims three_values(const aclIntArray* array, const char* name) {
  const auto found = handles<Array<std::int64_t>>().get(array, name);
  require(found->values.size() == 3, name, " must have 3 values, got ", found->values.size());
  return Dims(found->values);
}

}  // namespace tilewright::acl

using namespace tilewright::acl;

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  return create_call(__func__, [&] {
    const size_t size = aclDataTypeSize(dataType);
    require(size > 0, "dataType ", dataType, " is not a scalar type");
    return add_array<aclScalar>(static_cast<const std::byte*>(value), size);
  });
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return create_call(__func__, [&] { return add_array<aclIntArray>(value, size); });
}

aclFloatArray* aclCreateFloatArray(const float* value, uint64_t size) {
  return create_call(__func__, [&] { return add_array<aclFloatArray>(value, size); });
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  return create_call(__func__, [&] { return add_array<aclBoolArray>(value, size); });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  return create_call(__func__, [&] { return add_array<aclTensorList>(value, size); });
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) { return destroy_array<std::byte>(__func__, scalar, "scalar"); }

aclnnStatus aclDestroyIntArray(const aclIntArray* array) { return destroy_array<int64_t>(__func__, array); }

aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) { return destroy_array<float>(__func__, array); }

aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) { return destroy_array<bool>(__func__, array); }

aclnnStatus aclDestroyTensorList(const aclTensorList* array) {
  return destroy_array<const aclTensor*>(__func__, array);
}

aclnnStatus aclGetIntArraySize(const aclIntArray* array, uint64_t* size) {
  return aclnn_call(__func__,
                    [&] { pointee(size, "size") = handles<Array<int64_t>>().get(array, "array")->values.size(); });
}
