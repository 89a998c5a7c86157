// Device memory and two-phase calls for the tests of the aclnn front end.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"
#include "support/compare.h"

#define EXPECT_OK(call) EXPECT_EQ(call, 0) << aclGetRecentErrMsg()
#define ASSERT_OK(call) ASSERT_EQ(call, 0) << aclGetRecentErrMsg()

namespace tilewright::test {

using testing::AssertionResult;

/// Whether the call that has just returned `status` failed with `expected` and a message that holds `words`.
AssertionResult fails(int status, int expected, std::string_view words);

/// Sets TILEWRIGHT_ACL_LIMITS=off while it lives.
class LimitsOff {
 public:
  LimitsOff();
  LimitsOff(const LimitsOff&) = delete;
  ~LimitsOff();
};

/// An aclrtMalloc block with every bit set, which is NaN in each float type. Null if `size` is 0.
std::shared_ptr<void> device_memory(std::size_t size);

std::shared_ptr<aclIntArray> int_array(const Shape& values);

/// How to lay out a tensor.
struct Spec {
  DType dtype = DType::f32;
  Shape shape{};
  aclFormat format = ACL_FORMAT_ND;
  Shape strides{};  ///< dense if empty
  std::int64_t offset = 0;
};

/// An aclTensor in a block that just holds it.
class DeviceTensor {
 public:
  /// Stands for an optional argument that is null.
  DeviceTensor() = default;
  explicit DeviceTensor(const Spec& spec);
  /// Holds `values`, rounded to the type.
  DeviceTensor(const Spec& spec, const Array& values);

  operator aclTensor*() const { return tensor_.get(); }
  [[nodiscard]] void* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size_bytes() const { return size_; }
  [[nodiscard]] Array read() const;

 private:
  /// Calls visit(row-major position, the element's bytes) for each element.
  void for_each(const std::function<void(std::int64_t, std::byte*)>& visit) const;

  Spec spec_;
  std::size_t size_ = 0;
  std::shared_ptr<void> memory_;
  std::shared_ptr<aclTensor> tensor_;
};

/// What a first phase gives.
struct Planned {
  std::uint64_t size = 0;
  aclOpExecutor* executor = nullptr;
};

using SecondPhase = aclnnStatus (*)(void*, std::uint64_t, aclOpExecutor*, aclrtStream);

/// Queues a second phase with a workspace of its own, which is freed without waiting.
aclnnStatus queue(SecondPhase second_phase, const Planned& planned, aclrtStream stream = nullptr);

/// The same on the default stream, followed by a wait. Returns the first status that is not success.
int finish(SecondPhase second_phase, const Planned& planned);

}  // namespace tilewright::test
