#include "compat/acl/executor.h"

#include <mutex>
#include <string_view>

#include "compat/acl/stream.h"
#include "compat/acl/vendor_limits.h"

namespace tilewright::acl {
namespace {

constexpr std::string_view first_phase_suffix = "GetWorkspaceSize";

struct Executor {
  static constexpr const char* not_live =
      "has already run or been destroyed; to run one more than once, call aclSetAclOpExecutorRepeatable first";

  std::string_view operator_name;
  Job job;
  std::mutex mutex;  // guards the rest
  Signature signature;
  bool repeatable = false;
};

std::shared_ptr<Executor> executor_of(const aclOpExecutor* executor) {
  if (executor == nullptr) fail(inner_null, "executor is null");
  return handles<Executor>().get(executor, "executor");
}

/// One run, with the addresses that its executor had when it was queued.
struct Run {
  std::shared_ptr<const Executor> executor;
  std::vector<Tensor> tensors{};
  Workspace workspace{};
  std::vector<Pin> pins{};

  void operator()() const { executor->job.run(tensors, workspace); }
};

Run prepare_run(const std::shared_ptr<Executor>& executor, void* workspace, std::uint64_t workspace_size) {
  const std::size_t needed = executor->job.workspace_size;
  require(workspace_size >= needed, "the workspace is too small: ", needed, " bytes are needed, got ", workspace_size);
  if (workspace == nullptr && needed > 0) fail(null_argument, "workspace is null");
  Run run{.executor = executor, .workspace = {static_cast<std::byte*>(workspace), needed}};
  run.pins.push_back(pin(workspace, workspace_size, "workspace"));
  require(executor->signature.device() == Device::cpu || needed == 0 || run.pins.back() != nullptr,
          "on a GPU, the workspace must come from aclrtMalloc");
  for (const Operand& operand : executor->signature.operands()) {
    run.tensors.push_back(operand.resolve(run.pins.emplace_back()));
  }
  return run;
}

enum class Among { inputs, outputs, all };

aclnnStatus set_address(const char* function, Among among, aclOpExecutor* handle, std::size_t index,
                        const aclTensor* tensor, void* address) {
  return aclnn_call(function, [&] {
    const auto executor = executor_of(handle);
    if (tensor == nullptr) fail(inner_null, "tensor is null");
    if (address == nullptr) fail(inner_null, "addr is null");
    handles<TensorRecord>().get(tensor, "tensor");
    const std::lock_guard lock(executor->mutex);
    require(executor->repeatable, "executor is not repeatable; call aclSetAclOpExecutorRepeatable first");

    std::span<Operand> operands = executor->signature.operands();
    if (among == Among::inputs) operands = operands.first(executor->signature.input_count());
    if (among == Among::outputs) operands = operands.subspan(executor->signature.input_count());
    require(index < operands.size(), "index must be less than ", operands.size(), ", got ", index);
    Operand& operand = operands[index];
    require(operand.given(), operand.name(), " was null in the first phase");
    limit(reinterpret_cast<std::uintptr_t>(address) % 32 == 0, "addr must be aligned to 32 bytes");
    operand.rebind(address);
  });
}

}  // namespace

Operand Signature::input(const char* name, const aclTensor* tensor) {
  ++input_count_;
  return operands_.emplace_back(name, tensor, device_);
}

Operand Signature::optional_input(const char* name, const aclTensor* tensor) {
  if (tensor != nullptr) return input(name, tensor);
  ++input_count_;
  return operands_.emplace_back(name);
}

Operand Signature::output(const char* name, const aclTensor* tensor) {
  return operands_.emplace_back(name, tensor, device_);
}

aclnnStatus first_phase(const char* function, std::uint64_t* workspace_size, aclOpExecutor** executor,
                        const std::function<Job(Signature&)>& plan) {
  return aclnn_call(function, [&] {
    std::uint64_t& size = pointee(workspace_size, "workspaceSize");
    aclOpExecutor*& handle = pointee(executor, "executor");
    const auto made = std::make_shared<Executor>();
    made->operator_name = function;
    made->operator_name.remove_suffix(first_phase_suffix.size());
    made->job = plan(made->signature);
    handle = static_cast<aclOpExecutor*>(handles<Executor>().add(made));
    size = made->job.workspace_size;
  });
}

aclnnStatus second_phase(const char* function, void* workspace, std::uint64_t workspace_size, aclOpExecutor* executor,
                         aclrtStream stream) {
  return aclnn_call(function, [&] {
    const auto found = executor_of(executor);
    require(found->operator_name == function, "executor belongs to ", found->operator_name);
    const std::lock_guard lock(found->mutex);
    executor_of(executor);  // another thread may have used it up while this one waited for the lock
    enqueue(stream, function, prepare_run(found, workspace, workspace_size));
    if (!found->repeatable) handles<Executor>().remove(executor, "executor");
  });
}

}  // namespace tilewright::acl

using namespace tilewright::acl;

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return aclnn_call(__func__, [&] {
    const auto found = executor_of(executor);
    const std::lock_guard lock(found->mutex);
    found->repeatable = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return aclnn_call(__func__, [&] {
    const auto found = executor_of(executor);
    const std::lock_guard lock(found->mutex);
    handles<Executor>().remove(executor, "executor");
  });
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::inputs, executor, index, tensor, addr);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::outputs, executor, index, tensor, addr);
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::all, executor, index, tensor, addr);
}

aclnnStatus AclSetInputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::inputs, executor, index, tensor, addr);
}

aclnnStatus AclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::outputs, executor, index, tensor, addr);
}

aclnnStatus AclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::all, executor, index, tensor, addr);
}
