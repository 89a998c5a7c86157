#include "graph/steps.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/volume.h"
#include "tilewright/channel_norm.h"
#include "tilewright/linear.h"
#include "tilewright/matmul.h"
#include "tilewright/pointwise.h"
#include "tilewright/softmax.h"

namespace tilewright::detail {
namespace {

using MaybePlace = std::optional<Place>;

std::optional<TensorDesc> desc_at(const MaybePlace& place) { return place ? std::optional(place->desc) : std::nullopt; }

MaybePlace volume_at(MaybePlace place) {
  if (place) place->desc = as_volume(place->desc);
  return place;
}

/// The norm and the activation in a gather.
struct GatheredNorm {
  [[nodiscard]] NormArgs args(const Frame& frame) const {
    return {written ? frame[written] : fixed.tensor, gamma.tensor, beta.tensor};
  }

  std::optional<Norm> config{};
  MaybePlace written{};  ///< statistics, by an earlier step
  Held fixed{};          ///< statistics
  Held gamma{};
  Held beta{};
};

/// BatchNorms after a convolution, as (sum + bias) * scale + shift. Taking the first mean off before the scaling keeps
/// the digits that a large mean would cancel.
struct Scaling {
  Scaling(const node::Convolve& conv, Index channels) {
    std::vector<float> biases = floats_of(conv.bias, channels, 0);
    std::vector<double> scales(biases.size(), 1);
    std::vector<double> shifts(biases.size(), 0);
    for (const Normalization& norm : conv.batch_norms) {
      const std::vector<float> mean = floats_of(norm.mean, channels, 0);
      const std::vector<float> variance = floats_of(norm.variance, channels, 1);
      const std::vector<float> gamma = floats_of(norm.gamma, channels, 1);
      const std::vector<float> beta = floats_of(norm.beta, channels, 0);
      const bool is_first = &norm == conv.batch_norms.data();
      for (std::size_t channel = 0; channel < biases.size(); ++channel) {
        const double gain = gamma[channel] / std::sqrt(variance[channel] + norm.eps);
        if (is_first) biases[channel] -= mean[channel];
        scales[channel] *= gain;
        shifts[channel] = (is_first ? 0 : (shifts[channel] - mean[channel]) * gain) + beta[channel];
      }
    }
    const TensorDesc desc(DType::f32, {channels});
    bias = hold(std::move(biases), desc);
    scale = hold({scales.begin(), scales.end()}, desc);
    shift = hold({shifts.begin(), shifts.end()}, desc);
  }
  explicit Scaling(Held only_bias) : bias(std::move(only_bias)) {}

  Held bias;
  Held scale;
  Held shift;
};

/// Has one overload for each kind of node.
class StepMaker {
 public:
  StepMaker(const Nodes& nodes, const Places& places, const StepOptions& options, NodeId id, std::vector<Step>& steps)
      : places_(places),
        options_(options),
        id_(id),
        node_(nodes.all[id]),
        steps_(steps),
        output_(places.values[id]),
        statistics_(places.statistics[id]) {
    if (!node_.operands.empty()) input_ = places.values[node_.operands[0]];
    if (node_.residual) residual_ = places.values[*node_.residual];
  }

  void operator()(const node::Input& /*input*/) const {}
  void operator()(const node::Constant& /*constant*/) const {}
  void operator()(const node::Select& /*select*/) const {}
  void operator()(const node::Reshape& /*reshape*/) const {}

  void operator()(node::Convolve conv) const {
    const Held weight = conv.weight.desc().is_dense() ? Held{conv.weight} : copy_of(conv.weight);
    const Scaling scaling = conv.batch_norms.empty() ? Scaling(keep(conv.bias)) : Scaling(conv, node_.value.shape[1]);
    conv.weight = weight.tensor;
    conv.bias = scaling.bias.tensor;
    const WeightedPlan plan = conv.transposed ? add_transposed(conv, scaling) : add_convolution(conv, scaling);
    Step& step = steps_.back();
    step.filters = {plan, weight, conv.identity};
    if (!conv.batch_norms.empty()) step.summary.fused.emplace_back("BatchNorm");
    if (conv.absorbed_padding) step.summary.fused.emplace_back("padding");
    if (conv.upsample != Size3(1)) step.summary.fused.emplace_back("upsampling");
  }

  void operator()(const node::Product& /*product*/) const {
    const MaybePlace right = places_.values[node_.operands[1]];
    const Matmul plan({.a = input_->desc, .b = right->desc, .output = output_->desc, .isa = options_.isa});
    add("matmul", plan, [plan, right, left = input_, output = output_](const Frame& frame, const Step&) {
      plan.run({.a = frame[left], .b = frame[right], .output = frame[output]}, frame.scratch, frame.threads);
    });
  }

  void operator()(const node::Apply& apply) const {
    const Linear plan({.x = input_->desc, .layer = apply.layer, .output = output_->desc});
    add("layer", plan, [plan, input = input_, output = output_](const Frame& frame, const Step&) {
      plan.run({.x = frame[input], .output = frame[output]}, frame.scratch, frame.threads);
    });
  }

