// The aclnn operators' results, and their refusal of arguments that no setting makes right.
#include <cmath>
#include <cstdlib>

#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "aclnnop/aclnn_trans_quant_param_v3.h"
#include "compat/acl_calls.h"
#include "reference/numbers.h"

namespace tilewright::test {
namespace {

using enum DType;
using Words = std::vector<std::uint64_t>;

TEST(AclMatmul, EveryPairOfTypes) {
  for (const DType left : {f32, f16, bf16}) {
    for (const DType right : {f32, f16, bf16}) {
      EXPECT_TRUE(works(MatmulCall{{left, {2, 9, 33}}, {right, {33, 17}}, {left == right ? left : f32, {2, 9, 17}}}));
    }
  }
}

TEST(AclMatmul, VectorsAndEmptyTensors) {
  EXPECT_TRUE(works(MatmulCall{{f32, {7}}, {f32, {7}}, {f32, {}}}));
  EXPECT_TRUE(works(MatmulCall{{f32, {3, 7}}, {f32, {7}}, {f32, {3}}}));
  EXPECT_TRUE(works(MatmulCall{{f32, {7}}, {f32, {7, 5}}, {f32, {5}}}));
  EXPECT_TRUE(works(MatmulCall{{f32, {0, 7}}, {f32, {7, 5}}, {f32, {0, 5}}}));
  EXPECT_TRUE(works(MatmulCall{{f32, {3, 0}}, {f32, {0, 5}}, {f32, {3, 5}}}));
}

TEST(AclBatchMatMul, StridesOffsetsAndBroadcast) {
  EXPECT_TRUE(works(MatmulCall{.self = {f16, {1, 3, 4}, ACL_FORMAT_ND, {0, 10, 2}, 3},
                               .mat2 = {f16, {2, 4, 5}, ACL_FORMAT_ND, {20, 1, 4}, 1},
                               .out = {f16, {2, 3, 5}, ACL_FORMAT_ND, {5, 11, 1}, 7},
                               .batch = true}));
}

TEST(AclMatmul, ShapesThatDisagree) {
  EXPECT_TRUE(is_mistake(MatmulCall{.mat2 = {f32, {2, 3, 5}}}, "aclnnMatmulGetWorkspaceSize: "));
  EXPECT_TRUE(is_mistake(MatmulCall{.mat2 = {f32, {3, 4, 5}}, .batch = true}, "aclnnBatchMatMulGetWorkspaceSize: "));
  EXPECT_TRUE(is_mistake(MatmulCall{.out = {f32, {2, 5, 3}}}, "output"));
}

TEST(AclTransposeBatchMatMul, EveryForm) {
  for (const DType dtype : {f32, f16, bf16}) {
    TransposeMatmulCall call(4, 5, 33, 18, true);  // K and N need not be multiples of 16
    call.x1.dtype = call.x2.dtype = call.out.dtype = dtype;
    EXPECT_TRUE(works(call));
    EXPECT_TRUE(works(call.split(3)));
    call.bias = Spec{dtype, {72}};
    EXPECT_TRUE(works(call));
  }
  TransposeMatmulCall scaled = TransposeMatmulCall().scaled();
  scaled.bias = Spec{f16, {32}};
  EXPECT_TRUE(works(scaled));
}

TEST(AclTransposeBatchMatMul, BadPermutations) {
  for (const Shape& order : {Shape{0, 0, 2}, Shape{-1, 1, 2}, Shape{3, 1, 2}}) {
    TransposeMatmulCall call;
    call.perm_x1 = order;
    EXPECT_TRUE(is_mistake(call, "perm_x1 should be"));
  }
  TransposeMatmulCall call;
  call.perm_y = {1, 0};
  EXPECT_TRUE(is_mistake(call, "permY must have 3 values, got 2"));
}

TEST(AclConvolution, EveryParameterReachesItsAxis) {
  for (const DType dtype : {f32, f16, bf16}) {
    ConvolutionCall call{.input = {dtype, {2, 4, 7, 8, 11}, ACL_FORMAT_NCDHW},
                         .weight = {dtype, {6, 2, 2, 3, 2}, ACL_FORMAT_NCDHW},
                         .bias = Spec{dtype, {6}},
                         .output = {dtype, {2, 6, 4, 3, 5}, ACL_FORMAT_NCDHW},
                         .stride = {1, 2, 3},
                         .padding = {0, 1, 2},
                         .dilation = {3, 2, 1},
                         .groups = 2};
    EXPECT_TRUE(works(call));
    call.bias.reset();
    EXPECT_TRUE(works(call));
  }
}

ConvolutionCall transposed_call(DType dtype = f32) {
  return {.input = {dtype, {2, 4, 3, 4, 5}, ACL_FORMAT_NCDHW},
          .weight = {dtype, {4, 3, 2, 3, 2}, ACL_FORMAT_NCDHW},
          .bias = Spec{dtype, {6}},
          .output = {dtype, {2, 6, 8, 9, 11}, ACL_FORMAT_NCDHW},
          .stride = {1, 2, 3},
          .padding = {0, 1, 2},
          .dilation = {3, 2, 1},
          .groups = 2,
          .transposed = true,
          .output_padding = Shape{2, 0, 1}};
}

TEST(AclConvolution, EveryParameterOfATransposedOneReachesItsAxis) {
  for (const DType dtype : {f32, f16, bf16}) {
    ConvolutionCall call = transposed_call(dtype);
    EXPECT_TRUE(works(call));
    call.bias.reset();
    EXPECT_TRUE(works(call));
  }
}

TEST(AclConvolution, OnlyATransposedOneReadsOutputPadding) {
  EXPECT_TRUE(works(ConvolutionCall{.output_padding = std::nullopt}));
  ConvolutionCall call = transposed_call();
  call.output_padding.reset();
  EXPECT_TRUE(is_refusal(call.run(), "outputPadding is null", ACLNN_ERR_PARAM_NULLPTR));
  call.output_padding = {2, 0};
  EXPECT_TRUE(is_mistake(call, "outputPadding must have 3 values"));
  call.output_padding = {2, 0, 3};
  EXPECT_TRUE(is_mistake(call, "less than the stride or the dilation"));
  call.output_padding = {0, 0, 0};
  EXPECT_TRUE(is_mistake(call, "(2, 6, 6, 9, 10)"));
}

TEST(AclConvolution, Mistakes) {
  EXPECT_TRUE(is_mistake(ConvolutionCall{.transposed = true}, "input must have 6 channels"));
  EXPECT_TRUE(is_mistake(ConvolutionCall{.input = {f32, {2, 4, 6, 7}, ACL_FORMAT_NCHW}}, "only 3-D convolution"));
  EXPECT_TRUE(is_mistake(ConvolutionCall{.stride = {1, 0, 1}}, "stride"));
  EXPECT_TRUE(is_mistake(ConvolutionCall{.padding = {1, 1}}, "padding must have 3 values"));
  EXPECT_TRUE(is_mistake(ConvolutionCall{.dilation = {3046875451, 1, 1}}, "aclnnConvolutionGetWorkspaceSize: "));
  EXPECT_TRUE(is_mistake(ConvolutionCall{.groups = 0}, "groups"));
}

TEST(AclSwin, WindowsHeadsAndBothWeightShapes) {
  SwinCall call({.batch = 2, .heads = 3, .window_width = 8, .down = 2, .across = 3});
  EXPECT_TRUE(works(call));
  call.tensors[SwinCall::weight].shape = {96, 288};
  EXPECT_TRUE(works(call));
}

TEST(AclSwin, EveryTensorIsRequired) {
  SwinCall call;
  for (call.null_tensor = 0; call.null_tensor < SwinCall::tensor_count; ++call.null_tensor) {
    EXPECT_TRUE(is_refusal(call.run(), " is null", ACLNN_ERR_PARAM_NULLPTR)) << call.null_tensor;
  }
}

TEST(AclSwin, SizesThatDisagree) {
  SwinCall heads, tokens;
  heads.sizes.heads = 2;
  EXPECT_TRUE(is_mistake(heads, "H must be headNum*seqLength"));
  tokens.height = 14;
  EXPECT_TRUE(is_mistake(tokens, "49"));
}

TEST(AclSwinAttention, OnlyTheBiasesAndTheMaskMayBeNull) {
  for (int index = 0; index < AttentionCall::tensor_count; ++index) {
    AttentionCall call;
    call.tensors[index].reset();
    const bool optional = index >= AttentionCall::quant_bias && index <= AttentionCall::mask2;
    EXPECT_TRUE(optional ? works(call) : is_refusal(call.run(), " is null", ACLNN_ERR_PARAM_NULLPTR)) << index;
  }
}

TEST(AclSwinAttention, SizesThatDisagree) {
  for (int index = AttentionCall::k; index < AttentionCall::tensor_count; ++index) {
    AttentionCall call;
    if (!call.tensors[index]) continue;
    ++call.tensors[index]->shape.back();
    EXPECT_TRUE(is_mistake(call, "must have shape")) << index;
  }
}

TEST(AclTransQuantParam, DocumentedWords) {
  const float scales[] = {1, 0.1F, 0.5F, 2, 2}, offsets[] = {0, 0, -3, 256, -257};
  std::uint64_t *words = nullptr, count = 0;
  ASSERT_OK(aclnnTransQuantParam(scales, 5, offsets, 5, &words, &count));
  EXPECT_EQ(Words(words, words + count), (Words{0x40003F800000, 0x40003DCCC000, 0x7FA03F000000,
                                                reference::scale_word(2, 255), reference::scale_word(2, -256)}));
  std::free(words);
  ASSERT_OK(aclnnTransQuantParam(scales, 1, nullptr, 0, &words, &count));
  EXPECT_EQ(Words(words, words + count), Words{0x40003F800000});
  std::free(words);
}

TEST(AclTransQuantParam, DocumentedStatuses) {
  const float values[] = {1, 2, 3, NAN};
  std::uint64_t *words = nullptr, count = 0;
  EXPECT_TRUE(fails(aclnnTransQuantParam(nullptr, 1, nullptr, 0, &words, &count), 161001, "scaleArray"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 1, nullptr, 0, nullptr, &count), 161001, "quantParam"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 1, nullptr, 0, &words, nullptr), 161001, "quantParamSize"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 0, nullptr, 0, &words, &count), 161002, "scaleSize"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 1, values, 0, &words, &count), 161002, "offsetSize"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 1, nullptr, 1, &words, &count), 161002, "offsetSize"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 3, values, 2, &words, &count), 161002, "got 3 and 2"));
  EXPECT_TRUE(fails(aclnnTransQuantParam(values, 4, nullptr, 0, &words, &count), 161002, "finite"));
  EXPECT_EQ(words, nullptr);
}

