// Inside the front end a mistake is an exception. Every C entry point runs its body through runtime_call or
// aclnn_call, which turn it into a status and a message.
#pragma once

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>

#include "aclnn/acl_meta.h"
#include "compat/acl/fork.h"
#include "tilewright/tensor.h"

namespace tilewright::acl {

/// The status that each family of calls returns for one kind of mistake.
struct Status {
  aclError runtime = ACL_SUCCESS;
  aclnnStatus aclnn = ACLNN_SUCCESS;
};

inline constexpr Status null_argument{ACL_ERROR_INVALID_PARAM, ACLNN_ERR_PARAM_NULLPTR};
inline constexpr Status bad_argument{ACL_ERROR_INVALID_PARAM, ACLNN_ERR_PARAM_INVALID};
inline constexpr Status bad_handle{ACL_ERROR_RT_INVALID_HANDLE, ACLNN_ERR_PARAM_INVALID};
inline constexpr Status inner_null{.aclnn = ACLNN_ERR_INNER_NULLPTR};

class Failure : public std::runtime_error {
 public:
  Failure(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] Status status() const { return status_; }

 private:
  Status status_;
};

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) { return out << to_string(dims); }
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

template <typename... Parts>
[[noreturn, gnu::cold]] void fail(Status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure(status, message.str());
}

/// The message is put together only if the rule is broken.
template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(bad_argument, parts...);
}

/// What a pointer argument points at.
template <typename T>
T& pointee(T* pointer, const char* name) {
  if (pointer == nullptr) fail(null_argument, name, " is null");
  return *pointer;
}

/// Keeps the message of the exception being handled for aclGetRecentErrMsg, and returns its status.
Status report_exception(const char* function) noexcept;

template <typename Body>
Status guarded(const char* function, const Body& body) noexcept {
  try {
    const CallInProgress call;
    body();
    return {};
  } catch (const std::exception&) {
    return report_exception(function);
  }
}

template <typename Body>
aclError runtime_call(const char* function, const Body& body) noexcept {
  return guarded(function, body).runtime;
}

template <typename Body>
aclnnStatus aclnn_call(const char* function, const Body& body) noexcept {
  return guarded(function, body).aclnn;
}

/// For the calls that return a handle, or null on failure.
template <typename Body>
auto create_call(const char* function, const Body& body) noexcept {
  decltype(body()) handle = nullptr;
  guarded(function, [&] { handle = body(); });
  return handle;
}

}  // namespace tilewright::acl
