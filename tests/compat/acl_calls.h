// Each aclnn operator as a small valid call whose fields a test may change. run() fills the inputs with random values,
// goes through both phases and compares the outputs with the reference.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "compat/acl_support.h"

namespace tilewright::test {

struct Outcome {
  int status = 0;
  std::string problem{};  ///< the front end's message, or how the numbers differ; empty if all is well
};

struct MatmulCall {
  Spec self{DType::f32, {2, 3, 4}};
  Spec mat2{DType::f32, {2, 4, 5}};
  Spec out{DType::f32, {2, 3, 5}};
  bool batch = false;  ///< aclnnBatchMatMul rather than aclnnMatmul
  std::int8_t cube_math_type = 0;

  [[nodiscard]] Outcome run() const;
};

struct TransposeMatmulCall {
  /// Shapes for these sizes, with x1 stored as [M,B,K] if `batch_second`.
  explicit TransposeMatmulCall(std::int64_t b = 2, std::int64_t m = 3, std::int64_t k = 16, std::int64_t n = 32,
                               bool batch_second = false);
  /// The same call with a scale and an int8 output.
  [[nodiscard]] TransposeMatmulCall scaled() const;
  /// The same call with a batchSplitFactor.
  [[nodiscard]] TransposeMatmulCall split(int factor) const;

  Spec x1, x2, out;
  std::optional<Spec> bias, scale;
  Shape perm_x1, perm_x2{0, 1, 2}, perm_y{1, 0, 2};
  int split_factor = 1;
  std::optional<double> every_word;  ///< in place of random scale words

  [[nodiscard]] Outcome run() const;
};

struct ConvolutionCall {
  Spec input{DType::f32, {2, 4, 5, 6, 7}, ACL_FORMAT_NCDHW};
  Spec weight{DType::f32, {6, 4, 3, 3, 3}, ACL_FORMAT_NCDHW};
  std::optional<Spec> bias = Spec{DType::f32, {6}};
  Spec output{DType::f32, {2, 6, 5, 6, 7}, ACL_FORMAT_NCDHW};
  Shape stride{1, 1, 1}, padding{1, 1, 1}, dilation{1, 1, 1};
  std::int64_t groups = 1;
  bool transposed = false;
  std::optional<Shape> output_padding = Shape{0, 0, 0};

  [[nodiscard]] Outcome run() const;
};

struct SwinSizes {
  std::int64_t batch = 1, heads = 1, head_size = 32, window_height = 7, window_width = 7, down = 1, across = 1;
};

struct SwinCall {
  /// Positions in `tensors`, which is in the order of the parameters.
  enum { x, gamma, beta, weight, bias, quant_scale, quant_offset, dequant_scale, q, k, v, tensor_count };

  explicit SwinCall(const SwinSizes& given = {});

  SwinSizes sizes;
  std::int64_t height, width;
  std::array<Spec, tensor_count> tensors;
  int null_tensor = -1;
  bool weight_transpose = true;
  std::optional<double> every_word;  ///< in place of random scale words

  [[nodiscard]] Outcome run() const;
};

struct AttentionCall {
  /// Positions in `tensors`, which is in the order of the parameters.
  enum { q, k, v, quant, dequant1, dequant2, quant_bias, bias1, bias2, mask1, mask2, out, tensor_count };

  /// `shape` is [N,C,S,H].
  explicit AttentionCall(const Shape& shape = {2, 3, 49, 32});

  std::array<std::optional<Spec>, tensor_count> tensors;
  std::array<bool, 3> transposes{};
  std::int64_t softmax_axes = -1;
  std::optional<double> every_word;  ///< in place of random scale words

  [[nodiscard]] Outcome run() const;
};

AssertionResult is_right(const Outcome& outcome);
AssertionResult is_refusal(const Outcome& outcome, std::string_view words, int status = ACLNN_ERR_PARAM_INVALID);

template <typename Call>
AssertionResult works(const Call& call) {
  return is_right(call.run());
}

/// Whether the call is refused with `words`, whether or not the vendor's limits are lifted.
template <typename Call>
AssertionResult is_mistake(const Call& call, std::string_view words) {
  if (AssertionResult refused = is_refusal(call.run(), ""); !refused) return refused;
  const LimitsOff off;
  return is_refusal(call.run(), words);
}

/// Whether the call is refused with `words` as a vendor limit, and gives the right numbers once limits are lifted.
template <typename Call>
AssertionResult is_beyond_limit(const Call& call, std::string_view words) {
  const Outcome outcome = call.run();
  if (AssertionResult named = is_refusal(outcome, words); !named) return named;
  if (AssertionResult hinted = is_refusal(outcome, "TILEWRIGHT_ACL_LIMITS=off"); !hinted) return hinted;
  const LimitsOff off;
  return works(call);
}

}  // namespace tilewright::test
