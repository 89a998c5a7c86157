// The two phases, for any operator. An operator's own file only reads its arguments, checks the vendor's limits and
// says which plan runs on which tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "compat/acl/operand.h"
#include "tilewright/cuda.h"
#include "tilewright/plan.h"

namespace tilewright::acl {

/// An operator's tensors at run time, in the order that Signature read them. One that was null is default-constructed.
using Tensors = std::span<const Tensor>;

/// The tensor arguments of a first phase. Read them in the order of the parameters, inputs before outputs: the address
/// setters count them that way.
class Signature {
 public:
  /// For an operator with no GPU plan. Call it before reading any tensor.
  void keep_on_cpu() { device_ = Device::cpu; }

  Operand input(const char* name, const aclTensor* tensor);
  Operand optional_input(const char* name, const aclTensor* tensor);
  Operand output(const char* name, const aclTensor* tensor);

  [[nodiscard]] std::span<Operand> operands() { return operands_; }
  [[nodiscard]] std::size_t input_count() const { return input_count_; }
  [[nodiscard]] Device device() const { return device_; }

 private:
  Device device_ = chosen_device();
  std::vector<Operand> operands_;
  std::size_t input_count_ = 0;
};

/// What a second phase queues.
struct Job {
  std::size_t workspace_size = 0;
  std::function<void(Tensors, Workspace)> run;
};

/// The job that runs `plan` on `make_args(tensors)`. It keeps the thread count for which its workspace was sized.
template <typename PlanType, typename MakeArgs>
Job job_of(const PlanType& plan, MakeArgs make_args) {
  const Threads threads(num_threads());
  return {plan.workspace(threads).most, [=](Tensors tensors, Workspace workspace) {
            plan.run(make_args(tensors), workspace, threads);
            if (plan.device() == Device::cuda) cuda::synchronize();
          }};
}

/// `function` is the entry point's name: that of the second phase, followed by "GetWorkspaceSize".
aclnnStatus first_phase(const char* function, std::uint64_t* workspace_size, aclOpExecutor** executor,
                        const std::function<Job(Signature&)>& plan);

aclnnStatus second_phase(const char* function, void* workspace, std::uint64_t workspace_size, aclOpExecutor* executor,
                         aclrtStream stream);

/// Every mode sums in float32, which is at least the precision that it asks for.
inline void check_cube_math_type(int mode) {
  require(mode >= 0 && mode <= 4, "cubeMathType must be from 0 to 4, got ", mode);
}

}  // namespace tilewright::acl
