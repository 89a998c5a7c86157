#include "compat/acl/status.h"

#include <array>
#include <cstdio>
#include <new>

#include "acl/acl.h"
#include "tilewright/error.h"

namespace tilewright::acl {
namespace {

// Of fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 1024> recent_message{};

}  // namespace

Status report_exception(const char* function) noexcept {
  const auto report = [function](Status status, const char* reason) {
    std::snprintf(recent_message.data(), recent_message.size(), "%s: %s", function, reason);
    return status;
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const Error& error) {
    return report(bad_argument, error.what());
  } catch (const std::bad_alloc&) {
    return report({ACL_ERROR_BAD_ALLOC, ACLNN_ERR_INNER_NULLPTR}, "out of memory");
  } catch (const std::exception& error) {
    return report({ACL_ERROR_INTERNAL_ERROR, ACLNN_ERR_INNER}, error.what());
  }
}

}  // namespace tilewright::acl

const char* aclGetRecentErrMsg() {
  const char* message = tilewright::acl::recent_message.data();
  return *message == '\0' ? nullptr : message;
}
