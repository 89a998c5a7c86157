#include "compat/acl/data_type.h"

#include <algorithm>
#include <array>
#include <cstddef>

namespace tilewright::acl {
namespace {

struct TypeFacts {
  aclDataType type;
  std::size_t size;
  std::optional<DType> native{};
};

constexpr auto known_types = std::to_array<TypeFacts>({
    {ACL_FLOAT, 4, DType::f32},
    {ACL_FLOAT16, 2, DType::f16},
    {ACL_BF16, 2, DType::bf16},
    {ACL_INT8, 1, DType::i8},
    {ACL_UINT8, 1, DType::u8},
    {ACL_INT16, 2, DType::i16},
    {ACL_UINT16, 2, DType::u16},
    {ACL_INT32, 4, DType::i32},
    {ACL_UINT32, 4, DType::u32},
    {ACL_INT64, 8, DType::i64},
    {ACL_UINT64, 8, DType::u64},
    {ACL_DOUBLE, 8},
    {ACL_BOOL, 1},
    {ACL_COMPLEX32, 4},
    {ACL_COMPLEX64, 8},
    {ACL_COMPLEX128, 16},
    {ACL_STRING, 0},
    {ACL_INT4, 0},
    {ACL_UINT1, 0},
});

TypeFacts facts_of(aclDataType type) {
  const auto* found = std::ranges::find(known_types, type, &TypeFacts::type);
  return found == known_types.end() ? TypeFacts{ACL_DT_UNDEFINED, 0} : *found;
}

}  // namespace

bool is_known(aclDataType type) { return facts_of(type).type != ACL_DT_UNDEFINED; }

std::optional<DType> native_type(aclDataType type) { return facts_of(type).native; }

}  // namespace tilewright::acl

size_t aclDataTypeSize(aclDataType dataType) { return tilewright::acl::facts_of(dataType).size; }

float aclFloat16ToFloat(aclFloat16 value) { return tilewright::f16_to_float(value); }

aclFloat16 aclFloatToFloat16(float value) { return tilewright::float_to_f16(value); }
