#include "volume.h"

#include <cstdlib>
#include <utility>

#include "activation.h"
#include "blocked.h"

namespace tilewright::python {
namespace {

TensorDesc with_batch(const TensorDesc& item) {
  TensorDesc batch(item.dtype, {1}, {0});
  for (int axis = 0; axis < item.rank(); ++axis) {
    batch.shape.push_back(item.shape[axis]);
    batch.strides.push_back(item.strides[axis]);
  }
  return batch.on(item.device);
}

TensorDesc without_batch(const TensorDesc& batch) {
  const auto rest = [](const Dims& dims) { return Dims(std::span(dims.begin() + 1, dims.end())); };
  return TensorDesc(batch.dtype, rest(batch.shape), rest(batch.strides)).on(batch.device);
}

}  // namespace

bool has_channels_last(const TensorDesc& desc) {
  bool several_voxels = false;
  for (int axis = 2; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1) continue;
    if (std::abs(desc.strides[axis]) < std::abs(desc.strides[1])) return false;
    several_voxels = true;
  }
  return several_voxels && desc.strides[1] != 0;
}

Size3 read_size3(Call& call, const char* name, nb::handle value) {
  const Dims values = call.per_axis(name, value, 3);
  return {values[0], values[1], values[2]};
}

ConvAlgorithm read_algorithm(Call& call, nb::handle value) {
  const std::string_view name = call.text("algorithm", value);
  if (name == "auto") return ConvAlgorithm::automatic;
  if (name == "direct") return ConvAlgorithm::direct;
  if (name == "winograd") return ConvAlgorithm::winograd;
  call.argument("algorithm", value).fail("must be 'auto', 'direct' or 'winograd', got '" + std::string(name) + "'");
}

Volumes::Volumes(Call& call, nb::handle x, nb::handle layout, nb::handle out_layout, nb::handle c0)
    : call_(call),
      input_(call.input("x", x)),
      input_format_(call.format("layout", layout)),
      output_format_(call.format("out_layout", out_layout.is_none() ? layout : out_layout)),
      follows_input_(out_layout.is_none()),
      unbatched_(!is_blocked(input_format_) && input_.desc().rank() == volume_rank - 1),
      c0_(call.optional_integer("c0", c0)) {
  input_ = {input_.data(), batched(input_.desc())};
}

OptionalInput Volumes::optional_input(const char* name, nb::handle value) {
  const OptionalInput input = call_.optional_input(name, value);
  if (!input.desc) return {};
  const TensorDesc desc = batched(*input.desc);
  return {desc, {input.tensor.data(), desc}};
}

BatchedOutput Volumes::output(const Dims& logical, nb::handle out, nb::handle out_dtype) {
  BatchedOutput result = batched_output("out", out, fresh_output(logical), out_dtype);
  if (is_blocked(output_format_)) check_c0(call_, c0_, "out", result.output.desc());
  return result;
}

std::optional<BatchedOutput> Volumes::statistics(const Dims& logical, nb::handle value) {
  const bool is_flag = nb::isinstance<nb::bool_>(value);
  if (!call_.given(value.is(nb::bool_(false)) ? nb::none() : value)) return {};
  return batched_output("statistics", is_flag ? nb::none() : value, {DType::f32, {logical[0], logical[1], 2}},
                        nb::none());
}

TensorDesc Volumes::batched(const TensorDesc& desc) const { return unbatched_ ? with_batch(desc) : desc; }

TensorDesc Volumes::fresh_output(const Dims& logical) const {
  const TensorDesc& x = input_.desc();
  const auto stored = [&](Format format, std::int64_t c0) {
    try {
      return TensorDesc(x.dtype, stored_shape(format, logical, c0));
    } catch (const Error& error) {
      call_.argument("out", nb::none()).fail(std::string("cannot be made: ") + error.what());
    }
  };
  const std::int64_t c0 = c0_.value_or(is_blocked(input_format_) ? x.shape.back() : default_c0(x.dtype));
  if (follows_input_ && input_format_ == Format::NCDHW && has_channels_last(x)) {
    return stored(Format::NDHWC, c0).permuted({0, 4, 1, 2, 3});
  }
  return stored(output_format_, c0);
}

BatchedOutput Volumes::batched_output(const char* name, nb::handle value, const TensorDesc& fresh, nb::handle dtype) {
  Output output = call_.output(value, unbatched_ ? without_batch(fresh) : fresh, dtype, name);
  const Tensor tensor(output.tensor.data(), batched(output.desc()));
  return {std::move(output), tensor};
}

NormInput read_norm(Call& call, Volumes& volumes, const NormValues& values) {
  const std::optional<std::int64_t> groups = call.optional_integer(values.groups.name, values.groups.value);
  if (groups && *groups < 1) values.groups.fail("must be positive or None, got " + std::to_string(*groups));
  const OptionalInput gamma = call.optional_input(values.weight.name, values.weight.value);
  const OptionalInput beta = call.optional_input(values.bias.name, values.bias.value);
  const OptionalInput statistics = volumes.optional_input(values.statistics.name, values.statistics.value);
  return {{statistics.desc, gamma.desc, beta.desc, groups.value_or(0), call.real(values.eps.name, values.eps.value),
           read_activation(call, values.activation.name, values.activation.value)},
          {statistics.tensor, gamma.tensor, beta.tensor}};
}

}  // namespace tilewright::python