/// 1, 2, 3 and so on.
DeviceTensor counting(const Shape& shape) {
  Array values(shape);
  for (std::int64_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i + 1);
  return {{f32, shape}, values};
}

/// Runs V2 and checks its words. An empty offset shape stands for no offset. Returns the first phase's status.
int make_words(const Shape& scale_shape, const Shape& offset_shape, const Spec& out_spec) {
  const DeviceTensor scale = counting(scale_shape), out(out_spec);
  const DeviceTensor offset = offset_shape.empty() ? DeviceTensor() : counting(offset_shape);
  Planned planned;
  const int status = aclnnTransQuantParamV2GetWorkspaceSize(scale, offset, out, &planned.size, &planned.executor);
  if (status != 0) return status;
  EXPECT_OK(finish(aclnnTransQuantParamV2, planned));
  Array expected(out_spec.shape);
  for (int i = 0; i < expected.size(); ++i) {
    const auto value = [i](const Shape& shape) { return reference::element_count(shape) == 1 ? 1 : i + 1; };
    expected[i] = static_cast<double>(
        reference::scale_word(static_cast<float>(value(scale_shape)), offset_shape.empty() ? 0 : value(offset_shape)));
  }
  EXPECT_TRUE(equal(out.read(), expected));
  return 0;
}