  void operator()(node::Block block) const {
    const std::array held{keep(block.constants.bias), keep(block.constants.head_scales), keep(block.constants.norms)};
    block.constants = {.bias = held[0].tensor, .head_scales = held[1].tensor, .norms = held[2].tensor};
    const SwinBlock plan = block.plan(input_->desc, output_->desc);
    add("swin_block", plan, [plan, held, input = input_, output = output_](const Frame& frame, const Step&) {
      plan.run({frame[input], held[0].tensor, frame[output], held[1].tensor, held[2].tensor}, frame.scratch,
               frame.threads);
    });
  }

  void operator()(const node::Pass& /*pass*/) const {
    if (!node_.input_norm) {
      return add_pointwise(residual_ ? "add" : (node_.activation.kind == Activation::Kind::none ? "copy" : "activate"),
                           BinaryOp::add, input_, residual_, output_);
    }
    const GatheredNorm norm = gathered_norm(node_.activation);
    const MaybePlace input = volume_at(input_);
    const MaybePlace residual = volume_at(residual_);
    const MaybePlace output = volume_at(output_);
    const GroupNorm plan({.input = input->desc,
                          .norm = *norm.config,
                          .residual = desc_at(residual),
                          .output = output->desc,
                          .isa = options_.isa});
    add("norm", plan, [=](const Frame& frame, const Step&) {
      plan.run({frame[input], norm.args(frame), frame[residual], frame[output]}, frame.scratch, frame.threads);
    });
  }

  void operator()(const node::Combine& combine) const {
    add_pointwise(name_of(combine.op), combine.op, input_, places_.values[node_.operands[1]], output_);
  }

  void operator()(const node::Resample& resample) const {
    const GatheredNorm norm = gathered_norm(node_.input_activation);
    const Resample plan({input_->desc, resample.how, output_->desc, desc_at(residual_), node_.activation,
                         desc_at(statistics_), norm.config, options_.isa});
    add(kind_of(resample.how), plan,
        [plan, norm, input = input_, output = output_, residual = residual_, statistics = statistics_](
            const Frame& frame, const Step&) {
          plan.run({frame[input], frame[output], frame[residual], frame[statistics], norm.args(frame)}, frame.scratch,
                   frame.threads);
        });
  }

  void operator()(const node::ChannelNorm& norm) const {
    const Held gamma = norm.gamma.owner ? norm.gamma : keep(norm.gamma.tensor);
    const Held beta = norm.beta.owner ? norm.beta : keep(norm.beta.tensor);
    const ChannelNorm plan({input_->desc, desc_of(gamma.tensor), desc_of(beta.tensor), output_->desc, norm.axis,
                            norm.rms, norm.eps, node_.activation, options_.isa, norm.eps_is_least});
    add(norm.rms ? "rms_norm" : "layer_norm", plan,
        [plan, gamma, beta, input = input_, output = output_](const Frame& frame, const Step&) {
          plan.run({frame[input], gamma.tensor, beta.tensor, frame[output]}, frame.scratch, frame.threads);
        });
  }

  void operator()(const node::Softmax& softmax) const {
    const ChannelSoftmax plan({input_->desc, output_->desc, softmax.axis, options_.isa});
    add("softmax", plan, [plan, input = input_, output = output_](const Frame& frame, const Step&) {
      plan.run({frame[input], frame[output]}, frame.scratch, frame.threads);
    });
  }

  void operator()(const node::Concatenate& joins) const {
    Index first = 0;
    for (const NodeId id : node_.operands) {
      const Place& part = places_.values[id];
      const Place slice = output_->slice(joins.axis, first, part.desc.shape[joins.axis]);
      first += part.desc.shape[joins.axis];
      if (part != slice) {
        add_pointwise("copy", BinaryOp::add, part, {}, slice);
        steps_.back().summary.bytes = 2 * size_bytes(part.desc);
      } else if (const auto maker = std::ranges::find(steps_, id, &Step::node);
                 maker != steps_.end() && maker->summary.operation != "copy") {
        maker->summary.fused.emplace_back("concatenation");
      }
    }
  }

 private:
  [[nodiscard]] Held keep(const ConstTensor& tensor) const { return options_.borrows ? Held{tensor} : copy_of(tensor); }

  [[nodiscard]] GatheredNorm gathered_norm(const Activation& activation) const {
    if (!node_.input_norm && activation.kind == Activation::Kind::none) return {};
    const Normalization given = node_.input_norm.value_or(Normalization());
    GatheredNorm norm{.gamma = keep(given.gamma), .beta = keep(given.beta)};
    if (node_.needs_statistics()) {
      norm.written = places_.statistics[node_.operands[0]];
    } else {
      // An activation alone comes after the norm that changes nothing.
      const Index channels = input_->desc.shape[1];
      std::vector<float> moments = floats_of(given.mean, channels, 0);
      const std::vector<float> variances = floats_of(given.variance, channels, 1);
      moments.insert(moments.end(), variances.begin(), variances.end());
      norm.fixed = hold(std::move(moments), {DType::f32, {input_->desc.shape[0], channels, 2}, {0, 1, channels}});
    }
    norm.config = {norm.written ? norm.written->desc : desc_of(norm.fixed.tensor),
                   desc_of(norm.gamma.tensor),
                   desc_of(norm.beta.tensor),
                   given.groups,
                   given.eps,
                   activation};
    return norm;
  }

