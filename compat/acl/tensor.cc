#include "compat/acl/tensor.h"

#include <algorithm>

#include "compat/acl/data_type.h"

namespace tilewright::acl {
namespace {

Dims read_dims(const std::int64_t* values, std::uint64_t count, const char* name) {
  require(count <= max_rank, name, " may have at most ", max_rank, " entries, got ", count);
  if (count == 0) return {};
  const Dims dims(std::span(&pointee(values, name), count));
  require(*std::min_element(dims.begin(), dims.end()) >= 0, name, " must not be negative, got ", dims);
  return dims;
}

std::shared_ptr<TensorRecord> record_of(const aclTensor* tensor) {
  return handles<TensorRecord>().get(tensor, "tensor");
}

aclnnStatus get_dims(const char* function, const aclTensor* tensor, Dims TensorRecord::*field, std::int64_t** values,
                     std::uint64_t* count) {
  return aclnn_call(function, [&] {
    const Dims dims = (*record_of(tensor)).*field;
    std::int64_t*& result = pointee(values, "values");
    std::uint64_t& result_count = pointee(count, "count");
    result = malloc_copy(std::span(dims.begin(), dims.end()));
    result_count = static_cast<std::uint64_t>(dims.size());
  });
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType, const int64_t* stride,
                           int64_t offset, aclFormat format, const int64_t* storageDims, uint64_t storageDimsNum,
                           void* tensorData) {
  return create_call(__func__, [&] {
    require(is_known(dataType), "dataType ", dataType, " is not an element type");
    require(offset >= 0, "offset must not be negative, got ", offset);
    const auto record = std::make_shared<TensorRecord>();
    record->type = dataType;
    record->format = format;
    record->shape = read_dims(viewDims, viewDimsNum, "viewDims");
    record->strides =
        stride == nullptr ? TensorDesc(DType::u8, record->shape).strides : read_dims(stride, viewDimsNum, "stride");
    record->offset = offset;
    record->storage_shape = read_dims(storageDims, storageDimsNum, "storageDims");
    record->storage = Storage(tensorData);
    return static_cast<aclTensor*>(handles<TensorRecord>().add(record));
  });
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return aclnn_call(__func__, [&] { handles<TensorRecord>().remove(tensor, "tensor"); });
}

aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return get_dims(__func__, tensor, &TensorRecord::shape, values, count);
}

aclnnStatus aclGetStorageShape(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return get_dims(__func__, tensor, &TensorRecord::storage_shape, values, count);
}

aclnnStatus aclGetViewStrides(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return get_dims(__func__, tensor, &TensorRecord::strides, values, count);
}

aclnnStatus aclGetViewOffset(const aclTensor* tensor, int64_t* offset) {
  return aclnn_call(__func__, [&] { pointee(offset, "offset") = record_of(tensor)->offset; });
}

aclnnStatus aclGetFormat(const aclTensor* tensor, aclFormat* format) {
  return aclnn_call(__func__, [&] { pointee(format, "format") = record_of(tensor)->format; });
}

aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType) {
  return aclnn_call(__func__, [&] { pointee(dataType, "dataType") = record_of(tensor)->type; });
}
