// Any config gives a plan or an Error, quickly and in little memory. A plan on small tensors also runs.
#include "fuzz/buffers.h"
#include "fuzz/configs.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

class Case {
 public:
  explicit Case(std::span<const std::uint8_t> bytes) : in_(bytes) {}

  void run_any() {
    const std::vector<Isa> isas = available_isas();
    isa_ = in_.rarely() ? static_cast<Isa>(in_.byte()) : isas[in_.byte() % isas.size()];
    (this->*in_.pick({&Case::matmul, &Case::batch_matmul, &Case::transpose_batch_matmul, &Case::trans_data,
                      &Case::conv3d, &Case::conv_transpose3d, &Case::group_norm, &Case::swin_ln_qkv_quant,
                      &Case::swin_ln_qkv, &Case::window_attention, &Case::linear, &Case::swin_block,
                      &Case::attention_quant}))();
  }

 private:
  /// A config without an instruction set takes that of its layers.
  template <class Config>
  Config on_isa(Config config) {
    if constexpr (requires { config.isa; }) config.isa = isa_;
    return config;
  }

  template <class Op, class Config>
  Op plan(const Config& config) {
    Op op(on_isa(config));
    const WorkspaceSize alone = op.workspace(Threads(1)), shared = op.workspace(Threads(4));
    expect(alone.least == shared.least && alone.least <= alone.most && alone.most <= shared.most,
           "workspace sizes are in order");
    expect(!op.algorithm().empty() && op.tiles().find('-') == std::string::npos, "a plan describes itself");
    return op;
  }

  template <class Op, class Args>
  void run(const Op& op, const Args& args) {
    const WorkspaceSize size = op.workspace(Threads(1));
    const Workspace workspace = buffers_.bytes(in_.flag() ? size.most : size.least);
    try {
      op.run(args, workspace, Threads(1));
    } catch (const Error& error) {
      expect(false, error.what());
    }
  }

  Tensor read(const std::optional<TensorDesc>& desc) { return buffers_.input(desc); }
  Tensor write(const std::optional<TensorDesc>& desc) { return buffers_.output(desc); }

  void matmul() {
    const MatmulConfig c = matmul_config(in_);
    const auto op = plan<Matmul>(c);
    run(op, MatmulArgs{read(c.a), read(c.b), read(c.bias), read(c.scale), write(c.output)});
  }

  void batch_matmul() {
    const MatmulConfig product = matmul_config(in_);
    const BatchMatmulConfig c{product.a, product.b, product.output, in_.flag(), in_.flag()};
    const auto op = plan<BatchMatmul>(c);
    run(op, BatchMatmulArgs{read(c.lhs), read(c.rhs), write(c.output)});
  }

  void transpose_batch_matmul() {
    const TransposeBatchMatmulConfig c = transpose_batch_matmul_config(in_);
    const auto op = plan<TransposeBatchMatmul>(c);
    run(op, TransposeBatchMatmulArgs{read(c.x1), read(c.x2), read(c.bias), read(c.scale), write(c.output)});
  }

  void trans_data() {
    const auto format = [&] { return static_cast<Format>(in_.byte() % 11); };
    TransDataConfig c{.input_format = format(), .output_format = format(), .groups = in_.number()};
    const Dims shape = in_.numbers(in_.pick({4, 5, 2, 1, 0, 10}));
    c.input = stored(in_, c.input_format, shape, c.groups);
    c.output = stored(in_, c.output_format, shape, c.groups);
    if (!in_.flag()) c.shape = in_.tensor(f32, shape).shape;
    const auto op = plan<TransData>(c);
    run(op, TransDataArgs{read(c.input), write(c.output)});
  }

  Norm norm(int64_t batch, int64_t channels) {
    return {in_.optional_tensor(f32, {batch, channels, 2}),
            in_.optional_tensor(f32, {channels}),
            in_.optional_tensor(f16, {channels}),
            in_.number(0),
            in_.real(1e-5),
            activation(in_)};
  }
  NormArgs args_of(const Norm& norm) { return {read(norm.statistics), read(norm.gamma), read(norm.beta)}; }

  void conv3d() {
    Conv3dConfig c = conv3d_config(in_);
    const Dims output = Conv3d::output_shape(c);
    c.algorithm = in_.option({ConvAlgorithm::automatic, ConvAlgorithm::direct, ConvAlgorithm::winograd});
    c.residual = in_.optional_tensor(f32, c.output.shape);
    c.activation = activation(in_);
    c.statistics = in_.optional_tensor(f32, {output[0], output[1], 2});
    if (in_.flag()) c.input_norm = norm(output[0], c.input.shape[c.input_format == Format::NDHWC ? 4 : 1]);
    const auto op = plan<Conv3d>(c);
    run(op, Conv3dArgs{read(c.input), read(c.weight), read(c.bias), write(c.output), read(c.residual),
                       write(c.statistics), args_of(c.input_norm.value_or(Norm()))});
  }

  void conv_transpose3d() {
    ConvTranspose3dConfig c = conv_transpose3d_config(in_);
    c.activation = activation(in_);
    const auto op = plan<ConvTranspose3d>(c);
    run(op, ConvTranspose3dArgs{read(c.input), read(c.weight), read(c.bias), write(c.output)});
  }

  void group_norm() {
    const Dims shape = in_.numbers(5);
    GroupNormConfig c{
        .norm = norm(shape[0], shape[1]), .input_format = volume_format(in_), .output_format = volume_format(in_)};
    c.input = stored(in_, c.input_format, shape);
    c.output = stored(in_, c.output_format, shape);
    c.residual = in_.optional_tensor(f32, c.output.shape);
    if (in_.flag()) c.shape = in_.tensor(f32, shape).shape;
    const auto op = plan<GroupNorm>(c);
    run(op, GroupNormArgs{read(c.input), args_of(c.norm), read(c.residual), write(c.output)});
  }

