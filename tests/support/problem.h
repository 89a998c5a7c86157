// A problem is one call of one operator: its tensors, a way to plan it, and a judge for each output. Whatever holds for
// every operator is tested once, against this form.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "support/random.h"
#include "support/test_tensor.h"
#include "tilewright/plan.h"

namespace tilewright::test {

/// The arguments of one run.
struct Call {
  std::vector<Tensor> tensors{};  ///< in the order that the problem added them
  std::optional<Workspace> workspace{};
  Threads threads{};
  std::optional<PackedWeight> packed{};

  const Tensor& operator[](int position) const { return tensors[position]; }
  [[nodiscard]] Weight weight(int position) const { return packed ? Weight(*packed) : Weight(tensors[position]); }
};

struct Planned {
  Plan plan;
  std::function<void(const Call&)> run;
  std::function<PackedWeight(const Threads&)> pack{};  ///< empty for an operator without a weight
};

/// `bind` turns a Call into the operator's Args.
template <class Op, class Bind>
Planned planned(const Op& op, Bind bind) {
  return {op, [op, bind](const Call& call) {
            if (call.workspace) return op.run(bind(call), *call.workspace, call.threads);
            op.run(bind(call), call.threads);
          }};
}

/// An input as the plan and the reference see it. Both are empty for an optional one that is left out.
struct Operand {
  std::optional<TensorDesc> desc{};
  std::optional<Array> values{};
};

using Judge = std::function<testing::AssertionResult(const TestTensor&)>;

class Problem {
 public:
  /// An input that is the very same view as an output.
  struct InPlace {
    std::size_t position;  ///< in the call
    Array values;
  };

  struct Output {
    TestTensor tensor;
    Judge judge;
    std::optional<InPlace> in_place;
  };

  /// Draws whether all tensors are dense, as the fast paths need, or each has strides of its own.
  Problem(Random& random, std::string operator_name);

  /// The device that the tensors of new problems claim to be on. Their memory is the host's all the same.
  static inline Device device = Device::cpu;

  /// Overrides that draw for the tensors still to come.
  void use_dense_tensors() { dense_ = true; }

  /// Inputs are added before outputs, and become read-only.
  Operand add_input(const std::string& name, DType dtype, const std::optional<Array>& values);
  TestTensor& add_blank_input(const std::string& name, DType dtype, const Shape& shape);
  TensorDesc add_output(const std::string& name, DType dtype, const Shape& shape, Judge judge,
                        std::optional<InPlace> in_place = {});
  /// Adds a parameter to the text.
  void note(const std::string& name, const Shape& values);
  void note(const std::string& words) { text_ += " " + words; }

  /// `bind` turns a Call into Op's Args, in which the weight, if there is one, is at `weight_position`.
  template <class Op, class Config, class Bind>
  void set_operator(const Config& config, Bind bind, int weight_position = 0) {
    planner_ = [config, bind, weight = tensors_[weight_position]](Isa isa) {
      Config forced = config;
      forced.isa = isa;
      const Op op(forced);
      Planned result = planned(op, bind);
      if constexpr (std::is_base_of_v<WeightedPlan, Op>) {
        result.pack = [op, weight](const Threads& threads) { return op.pack(weight, threads); };
      }
      return result;
    };
  }
  /// For an operator whose config has no instruction set of its own.
  void set_planner(std::function<Planned(Isa)> planner) { planner_ = std::move(planner); }

  [[nodiscard]] const std::string& operator_name() const { return operator_name_; }
  [[nodiscard]] std::string text() const { return operator_name_ + text_; }
  [[nodiscard]] Planned plan(Isa isa = Isa::automatic) const { return planner_(isa); }
  /// A call on this problem's own tensors. The outputs are the last.
  [[nodiscard]] Call call() const { return {tensors_}; }
  [[nodiscard]] std::vector<Output>& outputs() { return outputs_; }

  /// An output that is also an input gets that input's values back.
  void poison_outputs();
  /// Whether each output satisfies its judge, with the gaps between its elements unwritten.
  [[nodiscard]] testing::AssertionResult outputs_are_right() const;
  [[nodiscard]] bool outputs_untouched() const;
  [[nodiscard]] std::vector<Bits> output_bits() const;

 private:
  TestTensor make_tensor(const std::string& name, DType dtype, const Shape& shape, Use use);

  Random random_;
  bool dense_;
  std::string operator_name_;
  std::string text_;
  std::vector<Tensor> tensors_;
  std::vector<TestTensor> inputs_;
  std::vector<Output> outputs_;
  std::function<Planned(Isa)> planner_;
};

}  // namespace tilewright::test
