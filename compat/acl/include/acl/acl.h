// The runtime of the aclnn front end: an independent implementation of a documented interface, running on the CPU.
#pragma once

#include "acl/acl_base.h"
#include "acl/acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Once per process. configPath may be null and is not read.
aclError aclInit(const char* configPath);
/// Waits for all queued work.
aclError aclFinalize(void);

aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion, int32_t* patchVersion);

/// Why the calling thread's latest failed call failed, or null if none has. Valid until its next failure.
const char* aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif
