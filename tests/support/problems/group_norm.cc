#include "support/problems/group_norm.h"

#include "support/problems/trans_data.h"
#include "tilewright/group_norm.h"

namespace tilewright::test {
namespace {

/// Each channel has a mean and a spread of its own, so that pooling the wrong ones shows.
Array draw_input(Random& random, const GroupNormSpec& spec) {
  Array x = draw_values(random, spec.data, DType::f32, spec.shape);
  const Shape per_channel{spec.shape[0], spec.shape[1]};
  const Array means = random.reals(per_channel, -2, 2), spreads = random.reals(per_channel, 0.5, 3);
  const std::int64_t positions = spec.shape[2] * spec.shape[3] * spec.shape[4];
  for (std::int64_t i = 0; i < x.size(); ++i) x[i] = x[i] * spreads[i / positions] + means[i / positions];
  return x;
}

GroupNormArgs group_norm_args(const Call& call) { return {call[0], {call[1], call[2], call[3]}, call[4], call[5]}; }

}  // namespace

GroupNormSpec draw_group_norm_spec(Random& random, const Shape& shape) {
  GroupNormSpec spec{shape, draw_norm_spec(random, shape[1]), draw_volume_format(random), draw_volume_format(random),
                     random.pick({Residual::none, Residual::none, Residual::separate, Residual::in_place})};
  if (random.one_in(2)) spec.input_format = spec.output_format;
  spec.in_place = spec.residual != Residual::in_place && random.one_in(3);
  return spec;
}

Problem group_norm_problem(Random& random, const GroupNormSpec& spec) {
  Problem problem(random, "group_norm");
  problem.note("shape", spec.shape);
  TensorDraws draws(random, problem, spec.dtype);
  VolumeOutput output(draws, spec.output_format);
  const Format input_format = spec.in_place ? spec.output_format : spec.input_format;
  const reference::Storage storage = draw_storage(random, input_format);
  const Array values = draw_input(random, spec);
  const Operand x =
      spec.in_place ? output.add_in_place("input", values) : draws.add("input", draws.type(), storage, values);
  const AddedNorm added = add_norm(draws, spec.norm, *x.values);
  const Operand residual = output.add_residual(spec.residual, spec.shape, spec.data, spec.residual_type);
  const TensorDesc y = output.add(output.stored(added.values.plus(residual.values).activated(spec.norm.activation)));

  GroupNormConfig config{.input = x.desc.value_or(y),
                         .norm = added.norm,
                         .residual = spec.residual == Residual::in_place ? y : residual.desc,
                         .output = y,
                         .input_format = input_format,
                         .output_format = spec.output_format};
  if ((is_blocked(input_format) && is_blocked(spec.output_format)) || random.one_in(4)) {
    config.shape = to_dims(spec.shape);
  }
  problem.set_operator<GroupNorm>(config, group_norm_args);
  return problem;
}

}  // namespace tilewright::test
