#include "tilewright/trans_data.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/trans_data.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "trans_data";

Dims shape_of(const TransDataConfig& config) {
  if (config.shape) return *config.shape;
  if (!is_blocked(config.input_format)) return logical_shape(config.input_format, config.input.shape);
  return logical_shape(config.output_format, config.output.shape);
}

std::shared_ptr<const PlanImpl> plan(const TransDataConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  check_desc("input", config.input);
  check_desc("output", config.output);
  const DType dtype = config.input.dtype;
  require_type(size_of(dtype) <= 4, "elements must have 1, 2 or 4 bytes, got ", dtype);
  require_type(config.output.dtype == dtype, "input and output must be of one type, got ", dtype, " and ",
               config.output.dtype);
  const bool grouped = is_fractal_z(config.input_format) || is_fractal_z(config.output_format);
  require(config.groups == 1 || grouped, "groups must be 1 unless a format is FRACTAL_Z or FRACTAL_Z_3D, got ",
          config.groups);
  const Dims shape = shape_of(config);
  const TransDataProblem problem{dtype, shape, config.groups,
                                 layout_of("input", config.input, config.input_format, shape, config.groups),
                                 layout_of("output", config.output, config.output_format, shape, config.groups)};
  check_writable("output", config.output);
  const std::vector<Parameter> parameters{{"input", config.input}, {"output", config.output, Parameter::output}};
  return std::make_shared<PlanImpl>(
      name, kernels.isa, parameters,
      device_of(parameters) == Device::cuda ? gpu::plan_trans_data(problem) : plan_trans_data(problem, kernels));
}

}  // namespace

TransData::TransData(const TransDataConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

void TransData::run(const TransDataArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output}, workspace, threads);
}

void TransData::run(const TransDataArgs& args, const Threads& threads) const { run(args, {}, threads); }

}  // namespace tilewright
