#pragma once

#include "aclnn/acl_meta.h"
#include "tilewright/tensor.h"

namespace tilewright::acl {

/// The values of an array argument that has one for each of three axes.
Dims three_values(const aclIntArray* array, const char* name);

}  // namespace tilewright::acl
