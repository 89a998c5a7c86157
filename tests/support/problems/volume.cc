#include "support/problems/volume.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/norm.h"
#include "reference/numbers.h"
#include "support/problems/trans_data.h"

namespace tilewright::test {

using std::int64_t;

Activation draw_activation(Random& random) {
  return {activation_kinds[random.integer(0, std::ssize(activation_kinds) - 1)], random.pick({0.01F, 0.2F, -1.5F})};
}

std::string describe(const Activation& activation) {
  const Activation::Traits traits = Activation::traits_of(activation.kind);
  return std::string(traits.name) + (traits.parameter.empty() ? "" : "(" + std::to_string(activation.slope) + ")");
}

TensorDraws::TensorDraws(Random& random, Problem& problem, std::optional<DType> dtype)
    : random_(random), problem_(problem), usual_(dtype.value_or(random.float_type())), fixed_(dtype.has_value()) {}

DType TensorDraws::type() { return !fixed_ && random_.one_in(5) ? random_.float_type() : usual_; }

Operand TensorDraws::add(const std::string& name, DType dtype, const reference::Storage& storage,
                         const Array& logical) {
  problem_.note(std::string(name_of(storage.format)));
  TestTensor& tensor = problem_.add_blank_input(name, dtype, reference::stored_shape(storage, logical.shape));
  // Along a zero stride, padding shares its address with real elements.
  const bool broadcast = std::ranges::count(tensor.desc().strides, 0) > 0;
  tensor.write(reference::pack(storage, logical, broadcast ? 1.0 : NAN));
  tensor.make_read_only();
  return {tensor.desc(), reference::unpack(storage, tensor.read(), logical.shape)};
}

Operand TensorDraws::add(const std::string& name, Format format, const Shape& shape, Data data, int64_t groups) {
  const DType dtype = type();
  const reference::Storage storage = draw_storage(random_, format, groups);
  return add(name, dtype, storage, draw_values(random_, data, dtype, shape));
}

Operand TensorDraws::add_optional(const std::string& name, int64_t size, Data data) {
  return random_.one_in(3) ? problem_.add_input(name, usual_, {}) : add(name, Format::ND, {size}, data);
}

VolumeOutput::VolumeOutput(TensorDraws& draws, Format format)
    : draws_(draws), dtype_(draws.type()), storage_(draw_storage(draws.random(), format)) {}

Operand VolumeOutput::add_in_place(const std::string& name, const Array& logical) {
  Problem& problem = draws_.problem();
  problem.note(name + "=output");
  in_place_ = {problem.call().tensors.size(), reference::pack(storage_, logical, NAN)};
  problem.add_input(name, dtype_, {});
  return {.values = reference::round_to(dtype_, logical)};
}

Operand VolumeOutput::add_residual(Residual residual, const Shape& shape, Data data, std::optional<DType> dtype) {
  if (residual == Residual::none) return draws_.problem().add_input("residual", dtype_, {});
  const Array values = draw_values(draws_.random(), data, dtype_, shape);
  if (residual == Residual::in_place) return add_in_place("residual", values);
  return draws_.add("residual", dtype.value_or(draws_.type()), storage_, values);
}

Expected VolumeOutput::stored(Expected logical) const {
  logical.values = reference::pack(storage_, logical.values);
  logical.slack = reference::pack(storage_, logical.slack);
  return logical;
}

TensorDesc VolumeOutput::add(const Expected& stored) {
  draws_.problem().note(std::string(name_of(storage_.format)));
  return draws_.problem().add_output("output", dtype_, stored.values.shape, stored, std::move(in_place_));
}

NormSpec draw_norm_spec(Random& random, int64_t channels) {
  int64_t groups = random.one_in(3) ? 0 : random.integer(1, channels);
  while (groups > 0 && channels % groups != 0) --groups;
  return {groups, random.one_in(2), draw_activation(random)};
}

AddedNorm add_norm(TensorDraws& draws, const NormSpec& spec, const Array& x) {
  Random& random = draws.random();
  const int64_t channels = x.shape[1], groups = spec.groups == 0 ? channels : spec.groups;
  std::optional<Array> parts;
  if (spec.has_statistics) {
    parts = random.reals({x.shape[0], channels, 2});
    for (int64_t i = 1; i < parts->size(); i += 2) (*parts)[i] += 1.1;
  }
  const Operand given = draws.problem().add_input("norm_statistics", DType::f32, parts);
  const Operand gamma = draws.add_optional("gamma", channels, Data::reals);
  const Operand beta = draws.add_optional("beta", channels, Data::reals);
  const double eps = random.pick({1e-5, 0.25});
  draws.problem().note("norm_groups", {spec.groups});
  draws.problem().note("eps=" + std::to_string(eps) + " norm_activation=" + describe(spec.activation));

  const Array statistics =
      given.values ? reference::pool_statistics(*given.values, groups) : reference::statistics(x, groups);
  // The mean is a float32, so its error is relative to itself and not to the spread.
  const Array standard = reference::normalize(x, statistics, eps);
  const Array offset = reference::normalize(Array(x.shape), statistics, eps);
  const int64_t positions = reference::element_count({x.shape.begin() + 2, x.shape.end()});
  Array magnitude(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t channel = i / positions % channels;
    magnitude[i] = (1 + std::abs(standard[i])) * (1 + std::abs(offset[i]));
    if (gamma.values) magnitude[i] *= std::abs((*gamma.values)[channel]);
    if (beta.values) magnitude[i] += std::abs((*beta.values)[channel]);
  }
  return {{given.desc, gamma.desc, beta.desc, spec.groups, eps, spec.activation},
          Expected::summed(reference::normalize(x, statistics, eps, gamma.values, beta.values), magnitude, 16)};
}

}  // namespace tilewright::test
