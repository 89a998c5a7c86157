// What every operator shares. Its first phase validates and plans; its second queues the work on a stream, and needs a
// workspace of the size that the first reported.
#pragma once

#include "aclnn/acl_meta.h"

#ifdef __cplusplus
extern "C" {
#endif

/// The operators need no set-up, so these only return success.
aclnnStatus aclnnInit(const char* configPath);
aclnnStatus aclnnFinalize(void);

#ifdef __cplusplus
}
#endif
