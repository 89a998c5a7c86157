// One call of an operator. A binding reads its arguments, fills the operator's config and runs the plan:
//
//   Call call("relu");
//   const ConstTensor input = call.input("x", x);
//   const Output output = call.output(out, {input.desc().dtype, input.desc().shape});
//   call.run(call.plan<Relu>(ReluConfig{input.desc(), output.desc()}), ReluArgs{input, output.tensor});
//   return call.result(output);
//
// Whatever a Call reads, other than addresses, becomes part of the key under which the plan is cached. So a config must
// depend on nothing but values that came from the Call.
#pragma once

#include <cstdint>
#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "array.h"
#include "constant.h"
#include "dry_run.h"
#include "gil.h"
#include "lru_cache.h"
#include "module.h"
#include "tilewright/cuda.h"
#include "tilewright/format.h"
#include "tilewright/plan.h"
#include "torch_array.h"

namespace tilewright::python {

/// An input that may be None, in the forms that a config and a run take.
struct OptionalInput {
  std::optional<TensorDesc> desc{};
  ConstTensor tensor{};
};

struct Output {
  [[nodiscard]] const TensorDesc& desc() const { return tensor.desc(); }

  Tensor tensor;
  nb::object object;
  ArrayKind kind;
  bool given;  ///< by the caller, as `out`
};

using PlanCache = LruCache<std::shared_ptr<const Plan>>;
PlanCache& plans();

class Call {
 public:
  explicit Call(const char* function);

  /// The first array read sets the kind and the device of the results.
  ConstTensor input(const char* name, nb::handle value);
  OptionalInput optional_input(const char* name, nb::handle value);

  /// Whether an optional argument is there.
  bool given(nb::handle value);
  bool flag(const char* name, nb::handle value);
  /// What allow_tf32() has set.
  bool tf32();
  std::int64_t integer(const char* name, nb::handle value);
  std::optional<std::int64_t> optional_integer(const char* name, nb::handle value);
  double real(const char* name, nb::handle value);
  std::string_view text(const char* name, nb::handle value);
  Format format(const char* name, nb::handle value);
  /// A sequence of integers.
  Dims dims(const char* name, nb::handle value);
  std::optional<Dims> optional_dims(const char* name, nb::handle value);
  /// `count` integers, for which a single one may stand.
  Dims per_axis(const char* name, nb::handle value, int count);
  /// The items of a sequence, which the caller then reads one by one. Empty if `value` is not a sequence.
  nb::tuple items(nb::handle value);

  /// `out` as it is, for the plan to check; or, if that is None, a new array. Its dtype is `out_dtype` unless that is
  /// None, and `fresh` is dense with its axes in any order.
  Output output(nb::handle out, const TensorDesc& fresh, nb::handle out_dtype = nb::none(), const char* name = "out");

  /// A function plans one type of operator.
  template <typename Operator, typename Config>
  Operator plan(const Config& config) {
    const auto cached = plans().get(key_, [&] { return std::make_shared<const Operator>(config); });
    if (dry_run_ != nullptr) dry_run_->stop(cached);
    return static_cast<const Operator&>(*cached);
  }

  /// For a plan that holds Layers, which a cache would keep alive. Such plans are cheap to make.
  template <typename Operator, typename Config>
  [[nodiscard]] Operator uncached_plan(const Config& config) const {
    if (dry_run_ != nullptr) dry_run_->stop(std::make_shared<const Operator>(config));
    return Operator(config);
  }

  /// The weight argument of a run: `tensor`, which input() gave for `value`, or its packed form if that is a Constant.
  Weight weight(const WeightedPlan& plan, nb::handle value, const ConstTensor& tensor);

  template <typename Operator, typename Args>
  void run(const Operator& plan, const Args& args) const {
    const Stream stream = device_ == Device::cuda ? current_stream() : Stream();
    const std::optional<Array> lent = torch_workspace(plan);
    const WithoutGil release;
    if (lent) {
      plan.run(args, Workspace(static_cast<std::byte*>(lent->tensor.data()), lent->tensor.desc().shape[0]), stream);
    } else {
      plan.run(args, stream);
    }
    if (waits_) cuda::synchronize(stream);
  }

  /// What Python gets back, after the run.
  [[nodiscard]] nb::object result(const Output& output) const;

  [[nodiscard]] Argument argument(const char* name, nb::handle value) const { return {function_, name, value}; }

 private:
  /// On a GPU, PyTorch's tensors get a workspace from PyTorch's cache. Unlike the library's own pool, that keeps no
  /// memory from the rest of the program.
  [[nodiscard]] std::optional<Array> torch_workspace(const Plan& plan) const;
  Tensor hold(Array&& array);
  void remember(std::int64_t value);
  void remember(const TensorDesc& desc);

  const char* function_;
  DryRun* dry_run_ = DryRun::active();
  std::string key_;
  nb::handle first_;
  ArrayKind kind_ = ArrayKind::numpy;
  Device device_ = Device::cpu;
  bool waits_ = false;  // DLPack has no way to tell a producer of work that is still queued
  std::forward_list<nb::object> leases_;
  std::forward_list<PackedWeight> packed_;
};

}  // namespace tilewright::python
