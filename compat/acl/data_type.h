#pragma once

#include <optional>

#include "acl/acl_base.h"
#include "tilewright/dtype.h"

namespace tilewright::acl {

/// Whether the value is one of the enumeration's, ACL_DT_UNDEFINED aside.
bool is_known(aclDataType type);

/// The library's counterpart, if it has one.
std::optional<DType> native_type(aclDataType type);

}  // namespace tilewright::acl
