#include "support/problem.h"

#include <algorithm>
#include <utility>

namespace tilewright::test {
namespace {

std::string joined(const Shape& values) {
  std::string text;
  for (const std::int64_t value : values) text += (text.empty() ? "" : ",") + std::to_string(value);
  return text;
}

}  // namespace

Problem::Problem(Random& random, std::string operator_name)
    : random_(random.next()), dense_(random.one_in(3)), operator_name_(std::move(operator_name)) {}

TestTensor Problem::make_tensor(const std::string& name, DType dtype, const Shape& shape, Use use) {
  const TensorDesc desc = dense_ ? TensorDesc(dtype, to_dims(shape)) : random_.strided(dtype, shape, use);
  note(name + "=" + std::string(name_of(dtype)) + "[" + joined(shape) + "]");
  if (!dense_) text_ += "/(" + joined(to_shape(desc.strides)) + ")";
  TestTensor tensor(desc.on(device), random_.guard());
  tensors_.push_back(tensor.view());
  return tensor;
}

TestTensor& Problem::add_blank_input(const std::string& name, DType dtype, const Shape& shape) {
  return inputs_.emplace_back(make_tensor(name, dtype, shape, Use::input));
}

Operand Problem::add_input(const std::string& name, DType dtype, const std::optional<Array>& values) {
  if (!values) {
    tensors_.emplace_back();
    return {};
  }
  TestTensor& tensor = add_blank_input(name, dtype, values->shape);
  tensor.write(*values);
  tensor.make_read_only();
  return {tensor.desc(), tensor.read()};
}

TensorDesc Problem::add_output(const std::string& name, DType dtype, const Shape& shape, Judge judge,
                               std::optional<InPlace> in_place) {
  outputs_.push_back({make_tensor(name, dtype, shape, Use::output), std::move(judge), std::move(in_place)});
  Output& output = outputs_.back();
  if (output.in_place) {
    tensors_[output.in_place->position] = output.tensor.view();
    output.tensor.write(output.in_place->values);
  }
  return output.tensor.desc();
}

void Problem::note(const std::string& name, const Shape& values) { note(name + "=" + joined(values)); }

void Problem::poison_outputs() {
  for (Output& output : outputs_) {
    output.tensor.poison();
    if (output.in_place) output.tensor.write(output.in_place->values);
  }
}

testing::AssertionResult Problem::outputs_are_right() const {
  for (const Output& output : outputs_) {
    testing::AssertionResult verdict = output.judge(output.tensor);
    if (!verdict) return verdict;
    if (!output.tensor.gaps_intact()) return testing::AssertionFailure() << "a byte outside an output was written";
  }
  return testing::AssertionSuccess();
}

bool Problem::outputs_untouched() const {
  return std::ranges::all_of(outputs_, [](const Output& output) { return output.tensor.untouched(); });
}

std::vector<Bits> Problem::output_bits() const {
  std::vector<Bits> bits;
  bits.reserve(outputs_.size());
  for (const Output& output : outputs_) bits.push_back(output.tensor.bits());
  return bits;
}

}  // namespace tilewright::test