  [[nodiscard]] WeightedPlan add_convolution(const node::Convolve& conv, const Scaling& scaling) const {
    const GatheredNorm norm = gathered_norm(node_.input_activation);
    const MaybePlace residual = volume_at(residual_);
    Conv3dConfig config = conv_config(conv, input_->desc, output_->desc);
    config.isa = options_.isa;
    config.residual = desc_at(residual);
    config.activation = node_.activation;
    config.statistics = desc_at(statistics_);
    config.input_norm = norm.config;
    config.scaled = !conv.batch_norms.empty();
    config.packing_share = options_.packing_share;
    config.packs_for_size = true;
    Conv3d plan(config);
    add("conv", plan,
        [plan, norm, scaling, residual, input = volume_at(input_), output = volume_at(output_),
         statistics = statistics_](const Frame& frame, const Step& step) {
          plan.run({frame[input], step.filters->argument(), scaling.bias.tensor, frame[output], frame[residual],
                    frame[statistics], norm.args(frame), scaling.scale.tensor, scaling.shift.tensor},
                   frame.scratch, frame.threads);
        });
    return plan;
  }

  [[nodiscard]] WeightedPlan add_transposed(const node::Convolve& conv, const Scaling& scaling) const {
    ConvTranspose3dConfig config = transposed_config(conv, input_->desc, output_->desc);
    config.isa = options_.isa;
    config.activation = node_.activation;
    config.scaled = !conv.batch_norms.empty();
    ConvTranspose3d plan(config);
    add("conv_transpose", plan,
        [plan, scaling, input = volume_at(input_), output = volume_at(output_)](const Frame& frame, const Step& step) {
          plan.run({frame[input], step.filters->argument(), scaling.bias.tensor, frame[output], scaling.scale.tensor,
                    scaling.shift.tensor},
                   frame.scratch, frame.threads);
        });
    return plan;
  }

  void add_pointwise(std::string_view operation, BinaryOp op, const MaybePlace& a, const MaybePlace& b,
                     const MaybePlace& output) const {
    const Pointwise plan({a->desc, desc_at(b), output->desc, op, node_.activation, options_.isa});
    add(operation, plan, [=](const Frame& frame, const Step&) {
      plan.run({frame[a], frame[b], frame[output]}, frame.threads);
    });
  }

  void add(std::string_view operation, const Plan& plan, std::function<void(const Frame&, const Step&)> run) const {
    NetworkStep summary{node_.name, std::string(operation), std::string(plan.algorithm()),
                        {},         node_.value.shape,      size_bytes(output_->desc)};
    for (const NodeId read : node_.reads()) summary.bytes += size_bytes(places_.values[read].desc);
    const auto note = [&](bool holds, const char* word) {
      if (holds) summary.fused.emplace_back(word);
    };
    note(node_.input_norm && operation != "norm", "input norm");
    note(node_.input_activation.kind != Activation::Kind::none, "input activation");
    note(residual_ && operation != "add", "residual");
    note(node_.activation.kind != Activation::Kind::none && operation != "activate", "activation");
    note(statistics_.has_value(), "statistics");
    steps_.push_back({id_, plan, std::move(run), std::move(summary)});
  }

  const Places& places_;
  const StepOptions& options_;
  NodeId id_;
  const Node& node_;
  std::vector<Step>& steps_;
  MaybePlace input_;
  MaybePlace residual_;
  MaybePlace output_;
  MaybePlace statistics_;
};

}  // namespace

Tensor Frame::operator[](const std::optional<Place>& place) const {
  if (!place) return {};
  const Buffer& buffer = buffers[place->buffer];
  const auto at = [&](const void* start) {
    // An empty tensor may have no address.
    return Tensor(start != nullptr ? static_cast<std::byte*>(const_cast<void*>(start)) + place->offset : nullptr,
                  place->desc);
  };
  switch (buffer.kind) {
    case Buffer::Kind::input:
      return at(inputs[buffer.number].data());
    case Buffer::Kind::output:
      return at(outputs[buffer.number].data());
    case Buffer::Kind::constant:
      return at(constants[buffer.number].tensor.data());
    case Buffer::Kind::arena:
      break;
  }
  return at(arena + buffer.offset);
}

std::vector<Step> plan_steps(const Nodes& nodes, const Places& places, const StepOptions& options) {
  std::vector<Step> steps;
  steps.reserve(nodes.all.size());
  for (NodeId id = 0; id < nodes.all.size(); ++id) {
    named("node '" + nodes.all[id].name + "'",
          [&] { std::visit(StepMaker(nodes, places, options, id, steps), nodes.all[id].operation); });
  }
  return steps;
}

}  // namespace tilewright::detail