TEST(AclTransQuantParamV2, Shapes) {
  EXPECT_OK(make_words({1}, {4}, {u64, {4}}));
  EXPECT_OK(make_words({4}, {1}, {i64, {4}}));
  EXPECT_OK(make_words({1, 4}, {1, 4}, {u64, {1, 4}}));
  EXPECT_OK(make_words({3, 1}, {}, {u64, {3, 1}}));
  EXPECT_OK(make_words({3, 4}, {}, {u64, {3, 4}, ACL_FORMAT_ND, {1, 3}}));
  EXPECT_TRUE(fails(make_words({2, 4}, {4}, {u64, {2, 4}}), 161002, "scale must be [n] or [1,n]"));
  EXPECT_TRUE(fails(make_words({4}, {2, 4}, {u64, {4}}), 161002, "offset must be [n] or [1,n]"));
  EXPECT_TRUE(fails(make_words({1, 1, 4}, {}, {u64, {1, 1, 4}}), 161002, "rank 1 or 2"));
  EXPECT_TRUE(fails(make_words({4}, {}, {u64, {5}}), 161002, "out must have shape"));
  EXPECT_TRUE(fails(make_words({4}, {}, {i32, {4}}), 161002, "out must be uint64 or int64"));
}

TEST(AclTransQuantParamV3, RoundModesAndStatuses) {
  const DeviceTensor scale({f32, {1}}, Array({1}, 0.3)), narrow({f16, {1}}), out({u64, {1}});
  Planned planned;
  const auto plan = [&](const aclTensor* from, int mode, const aclTensor* to) {
    return aclnnTransQuantParamV3GetWorkspaceSize(from, nullptr, mode, to, &planned.size, &planned.executor);
  };
  // 0.3 is 0x3E99999A, which lies in the upper half of its step of 0x2000.
  for (const int mode : {0, 1}) {
    ASSERT_OK(plan(scale, mode, out));
    ASSERT_OK(finish(aclnnTransQuantParamV3, planned));
    EXPECT_EQ(out.read()[0], mode == 0 ? 0x40003E998000 : 0x40003E99A000);
  }
  EXPECT_TRUE(fails(plan(scale, -1, out), 161002, "roundMode must be 0 or 1"));
  EXPECT_TRUE(fails(plan(scale, 2, out), 161002, "roundMode must be 0 or 1"));
  EXPECT_TRUE(fails(plan(narrow, 0, out), 161002, "scale must be float32"));
  EXPECT_TRUE(fails(plan(nullptr, 0, out), 161001, "scale is null"));
  EXPECT_TRUE(fails(plan(scale, 0, nullptr), 161001, "out is null"));
}

}  // namespace
}  // namespace tilewright::test
