// Start-up, the one device, and contexts. They keep only what a program can ask back: no resource belongs to them.
#include <mutex>
#include <tuple>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"
#include "compat/acl/handles.h"
#include "compat/acl/memory.h"
#include "compat/acl/stream.h"
#include "compat/acl/vendor_limits.h"
#include "tilewright/cuda.h"

namespace tilewright::acl {
namespace {

enum class Phase { fresh, initialized, finalized };

struct Process {
  std::mutex mutex;
  Phase phase = Phase::fresh;
};

struct Context : Handled {};

thread_local aclrtContext current_context = nullptr;

aclrtContext default_context() {
  static void* const context = handles<Context>().add(std::make_shared<Context>());
  return context;
}

void check_device(std::int32_t id) {
  if (id != 0) fail({.runtime = ACL_ERROR_RT_INVALID_DEVICEID}, "the only device is 0, got ", id);
}

void check_current_context() {
  if (current_context != nullptr) return;
  fail({.runtime = ACL_ERROR_RT_CONTEXT_NULL}, "this thread has no context; call aclrtSetDevice first");
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright::acl;

aclError aclInit(const char* /*configPath*/) {
  return runtime_call(__func__, [] {
    auto& process = immortal<Process>();
    const std::lock_guard lock(process.mutex);
    if (process.phase == Phase::initialized || (process.phase == Phase::finalized && !limits_lifted())) {
      fail({.runtime = ACL_ERROR_REPEAT_INITIALIZE}, "it may be called only once per process");
    }
    process.phase = Phase::initialized;
  });
}

aclError aclFinalize() {
  return runtime_call(__func__, [] {
    auto& process = immortal<Process>();
    const std::lock_guard lock(process.mutex);
    if (process.phase == Phase::fresh) fail({.runtime = ACL_ERROR_UNINITIALIZE}, "aclInit has not been called");
    if (process.phase == Phase::finalized) fail({.runtime = ACL_ERROR_REPEAT_FINALIZE}, "it has already been called");
    process.phase = Phase::finalized;
    synchronize_all_streams();
  });
}

aclnnStatus aclnnInit(const char* /*configPath*/) { return ACLNN_SUCCESS; }

aclnnStatus aclnnFinalize() { return ACLNN_SUCCESS; }

aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion, int32_t* patchVersion) {
  return runtime_call(__func__, [&] {
    std::tie(pointee(majorVersion, "majorVersion"), pointee(minorVersion, "minorVersion"),
             pointee(patchVersion, "patchVersion")) = std::tuple(VERSION_MAJOR, VERSION_MINOR, VERSION_PATCH);
  });
}

const char* aclrtGetSocName() { return "Tilewright"; }

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return runtime_call(__func__, [&] { pointee(runMode, "runMode") = ACL_HOST; });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return runtime_call(__func__, [&] { pointee(count, "count") = 1; });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return runtime_call(__func__, [&] {
    check_device(deviceId);
    if (chosen_device() == tilewright::Device::cuda) tilewright::cuda::current_device();
    current_context = default_context();
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return runtime_call(__func__, [&] {
    check_device(deviceId);
    current_context = nullptr;
    synchronize_all_streams();
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return runtime_call(__func__, [&] {
    check_current_context();
    pointee(deviceId, "deviceId") = 0;
  });
}

aclError aclrtSynchronizeDevice() { return runtime_call(__func__, synchronize_all_streams); }

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return runtime_call(__func__, [&] {
    aclrtContext& result = pointee(context, "context");
    check_device(deviceId);
    result = current_context = handles<Context>().add(std::make_shared<Context>());
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return runtime_call(__func__, [&] {
    require(context != default_context(), "context is the device's own; only one from aclrtCreateContext is destroyed");
    handles<Context>().remove(context, "context");
    if (current_context == context) current_context = nullptr;
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return runtime_call(__func__, [&] {
    handles<Context>().get(context, "context");
    current_context = context;
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return runtime_call(__func__, [&] {
    check_current_context();
    pointee(context, "context") = current_context;
  });
}