  void swin_ln_qkv_quant() {
    const SwinLnQkvQuantConfig c = swin_config(in_);
    const auto op = plan<SwinLnQkvQuant>(c);
    run(op,
        SwinLnQkvQuantArgs{read(c.x), read(c.gamma), read(c.beta), read(c.weight), read(c.bias), read(c.quant_scale),
                           read(c.quant_offset), read(c.dequant_scale), write(c.q), write(c.k), write(c.v)});
  }

  void swin_ln_qkv() {
    const SwinLnQkvQuantConfig s = swin_config(in_);
    SwinLnQkvConfig c{s.x,     s.gamma, s.beta,   s.weight, s.bias, s.q,  s.k,         s.v,
                      s.heads, s.size,  s.window, s.shift,  s.eps,  isa_, s.roll_first};
    c.weight.dtype = in_.float_type();
    if (c.bias) c.bias->dtype = f32;
    const auto op = plan<SwinLnQkv>(c);
    run(op, SwinLnQkvArgs{read(c.x), read(c.gamma), read(c.beta), read(c.weight), read(c.bias), write(c.q), write(c.k),
                          write(c.v)});
  }

  void window_attention() {
    const SwinLnQkvQuantConfig s = swin_config(in_);
    const Dims parts = SwinLnQkvQuant::output_shape(s);
    const WindowAttentionConfig c{
        s.q,           s.k,         s.v,      in_.optional_tensor(f32, {parts[1], parts[2], parts[2]}),
        s.x,           s.size,      s.window, s.shift,
        in_.real(0.1), s.roll_first};
    const auto op = plan<WindowAttention>(c);
    run(op, WindowAttentionArgs{read(c.q), read(c.k), read(c.v), read(c.bias), write(c.output)});
  }

  void attention_quant() {
    const SwinAttentionQuantConfig c = attention_quant_config(in_);
    const auto op = plan<SwinAttentionQuant>(c);
    if (c.q.shape[2] > 256) throw TooLarge();
    run(op, SwinAttentionQuantArgs{read(c.q), read(c.k), read(c.v), read(c.score_bias), read(c.score_scale),
                                   read(c.mask), read(c.quant_scale), read(c.quant_offset), read(c.output_bias),
                                   read(c.output_scale), write(c.output)});
  }

  /// A Layer reads its tensors at once, so these are small and have sound strides.
  Layer layer(int64_t inputs, int64_t outputs) {
    const auto dense = [&](DType dtype, const Dims& shape) { return read(TensorDesc(dtype, shape)); };
    const DType dtype = in_.pick({f32, i8, bf16, f16});
    LayerTensors tensors{.weight = dense(dtype, {in_.or_any(outputs), in_.or_any(inputs)}), .isa = isa_};
    if (in_.flag()) tensors.bias = dense(dtype == i8 ? i32 : f32, {in_.or_any(outputs)});
    if (in_.flag()) tensors.norm = {dense(f32, {in_.or_any(inputs)}), dense(f16, {inputs}), in_.real(1e-5)};
    if (dtype == i8) {
      tensors.quant_scale = tensors.quant_offset = dense(f32, {in_.or_any(inputs)});
      tensors.dequant_scale = dense(in_.pick({f32, u64}), {in_.or_any(outputs)});
    }
    return Layer(tensors, Threads(1));
  }

  void linear() {
    const Dims channels = in_.numbers(3);
    Dims x = in_.numbers(in_.pick({1, 0, 2, 11})), y = x;
    x.push_back(channels[0]);
    y.push_back(channels[2]);
    const TensorDesc input = in_.tensor(f32, x), output = in_.tensor(f16, y);
    const std::optional<TensorDesc> residual = in_.optional_tensor(bf16, y);
    const auto run_on = [&](const auto& op) { run(op, LinearArgs{read(input), read(residual), write(output)}); };
    if (in_.flag()) {
      return run_on(
          plan<Linear>(LinearConfig{input, layer(channels[0], channels[2]), residual, output, activation(in_)}));
    }
    run_on(plan<Mlp>(MlpConfig{input, layer(channels[0], channels[1]), layer(channels[1], channels[2]), residual,
                               output, activation(in_)}));
  }

  void swin_block() {
    SwinBlockConfig c{.heads = in_.number(), .scale = in_.real(0.1), .activation = activation(in_)};
    const int64_t channels = Choices::times(c.heads, in_.number()), hidden = in_.number();
    c.qkv = layer(channels, Choices::times(3, channels));
    c.projection = layer(channels, channels);
    c.first = layer(channels, hidden);
    c.second = layer(hidden, channels);
    const Dims map = set_windows(in_, c, channels);
    c.x = in_.tensor(f32, map);
    c.output = in_.tensor(f16, map);
    int64_t tokens = 1;
    for (int axis = 0; axis < c.size.size(); ++axis) tokens = Choices::times(tokens, c.window[axis % c.window.size()]);
    c.bias = in_.optional_tensor(f32, {c.heads, tokens, tokens});
    const auto op = plan<SwinBlock>(c);
    // Most of a window may be padding, so a small map does not bound the work.
    if (c.x.element_count() > 4096 / tokens) throw TooLarge();
    run(op, SwinBlockArgs{read(c.x), read(c.bias), write(c.output)});
  }

  Choices in_;
  Buffers buffers_;
  Isa isa_ = Isa::automatic;
};

}  // namespace
}  // namespace tilewright::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    tilewright::test::Case({data, size}).run_any();
  } catch (const tilewright::Error&) {
  } catch (const tilewright::test::TooLarge&) {
  }
  return 0;
}
