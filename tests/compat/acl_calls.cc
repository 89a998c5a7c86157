#include "compat/acl_calls.h"

#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_convolution.h"
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_swin_attention_score_quant.h"
#include "aclnnop/aclnn_swin_transformer_ln_qkv_quant.h"
#include "aclnnop/aclnn_transpose_batch_mat_mul.h"
#include "reference/attention_quant.h"
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/matmul.h"
#include "reference/numbers.h"
#include "reference/swin.h"
#include "support/random.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

/// Values in the range, as the type holds them: 64-bit types get scale words.
DeviceTensor draw(Random& random, const std::optional<Spec>& spec, double lowest = -1, double highest = 1) {
  if (!spec) return {};
  Array values = random.reals(spec->shape, lowest, highest);
  if (size_of(spec->dtype) == 8) {
    for (double& value : values.values) value = static_cast<double>(reference::scale_word(static_cast<float>(value)));
  }
  return {*spec, values};
}

DeviceTensor draw_scales(Random& random, const std::optional<Spec>& spec, double lowest, double highest,
                         std::optional<double> every_word) {
  return spec && every_word ? DeviceTensor(*spec, Array(spec->shape, *every_word))
                            : draw(random, spec, lowest, highest);
}

std::optional<Array> read_if_given(const DeviceTensor& tensor) {
  return tensor == nullptr ? std::nullopt : std::optional(tensor.read());
}

/// Runs what a first phase with that status planned, and then asks `compare` about the numbers.
Outcome conclude(int status, SecondPhase second_phase, const Planned& planned,
                 const std::function<AssertionResult()>& compare) {
  if (status == 0) status = finish(second_phase, planned);
  if (status != 0) return {status, aclGetRecentErrMsg()};
  return {0, compare().message()};
}

AssertionResult matches(const DeviceTensor& actual, DType dtype, const Array& expected) {
  if (is_float(dtype)) return close(actual.read(), expected, tolerance(dtype));
  // A float32 sum may land on the other side of a tie.
  return rounds_from(actual.read(), dtype, expected, Array(expected.shape, 1e-3));
}

Array channels_first(const DeviceTensor& tensor, const Spec& spec) {
  return spec.format == ACL_FORMAT_NDHWC ? reference::transpose(tensor.read(), {0, 4, 1, 2, 3}) : tensor.read();
}

std::array<int64_t, 3> triple(const Shape& values) { return {values[0], values[1], values[2]}; }

}  // namespace

