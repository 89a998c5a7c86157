// What every plan holds, and the checks that every run makes.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/plan_facts.h"
#include "core/routine.h"
#include "cuda/backend.h"
#include "tilewright/format.h"

namespace tilewright::detail {

struct PackedData {
  std::string key;
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
};

/// A tensor that a plan expects.
struct Parameter {
  /// An input that is `read_in_place` may be the very same view as an output. A `scale` may hold scale words.
  enum Role { input, read_in_place, scale, weight, output };

  std::string_view name;
  std::optional<TensorDesc> desc;  ///< none if it must be left out
  Role role = input;
  std::string reading{};  ///< of a weight; see weight_parameter()
};

/// One stored tensor can stand for several weights, and a packed form holds just one of them. So a weight comes with
/// its *reading*, which becomes part of the packing key. Here that is the stored axes that a packing runs over, in the
/// order of the logical weight's. Strides are no part of it.
Parameter weight_parameter(std::string_view name, const TensorDesc& desc, const Dims& axes);
/// The same for a format that has lost the logical shape.
Parameter weight_parameter(std::string_view name, const TensorDesc& desc, Format format, const Dims& logical,
                           Index groups);

/// Throws unless all the parameters are on one device.
Device device_of(const std::vector<Parameter>& parameters);

/// Holds the place of an operand that an operator does not have.
inline const Parameter no_parameter{"an unused argument", {}};
inline const ConstTensor no_argument;

/// A tensor that a run was given.
struct Argument {
  Argument(const ConstTensor& given) : tensor(given) {}
  Argument(const Weight& given) : tensor(given.tensor()), packed(given.packed()) {}

  const ConstTensor& tensor;
  const PackedWeight* packed = nullptr;
};
using Arguments = std::span<const Argument>;

class PlanImpl final : public PlanFacts {
 public:
  /// Parameters are in the order of the routine's operands.
  PlanImpl(std::string_view name, Isa isa, std::vector<Parameter> parameters, std::unique_ptr<Routine> routine);

  [[nodiscard]] Isa isa() const override { return isa_; }
  [[nodiscard]] Device device() const override { return device_; }
  [[nodiscard]] std::string_view algorithm() const override { return routine_->name(); }
  [[nodiscard]] std::string tiles() const override { return routine_->tiles(); }
  [[nodiscard]] const Routine& routine() const { return *routine_; }
  [[nodiscard]] const std::string& packing_key() const { return packing_key_; }
  [[nodiscard]] WorkspaceSize workspace(const Threads& threads) const override { return needs_.total(threads.count()); }

  /// Throws unless the arguments are those planned for, and nothing that is written overlaps anything else.
  /// `written` narrows the output to those bytes, counted from its data pointer.
  [[nodiscard]] Operands check(Arguments arguments, Workspace workspace, std::optional<Range> written = {}) const;
  void run(Arguments arguments, Workspace workspace, const Threads& threads) const;
  void run(std::initializer_list<Argument> arguments, Workspace workspace, const Threads& threads) const {
    run(Arguments(arguments), workspace, threads);
  }
  [[nodiscard]] PackedWeight pack(const ConstTensor& weight, const Threads& threads) const;

 private:
  std::byte* check_tensor(std::size_t position, const ConstTensor& tensor) const;
  void check_overlaps(const Operands& operands, Workspace workspace, std::optional<Range> written) const;

  std::string_view name_;
  Isa isa_;
  Device device_;
  std::vector<Parameter> parameters_;
  std::vector<Range> spans_;
  std::unique_ptr<Routine> routine_;
  ScratchNeeds needs_;
  std::string packing_key_;
  bool has_output_ = false;
};

/// Runs `plan` in the calling thread's spare workspace, or in one that the stream borrows.
template <class Operator, class Args>
void run_in_own_workspace(const Operator& plan, const Args& args, const Threads& threads) {
  if (plan.device() == Device::cuda) {
    return gpu::with_workspace(plan.workspace(threads).most, threads.stream(),
                               [&](Workspace workspace) { plan.run(args, workspace, threads); });
  }
  const BorrowedWorkspace workspace(plan.workspace(threads).most);
  plan.run(args, workspace.get(), threads);
}

}  // namespace tilewright::detail
