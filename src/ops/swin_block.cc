#include "tilewright/swin_block.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/swin/routines.h"
#include "ops/activation.h"
#include "ops/layer.h"
#include "ops/volume.h"
#include "ops/windows.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "swin_block";
constexpr std::array<std::string_view, 4> layer_names{"qkv", "projection", "first", "second"};

std::array<SharedLayer, 4> checked_layers(const SwinBlockConfig& config, Index channels) {
  const SharedLayer first = checked_layer("first", config.first, channels);
  std::array layers{checked_layer("qkv", config.qkv, channels),
                    checked_layer("projection", config.projection, channels), first,
                    checked_layer("second", config.second, first->outputs())};
  const std::array outputs{3 * channels, channels, first->outputs(), channels};
  for (std::size_t index = 0; index < layers.size(); ++index) {
    require(layers[index]->outputs() == outputs[index], layer_names[index], " must give ", outputs[index],
            " channels, but gives ", layers[index]->outputs());
    check_same_isa(*first, *layers[index]);
  }
  check_chained(*first, *layers[BlockProblem::second]);
  return layers;
}

std::shared_ptr<const PlanImpl> plan(const SwinBlockConfig& config) {
  const Windows windows = windows_of(config);
  const MapLayout x = checked_map("x", config.x, windows);
  const std::array<SharedLayer, 4> layers = checked_layers(config, x.channels);
  check_activation(config.activation);
  const std::optional<SwinVersion2>& two = config.version2;
  BlockProblem problem{checked_attention(windows, config.heads, checked_head_size(x.channels, config.heads),
                                         two ? config.scale.value_or(1) : config.scale, config.bias),
                       x,
                       checked_output_map(config.output, windows, x.batch, x.channels),
                       layers,
                       config.activation,
                       two};
  problem.attention.mask = static_cast<float>(config.mask);
  require(std::isfinite(problem.attention.mask), "mask must be finite, got ", config.mask);
  if (two) {
    check_shape("head_scales", two->head_scales, {config.heads});
    check_float("head_scales", two->head_scales);
    check_shape("norms", two->norms, {4, x.channels});
    check_float("norms", two->norms);
    for (const double eps : two->eps) check_affine({}, {}, eps, x.channels);
  }
  return std::make_shared<PlanImpl>(
      name, layers[0]->kernels().isa,
      std::vector<Parameter>{{"x", config.x, Parameter::read_in_place},
                             {"bias", config.bias},
                             {"output", config.output, Parameter::output},
                             {"head_scales", two ? std::optional(two->head_scales) : std::nullopt},
                             {"norms", two ? std::optional(two->norms) : std::nullopt}},
      plan_block(problem));
}

}  // namespace

SwinBlock::SwinBlock(const SwinBlockConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

void SwinBlock::run(const SwinBlockArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.bias, args.output, args.head_scales, args.norms}, workspace, threads);
}

void SwinBlock::run(const SwinBlockArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

void SwinBlock::observe(const SwinBlockArgs& args, const SwinBlockCalibrations& calibrations,
                        const Threads& threads) const {
  const auto& routine = static_cast<const BlockRoutine&>(impl().routine());
  const std::array all{&calibrations.qkv, &calibrations.projection, &calibrations.first, &calibrations.second};
  named(name, [&] {
    for (std::size_t index = 0; index < all.size(); ++index) {
      const PackedLayer& layer = *routine.problem().layers[index];
      require_type(!layer.is_int8(), "only float layers can be observed, but ", layer_names[index], " is int8");
      require(all[index]->channels() == layer.inputs(), "the calibration of ", layer_names[index], " must have ",
              layer.inputs(), " channels, got ", all[index]->channels());
    }
    const BorrowedWorkspace workspace(this->workspace(threads).most);
    const std::array<Argument, 5> arguments{args.x, args.bias, args.output, args.head_scales, args.norms};
    const Operands operands = impl().check(arguments, workspace.get());
    if (routine.problem().x.batch == 0) return;
    routine.observe(operands, workspace.get(), threads,
                    [&](BlockProblem::Position position, const ConstTensor& input) { all[position]->observe(input); });
  });
}

}  // namespace tilewright
