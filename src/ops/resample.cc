#include "tilewright/resample.h"

#include <limits>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/resample.h"
#include "ops/activation.h"
#include "ops/volume.h"

namespace tilewright {
namespace {

using namespace detail;
using Rule = ResampleAxis::Rule;
using Blend = ResampleProblem::Blend;

constexpr std::string_view name = "resample";

/// Fills in a problem's axes, whose input extents are set.
class AxisMaker {
 public:
  AxisMaker(ResampleProblem& problem, int axes) : problem_(problem), axes_(axes) {}

  void operator()(const Pooling& pooling) const {
    const Size3 kernel = steps("kernel", pooling.kernel, 1);
    const Size3 stride = steps("stride", pooling.stride.value_or(pooling.kernel), 1);
    const Size3 padding = steps("padding", pooling.padding, 0);
    const Size3 dilation = steps("dilation", pooling.dilation, 1);
    set_blend(pooling.kind);
    require(pooling.kind == PoolKind::max || dilation == Size3(1), "an average must have a dilation of 1, got ",
            pooling.dilation);
    each_axis({Rule::window, {}, pooling.counts_padding}, [&](std::size_t axis, ConvAxis& along) {
      require(padding[axis] <= kernel[axis] / 2, "padding must be at most half the kernel, got ", pooling.padding,
              " and ", pooling.kernel);
      const Index room = along.input + 2 * padding[axis] - checked_mul(kernel[axis] - 1, dilation[axis]) - 1 +
                         (pooling.ceil_mode ? stride[axis] - 1 : 0);
      require(room >= 0 && along.input > 0, "the kernel ", pooling.kernel,
              " must fit in the padded input, got an extent of ", along.input);
      along = {along.input, room / stride[axis] + 1, kernel[axis], stride[axis], dilation[axis], padding[axis]};
      // No window may start in the padding after the input.
      if (pooling.ceil_mode && (along.output - 1) * along.stride >= along.input + along.padding) --along.output;
    });
  }

  void operator()(const AdaptivePooling& pooling) const {
    set_blend(pooling.kind);
    set_sizes(Rule::adaptive, pooling.size);
  }

  void operator()(const Resizing& resizing) const {
    require(resizing.mode <= ResizeMode::linear, "unknown mode of resizing ", static_cast<int>(resizing.mode));
    if (resizing.mode == ResizeMode::linear) {
      problem_.blend = Blend::linear;
      return set_sizes(resizing.align_corners ? Rule::linear_aligned : Rule::linear, resizing.size);
    }
    require(!resizing.align_corners, "align_corners is only for linear resizing");
    set_sizes(resizing.mode == ResizeMode::nearest ? Rule::nearest : Rule::nearest_exact, resizing.size);
  }

  void operator()(const Padding& padding) const {
    const Size3 before = per_axis("the padding before", padding.before, axes_, 0);
    const Size3 after = per_axis("the padding after", padding.after, axes_, 0);
    problem_.fill = padding.value;
    each_axis({Rule::pad, padding.mode}, [&](std::size_t axis, ConvAxis& along) {
      require(std::max(before[axis], after[axis]) <= max_elements &&
                  std::min(before[axis], after[axis]) >= -along.input && along.input + before[axis] + after[axis] >= 0,
              "an extent of ", along.input, " cannot be padded by ", before[axis], " and ", after[axis]);
      check_padding(padding.mode, before[axis], after[axis], along.input);
      along.output = along.input + before[axis] + after[axis];
      along.padding = before[axis];
    });
  }

 private:
  [[nodiscard]] Size3 steps(std::string_view parameter, const Sizes& values, Index least) const {
    const Size3 all = per_axis(parameter, values, axes_, least);
    check_steps(parameter, all, least);
    return all;
  }

  template <class Visit>
  void each_axis(const ResampleAxis& rule, const Visit& visit) const {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      problem_.axes[axis + 1] = rule;
      visit(axis, problem_.volumes.axes[axis + 1]);
    }
  }

  void set_blend(PoolKind kind) const {
    require(kind <= PoolKind::average, "unknown kind of pooling ", static_cast<int>(kind));
    problem_.blend = kind == PoolKind::max ? Blend::max : Blend::average;
    problem_.fill = -std::numeric_limits<float>::infinity();  // a dilated window can miss the input
  }

  void set_sizes(Rule rule, const Sizes& given) const {
    const Size3 sizes = steps("size", given, 1);
    each_axis({rule}, [&](std::size_t axis, ConvAxis& along) {
      require(along.input > 0, "input must have no spatial extent of 0");
      along.output = sizes[axis];
    });
  }

  ResampleProblem& problem_;
  int axes_;
};

/// With only its axes filled in.
ResampleProblem geometry_of(const ResampleConfig& config) {
  check_spatial("input", config.input);
  const Dims input = as_volume(config.input).shape;
  ResampleProblem problem;
  problem.volumes.axes = {ConvAxis{input[0], input[0]}, {input[2]}, {input[3]}, {input[4]}};
  problem.volumes.groups = input[1];
  std::visit(AxisMaker(problem, config.input.rank() - 2), config.resampling);
  return problem;
}

Dims volume_shape_of(const ConvProblem& volumes) {
  const PerAxis<ConvAxis>& axes = volumes.axes;
  return {axes[0].output, volumes.groups, axes[1].output, axes[2].output, axes[3].output};
}

std::shared_ptr<const PlanImpl> plan(const ResampleConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  ResampleProblem problem = geometry_of(config);
  ConvProblem& volumes = problem.volumes;
  const Dims shape = volume_shape_of(volumes);
  const auto layout_of = [&](std::string_view tensor, const TensorDesc& desc) {
    check_shape(tensor, desc, with_rank(shape, config.input.rank()));
    return volume_layout(tensor, {as_volume(desc), Format::NCDHW, shape});
  };
  const TensorDesc input = as_volume(config.input);
  volumes.input = volume_layout("input", {input, Format::NCDHW, input.shape});
  volumes.output = layout_of("output", config.output);
  check_writable("output", config.output);
  if (config.residual) volumes.residual = layout_of("residual", *config.residual);
  check_activation(config.activation);
  volumes.activation = config.activation;
  if (config.input_norm) volumes.input_norm = checked_norm(*config.input_norm, input.shape);
  if (config.statistics) {
    check_statistics("statistics", *config.statistics, shape);
    check_writable("statistics", *config.statistics);
    volumes.statistics = config.statistics;
  }
  const Norm norm = config.input_norm.value_or(Norm());
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"input", config.input},
                                                           no_parameter,
                                                           no_parameter,
                                                           {"output", config.output, Parameter::output},
                                                           {"residual", config.residual, Parameter::read_in_place},
                                                           {"statistics", config.statistics, Parameter::output},
                                                           {"input_norm.statistics", norm.statistics},
                                                           {"input_norm.gamma", norm.gamma},
                                                           {"input_norm.beta", norm.beta}},
                                    plan_resample(problem, kernels));
}

}  // namespace

Resample::Resample(const ResampleConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

Dims Resample::output_shape(const ResampleConfig& config) {
  return named(name, [&] { return with_rank(volume_shape_of(geometry_of(config).volumes), config.input.rank()); });
}

void Resample::run(const ResampleArgs& args, Workspace workspace, const Threads& threads) const {
  const NormArgs& norm = args.input_norm;
  impl().run({args.input, no_argument, no_argument, args.output, args.residual, args.statistics, norm.statistics,
              norm.gamma, norm.beta},
             workspace, threads);
}

void Resample::run(const ResampleArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
