#include "tilewright/swin_block.h"

#include "core/check.h"
#include "cpu/swin/routines.h"
#include "ops/activation.h"
#include "ops/layer.h"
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
  const BlockProblem problem{
      checked_attention(windows, config.heads, checked_head_size(x.channels, config.heads), config.scale, config.bias),
      x, checked_output_map(config.output, windows, x.batch, x.channels), layers, config.activation};
  return std::make_shared<PlanImpl>(name, layers[0]->kernels().isa,
                                    std::vector<Parameter>{{"x", config.x, Parameter::read_in_place},
                                                           {"bias", config.bias},
                                                           {"output", config.output, Parameter::output}},
                                    plan_block(problem));
}

}  // namespace

SwinBlock::SwinBlock(const SwinBlockConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

void SwinBlock::run(const SwinBlockArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.bias, args.output}, workspace, threads);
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
    const std::array<Argument, 3> arguments{args.x, args.bias, args.output};
    const Operands operands = impl().check(arguments, workspace.get());
    if (routine.problem().x.batch == 0) return;
    routine.observe(operands, workspace.get(), threads,
                    [&](BlockProblem::Position position, const ConstTensor& input) { all[position]->observe(input); });
  });
}

}  // namespace tilewright
