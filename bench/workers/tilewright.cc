// Tilewright from C++: plans, packed weights and the workspace are made before the timing.
#include "tilewright/tilewright.h"

#include "ascendc.h"
#include "serve.h"

namespace {

namespace tw = tilewright;
using bench::Job;
using bench::Routes;

tw::DType dtype_of(const std::string& name) {
  for (const auto dtype : {tw::DType::f32, tw::DType::f16, tw::DType::bf16, tw::DType::i8, tw::DType::i32}) {
    if (tw::name_of(dtype) == name) return dtype;
  }
  throw bench::Unsupported(name);
}

/// The array of that name, or the view that stands for an absent argument.
tw::Tensor tensor(const Job& job, const std::string& name) {
  if (!job.has(name)) return {};
  const bench::Array& array = job[name];
  return {array.data(), {dtype_of(array.dtype), tw::Dims(array.shape), tw::Dims(array.strides)}};
}

tw::Size3 size3(const bench::Indices& values) { return {values.at(0), values.at(1), values.at(2)}; }

/// `owned` keeps alive whatever `args` points to.
template <class Plan, class Args>
Routes route(const Plan& plan, const Args& args, const std::shared_ptr<void>& owned = {}) {
  const std::size_t bytes = plan.workspace().most;
  const auto run = [plan, args, owned, bytes, memory = bench::allocate(bytes)] {
    plan.run(args, {memory.get(), bytes});
  };
  return {{std::string(plan.algorithm()), run, bytes}};
}

template <class Plan, class Args>
Routes packed_route(const Plan& plan, Args args, tw::Weight Args::*weight) {
  const auto packed = std::make_shared<tw::PackedWeight>(plan.pack((args.*weight).tensor()));
  args.*weight = *packed;
  return route(plan, args, packed);
}

Routes conv3d(const Job& job) {
  const auto x = tensor(job, "x"), weight = tensor(job, "weight"), bias = tensor(job, "bias"), y = tensor(job, "y");
  const tw::Size3 padding = size3(job.integers("padding"));
  const tw::Conv3d plan({.input = x.desc(),
                         .weight = weight.desc(),
                         .bias = bias.desc(),
                         .output = y.desc(),
                         .stride = size3(job.integers("stride")),
                         .padding = {padding, padding},
                         .dilation = job.integer("dilation"),
                         .groups = job.integer("groups")});
  const tw::Conv3dArgs args{.input = x, .weight = weight, .bias = bias, .output = y};
  return packed_route(plan, args, &tw::Conv3dArgs::weight);
}

Routes blocked_conv3d(const Job& job) {
  const auto x = tensor(job, "x"), weight = tensor(job, "weight"), bias = tensor(job, "bias"), y = tensor(job, "y");
  const tw::Size3 padding = size3(job.integers("padding"));
  const bench::Indices shape = job.integers("weight_shape");
  const tw::Conv3d plan({.input = x.desc(),
                         .weight = weight.desc(),
                         .bias = bias.desc(),
                         .output = y.desc(),
                         .stride = size3(job.integers("stride")),
                         .padding = {padding, padding},
                         .input_format = tw::Format::NDC1HWC0,
                         .weight_format = tw::Format::FRACTAL_Z_3D,
                         .output_format = tw::Format::NDC1HWC0,
                         .weight_shape = tw::Dims(shape)});
  const tw::Conv3dArgs args{.input = x, .weight = weight, .bias = bias, .output = y};
  return job.integer("constant") != 0 ? packed_route(plan, args, &tw::Conv3dArgs::weight) : route(plan, args);
}

Routes matmul(const Job& job) {
  const auto a = tensor(job, "a"), b = tensor(job, "b"), scale = tensor(job, "scale"), y = tensor(job, "y");
  tw::MatmulConfig config{
      .a = a.desc(), .b = b.desc(), .output = y.desc(), .strassen = job.options.contains("strassen")};
  if (job.has("scale")) config.scale = scale.desc();
  const tw::Matmul plan(config);
  const tw::MatmulArgs args{.a = a, .b = b, .scale = scale, .output = y};
  return job.integer("packed") != 0 ? packed_route(plan, args, &tw::MatmulArgs::b) : route(plan, args);
}

Routes trans_data(const Job& job) {
  const auto x = tensor(job, "x"), y = tensor(job, "y");
  const bench::Indices shape = job.integers("shape");
  const tw::TransData plan({.input = x.desc(),
                            .output = y.desc(),
                            .input_format = tw::parse_format(job.options.at("source")),
                            .output_format = tw::parse_format(job.options.at("target")),
                            .shape = tw::Dims(shape)});
  return route(plan, tw::TransDataArgs{.input = x, .output = y});
}

Routes ln_qkv(const Job& job) {
  const bench::Array& y = job["y"];
  const tw::TensorDesc part(dtype_of(y.dtype), tw::Dims(std::span(y.shape).subspan(1)));
  const tw::SwinLnQkvQuantArgs args{.x = tensor(job, "x"),
                                    .gamma = tensor(job, "gamma"),
                                    .beta = tensor(job, "beta"),
                                    .weight = tensor(job, "weight"),
                                    .bias = tensor(job, "bias"),
                                    .quant_scale = tensor(job, "quant_scale"),
                                    .quant_offset = tensor(job, "quant_offset"),
                                    .dequant_scale = tensor(job, "dequant_scale"),
                                    .q = {y.data(), part},
                                    .k = {y.data() + y.bytes / 3, part},
                                    .v = {y.data() + y.bytes / 3 * 2, part}};
  const tw::SwinLnQkvQuant plan({.x = args.x.desc(),
                                 .gamma = args.gamma.desc(),
                                 .beta = args.beta.desc(),
                                 .weight = args.weight.tensor().desc(),
                                 .bias = args.bias.desc(),
                                 .quant_scale = args.quant_scale.desc(),
                                 .quant_offset = args.quant_offset.desc(),
                                 .dequant_scale = args.dequant_scale.desc(),
                                 .q = part,
                                 .k = part,
                                 .v = part,
                                 .heads = y.shape[2],
                                 .size = {job["x"].shape[1], job["x"].shape[2]},
                                 .window = job.integer("window")});
  return packed_route(plan, args, &tw::SwinLnQkvQuantArgs::weight);
}

Routes window_attention(const Job& job) {
  const tw::WindowAttentionArgs args{tensor(job, "q"), tensor(job, "k"), tensor(job, "v"), tensor(job, "bias"),
                                     tensor(job, "y")};
  return route(tw::WindowAttention({args.q.desc(), args.k.desc(), args.v.desc(), args.bias.desc(), args.output.desc(),
                                    job["y"].shape[1], job.integer("window"), job.integer("shift")}),
               args);
}

template <bool int8>
Routes swin_block(const Job& job) {
  const std::array<std::string, 4> names{"qkv", "projection", "first", "second"};
  const tw::SwinBlockArgs args{tensor(job, "x"), tensor(job, "bias"), tensor(job, "y")};
  tw::SwinBlockConfig config{.x = args.x.desc(),
                             .bias = args.bias.desc(),
                             .output = args.output.desc(),
                             .heads = job["bias"].shape[0],
                             .size = job["x"].shape[1],
                             .window = job.integer("window"),
                             .shift = job.integer("shift")};
  const std::array layers{&config.qkv, &config.projection, &config.first, &config.second};
  std::vector<tw::LayerTensors> floats;
  std::vector<tw::Calibration> seen;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const auto part = [&](const char* suffix) { return tensor(job, names[index] + suffix); };
    floats.push_back({part("_weight"), part("_bias"), {part("_gamma"), part("_beta")}});
    *layers[index] = tw::Layer(floats.back());
    seen.emplace_back(layers[index]->inputs());
  }
  if (int8) {
    tw::SwinBlock(config).observe(args, {seen[0], seen[1], seen[2], seen[3]});
    for (std::size_t index = 0; index < names.size(); ++index) {
      *layers[index] =
          tw::Layer(seen[index].quantize(floats[index].weight, floats[index].bias).tensors(floats[index].norm));
    }
  }
  return route(tw::SwinBlock(config), args);
}

}  // namespace

int main() {
  bench::serve({std::string(tw::version()) + " " + std::string(tw::name_of(tw::default_isa())),
                {{"conv3d", conv3d},
                 {"blocked_conv3d", blocked_conv3d},
                 {"ascendc_conv3d", bench::ascendc_conv3d},
                 {"matmul", matmul},
                 {"trans_data", trans_data},
                 {"ln_qkv", ln_qkv},
                 {"window_attention", window_attention},
                 {"swin_block", swin_block<false>},
                 {"swin_block_int8", swin_block<true>}},
                [](const std::string& dtype) { return tw::measure_peak(dtype_of(dtype)); }});
}