AssertionResult is_right(const Outcome& outcome) {
  if (outcome.problem.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.problem;
}

AssertionResult is_refusal(const Outcome& outcome, std::string_view words, int status) {
  if (outcome.status == status && outcome.problem.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got status " << outcome.status << " and \"" << outcome.problem
                                     << "\", expected " << status << " and \"" << words << "\"";
}

Outcome MatmulCall::run() const {
  Random random(1);
  const DeviceTensor a = draw(random, self), b = draw(random, mat2), y(out);
  Planned planned;
  const int status = batch ? aclnnBatchMatMulGetWorkspaceSize(a, b, y, cube_math_type, &planned.size, &planned.executor)
                           : aclnnMatmulGetWorkspaceSize(a, b, y, cube_math_type, &planned.size, &planned.executor);
  return conclude(status, batch ? aclnnBatchMatMul : aclnnMatmul, planned,
                  [&] { return matches(y, out.dtype, reference::matmul(a.read(), b.read())); });
}

TransposeMatmulCall::TransposeMatmulCall(int64_t b, int64_t m, int64_t k, int64_t n, bool batch_second)
    : x1{f16, batch_second ? Shape{m, b, k} : Shape{b, m, k}},
      x2{f16, {b, k, n}},
      out{f16, {m, b, n}},
      perm_x1(batch_second ? Shape{1, 0, 2} : Shape{0, 1, 2}) {}

TransposeMatmulCall TransposeMatmulCall::scaled() const {
  TransposeMatmulCall call = *this;
  const int64_t columns = out.shape[1] * out.shape[2];
  call.scale = Spec{u64, {columns}};
  call.out = {i8, {out.shape[0], 1, columns}};
  return call;
}

TransposeMatmulCall TransposeMatmulCall::split(int factor) const {
  TransposeMatmulCall call = *this;
  call.split_factor = factor;
  if (factor > 1) call.out.shape = {factor, out.shape[0], out.shape[1] * out.shape[2] / factor};
  return call;
}

Outcome TransposeMatmulCall::run() const {
  Random random(2);
  const DeviceTensor a = draw(random, x1), b = draw(random, x2), addend = draw(random, bias);
  const DeviceTensor factor = draw_scales(random, scale, 20, 80, every_word), y(out);
  Planned planned;
  const int status = aclnnTransposeBatchMatMulGetWorkspaceSize(a, b, addend, factor, int_array(perm_x1).get(),
                                                               int_array(perm_x2).get(), int_array(perm_y).get(), 0,
                                                               split_factor, y, &planned.size, &planned.executor);
  return conclude(status, aclnnTransposeBatchMatMul, planned, [&] {
    reference::TransposeBatchMatmulParams params{read_if_given(addend), {}, perm_x1, perm_x2, perm_y, split_factor};
    if (scale) params.scale = reference::scale_values(scale->dtype, factor.read());
    return matches(y, out.dtype, reference::transpose_batch_matmul(a.read(), b.read(), params));
  });
}

Outcome ConvolutionCall::run() const {
  Random random(3);
  const DeviceTensor x = draw(random, input), w = draw(random, weight), addend = draw(random, bias), y(output);
  Planned planned;
  const int status = aclnnConvolutionGetWorkspaceSize(
      x, w, addend, int_array(stride).get(), int_array(padding).get(), int_array(dilation).get(), transposed,
      output_padding ? int_array(*output_padding).get() : nullptr, groups, y, 0, &planned.size, &planned.executor);
  return conclude(status, aclnnConvolution, planned, [&] {
    const Array volume = channels_first(x, input), kernel = channels_first(w, weight);
    const Array expected =
        transposed ? reference::conv_transpose3d(
                         volume, kernel, read_if_given(addend),
                         {triple(stride), triple(padding), triple(*output_padding), triple(dilation), groups})
                   : reference::conv3d(volume, kernel, read_if_given(addend),
                                       {triple(stride), triple(padding), triple(padding), triple(dilation), groups});
    return close(channels_first(y, output), expected, tolerance(output.dtype));
  });
}

SwinCall::SwinCall(const SwinSizes& given)
    : sizes(given), height(given.down * given.window_height), width(given.across * given.window_width) {
  const int64_t h = sizes.heads * sizes.head_size;
  tensors.fill({f16, {h}});
  tensors[x].shape = {sizes.batch, height * width, h};
  tensors[weight] = {i8, {3 * h, h}};
  tensors[bias] = {i32, {3 * h}};
  tensors[dequant_scale] = {u64, {3 * h}};
  tensors[q].shape = tensors[k].shape = tensors[v].shape = {sizes.batch * sizes.down * sizes.across, sizes.heads,
                                                            sizes.window_height * sizes.window_width, sizes.head_size};
}

Outcome SwinCall::run() const {
  constexpr double eps = 1e-2;  // large enough that a front end which dropped it would be caught
  Random random(4);
  std::array<DeviceTensor, tensor_count> t{draw(random, tensors[x]),
                                           draw(random, tensors[gamma], 0.5, 1.5),
                                           draw(random, tensors[beta]),
                                           draw(random, tensors[weight], -128, 127),
                                           draw(random, tensors[bias], -5000, 5000),
                                           draw(random, tensors[quant_scale], 20, 40),
                                           draw(random, tensors[quant_offset], -9, 9),
                                           draw_scales(random, tensors[dequant_scale], 1e-4, 2e-4, every_word),
                                           DeviceTensor(tensors[q]),
                                           DeviceTensor(tensors[k]),
                                           DeviceTensor(tensors[v])};
  if (null_tensor >= 0) t[null_tensor] = {};
  Planned planned;
  const int status = aclnnSwinTransformerLnQkvQuantGetWorkspaceSize(
      t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], sizes.heads, sizes.head_size, eps, height, width,
      sizes.window_height, sizes.window_width, weight_transpose, t[q], t[k], t[v], &planned.size, &planned.executor);
  return conclude(status, aclnnSwinTransformerLnQkvQuant, planned, [&] {
    auto [qkv, slack] = reference::swin_ln_qkv_quant(
        {.x = t[x].read(),
         .gamma = t[gamma].read(),
         .beta = t[beta].read(),
         .weight = t[weight].read(),
         .bias = t[bias].read(),
         .quant_scale = t[quant_scale].read(),
         .quant_offset = t[quant_offset].read(),
         .dequant_scale = reference::scale_values(tensors[dequant_scale].dtype, t[dequant_scale].read()),
         .heads = sizes.heads,
         .size = {height, width},
         .window = {sizes.window_height, sizes.window_width},
         .eps = eps});
    for (int part = 0; part < 3; ++part) {
      for (double& allowed : slack[part].values) allowed += 1e-5;  // dequantising rounds to float32
      AssertionResult result = rounds_from(t[q + part].read(), tensors[q + part].dtype, qkv[part], slack[part]);
      if (!result) return result;
    }
    return testing::AssertionSuccess();
  });
}

AttentionCall::AttentionCall(const Shape& shape) {
  const std::int64_t tokens = shape[2];
  tensors[q] = tensors[k] = tensors[v] = {i8, shape};
  tensors[quant] = tensors[quant_bias] = {f16, {1, tokens}};
  tensors[dequant1] = {u64, {1, tokens}};
  tensors[bias1] = {i32, {1, tokens}};
  tensors[dequant2] = {u64, {1, shape[3]}};
  tensors[bias2] = {i32, {1, shape[3]}};
  tensors[mask1] = {f16, {1, shape[1], tokens, tokens}};
  tensors[out] = {f16, shape};
}

Outcome AttentionCall::run() const {
  Random random(5);
  const std::array<DeviceTensor, tensor_count> t{draw(random, tensors[q], -128, 127),
                                                 draw(random, tensors[k], -128, 127),
                                                 draw(random, tensors[v], -128, 127),
                                                 draw(random, tensors[quant], 200, 300),
                                                 draw_scales(random, tensors[dequant1], 5e-5, 1e-4, every_word),
                                                 draw_scales(random, tensors[dequant2], 1e-4, 2e-4, every_word),
                                                 draw(random, tensors[quant_bias], -128, -100),
                                                 draw(random, tensors[bias1], -9000, 9000),
                                                 draw(random, tensors[bias2], -9000, 9000),
                                                 draw(random, tensors[mask1], -2, 2),
                                                 draw(random, tensors[mask2]),
                                                 draw(random, tensors[out])};
  Planned planned;
  const int status = aclnnSwinAttentionScoreQuantGetWorkspaceSize(
      t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], transposes[0], transposes[1], transposes[2],
      softmax_axes, t[out], &planned.size, &planned.executor);
  return conclude(status, aclnnSwinAttentionScoreQuant, planned, [&] {
    const auto [values, slack] = reference::swin_attention_quant(
        {.q = t[q].read(),
         .k = t[k].read(),
         .v = t[v].read(),
         .score_bias = read_if_given(t[bias1]),
         .score_scale = reference::scale_values(tensors[dequant1]->dtype, t[dequant1].read()),
         .mask = read_if_given(t[mask1]),
         .quant_scale = t[quant].read(),
         .quant_offset = read_if_given(t[quant_bias]),
         .output_bias = read_if_given(t[bias2]),
         .output_scale = reference::scale_values(tensors[dequant2]->dtype, t[dequant2].read())});
    return rounds_from(t[out].read(), tensors[out]->dtype, values, slack);
  });
}

}  // namespace tilewright::test
