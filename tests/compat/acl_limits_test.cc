// Each of the vendor's documented limits, from just inside and from just outside.
#include <utility>

#include "aclnnop/aclnn_transpose_batch_mat_mul.h"
#include "compat/acl_calls.h"

namespace tilewright::test {
namespace {

using enum DType;
using Transposed = TransposeMatmulCall;

void spread_out(Spec& spec) {
  spec.strides = to_shape(TensorDesc(f32, to_dims(spec.shape)).strides);
  for (std::int64_t& stride : spec.strides) stride *= 2;
}

TEST(SwinLimits, Batch) {
  EXPECT_TRUE(works(SwinCall({.batch = 1})));
  EXPECT_TRUE(works(SwinCall({.batch = 32})));
  EXPECT_TRUE(is_beyond_limit(SwinCall({.batch = 0}), "B must be from 1 to 32, got 0"));
  EXPECT_TRUE(is_beyond_limit(SwinCall({.batch = 33}), "B must be from 1 to 32, got 33"));
}

TEST(SwinLimits, HeadsAndWidth) {
  EXPECT_TRUE(works(SwinCall({.heads = 32})));  // H = 1024
  EXPECT_TRUE(is_refusal(SwinCall({.heads = 0}).run(), "headNum must be from 1 to 32, got 0"));
  EXPECT_TRUE(is_beyond_limit(SwinCall({.heads = 33, .head_size = 2}), "headNum must be from 1 to 32, got 33"));
  EXPECT_TRUE(is_beyond_limit(SwinCall({.heads = 17, .head_size = 64}), "H must be at most 1024, got 1088"));
}

TEST(SwinLimits, HeadSize) {
  for (const int size : {32, 64}) {
    EXPECT_TRUE(works(SwinCall({.head_size = size})));
    EXPECT_TRUE(is_beyond_limit(SwinCall({.head_size = size - 1}), "seqLength must be 32 or 64"));
    EXPECT_TRUE(is_beyond_limit(SwinCall({.head_size = size + 1}), "seqLength must be 32 or 64"));
  }
}

TEST(SwinLimits, Window) {
  EXPECT_TRUE(works(SwinCall({.window_height = 7, .window_width = 32})));
  EXPECT_TRUE(works(SwinCall({.window_height = 32, .window_width = 7})));
  for (const int size : {6, 33}) {
    EXPECT_TRUE(is_beyond_limit(SwinCall({.window_height = size}), "hWinSize must be from 7 to 32"));
    EXPECT_TRUE(is_beyond_limit(SwinCall({.window_width = size}), "wWinSize must be from 7 to 32"));
  }
}

TEST(SwinLimits, WholeWindows) {
  const SwinCall whole({.window_width = 8, .down = 2, .across = 2});
  EXPECT_TRUE(works(whole));
  SwinCall low = whole, narrow = whole;
  --low.height, --narrow.width;
  for (SwinCall* call : {&low, &narrow}) call->tensors[SwinCall::x].shape[1] = call->height * call->width;
  EXPECT_TRUE(is_beyond_limit(low, "oriHeight must be a multiple of hWinSize 7, got 13"));
  EXPECT_TRUE(is_beyond_limit(narrow, "oriWeight must be a multiple of wWinSize 8, got 15"));
}

TEST(SwinLimits, WeightTranspose) {
  SwinCall call;
  call.weight_transpose = false;
  EXPECT_TRUE(is_beyond_limit(call, "weightTranspose must be true"));
}

TEST(SwinLimits, Types) {
  for (const int index :
       {SwinCall::x, SwinCall::gamma, SwinCall::beta, SwinCall::quant_scale, SwinCall::quant_offset}) {
    SwinCall call;
    call.tensors[index].dtype = f32;
    EXPECT_TRUE(is_beyond_limit(call, "must be float16, got float32")) << index;
  }
  SwinCall outputs, words, weight, bias;
  for (const int index : {SwinCall::q, SwinCall::k, SwinCall::v}) outputs.tensors[index].dtype = bf16;
  EXPECT_TRUE(is_beyond_limit(outputs, "queryOutputOut must be float16"));
  words.tensors[SwinCall::dequant_scale].dtype = i64;
  EXPECT_TRUE(is_beyond_limit(words, "dequantScale must be uint64"));
  weight.tensors[SwinCall::weight].dtype = u8;
  EXPECT_TRUE(is_mistake(weight, "weight"));
  bias.tensors[SwinCall::bias].dtype = f32;
  EXPECT_TRUE(is_mistake(bias, "bias"));
}

TEST(SwinLimits, EveryTensorIsContiguousAndNd) {
  for (int index = 0; index < SwinCall::tensor_count; ++index) {
    SwinCall spread, tagged;
    spread_out(spread.tensors[index]);
    EXPECT_TRUE(is_beyond_limit(spread, "must be contiguous")) << index;
    tagged.tensors[index].format = ACL_FORMAT_NHWC;
    EXPECT_TRUE(is_beyond_limit(tagged, "must have format ND")) << index;
  }
  SwinCall call;
  call.tensors[SwinCall::x].strides = {5, 32, 1};  // the stride of an axis of extent 1 does not matter
  EXPECT_TRUE(works(call));
}

TEST(AttentionLimits, Extents) {
  EXPECT_TRUE(works(AttentionCall({1288, 3, 1, 32})));
  EXPECT_TRUE(works(AttentionCall({1, 1, 1024, 32})));
  EXPECT_TRUE(is_beyond_limit(AttentionCall({1, 1, 1025, 32}), "S must be at most 1024, got 1025"));
  for (const int size : {32, 64}) {
    EXPECT_TRUE(works(AttentionCall({1, 2, 49, size})));
    EXPECT_TRUE(is_beyond_limit(AttentionCall({1, 2, 49, size - 1}), "H must be 32 or 64"));
    EXPECT_TRUE(is_beyond_limit(AttentionCall({1, 2, 49, size + 1}), "H must be 32 or 64"));
  }
}

TEST(AttentionLimits, ReservedArguments) {
  for (int which = 0; which < 3; ++which) {
    AttentionCall call;
    call.transposes[which] = true;
    EXPECT_TRUE(is_mistake(call, "must be false")) << which;
  }
  AttentionCall masked, other_axis;
  masked.tensors[AttentionCall::mask2] = masked.tensors[AttentionCall::mask1];
  EXPECT_TRUE(is_mistake(masked, "paddingMask2Optional must be null"));
  for (const int axis : {-2, 0}) {
    other_axis.softmax_axes = axis;
    EXPECT_TRUE(is_mistake(other_axis, "softmaxAxes must be -1"));
  }
}

TEST(AttentionLimits, TypesRanksAndLayouts) {
  for (int index = 0; index < AttentionCall::tensor_count; ++index) {
    AttentionCall floats, flat, spread, tagged;
    if (!floats.tensors[index]) continue;
    const DType documented = std::exchange(floats.tensors[index]->dtype, f32);
    const std::string rule = "must be " + std::string(name_of(documented));
    EXPECT_TRUE(documented == i8 || documented == i32 ? is_mistake(floats, rule) : is_beyond_limit(floats, rule))
        << index;
    if (Shape& shape = flat.tensors[index]->shape; shape[0] == 1) {
      shape.erase(shape.begin());
      EXPECT_TRUE(is_beyond_limit(flat, "must have rank")) << index;
    }
    spread_out(*spread.tensors[index]);
    EXPECT_TRUE(is_beyond_limit(spread, "must be contiguous")) << index;
    tagged.tensors[index]->format = ACL_FORMAT_NHWC;
    EXPECT_TRUE(is_beyond_limit(tagged, "must have format ND")) << index;
  }
}

TEST(TransposeMatmulLimits, Extents) {
  EXPECT_TRUE(works(Transposed(1, 1, 1, 1)));
  EXPECT_TRUE(works(Transposed(65535, 1, 2, 1)));
  EXPECT_TRUE(is_beyond_limit(Transposed(65536, 1, 2, 1), "B must be from 1 to 65535, got 65536"));
  EXPECT_TRUE(is_beyond_limit(Transposed(0, 1, 2, 1), "B must be from 1 to 65535, got 0"));
  EXPECT_TRUE(works(Transposed(2, 1, 2, 65535)));
  EXPECT_TRUE(is_beyond_limit(Transposed(2, 1, 2, 65536), "N must be from 1 to 65535, got 65536"));
  EXPECT_TRUE(is_beyond_limit(Transposed(2, 1, 2, 0), "N must be from 1 to 65535, got 0"));
  EXPECT_TRUE(works(Transposed(2, 1, 65535, 2)));
  EXPECT_TRUE(is_beyond_limit(Transposed(2, 1, 65536, 2), "K must be at most 65535, got 65536"));
}

TEST(TransposeMatmulLimits, Products) {
  EXPECT_TRUE(works(Transposed(255, 2, 257, 1, true)));
  EXPECT_TRUE(is_beyond_limit(Transposed(256, 2, 256, 1, true), "B*K must be at most 65535"));
  EXPECT_TRUE(works(Transposed(255, 2, 2, 257).scaled()));
  EXPECT_TRUE(is_beyond_limit(Transposed(256, 2, 2, 256).scaled(), "B*N must be at most 65535"));
}

// The shapes with which users met the limit on B*K only once they were on hardware.
TEST(TransposeMatmulLimits, ReportedCase) {
  const auto multiply_ones = [](std::int64_t batch) {
    const DeviceTensor x1({f16, {4, batch, 512}}), x2({f16, {batch, 512, 128}}), out({f16, {4, batch, 128}});
    for (const DeviceTensor* x : {&x1, &x2})
      std::fill_n(static_cast<aclFloat16*>(x->data()), x->size_bytes() / 2, 0x3C00);
    const auto swapped = int_array({1, 0, 2}), plain = int_array({0, 1, 2});
    Planned planned;
    const int status =
        aclnnTransposeBatchMatMulGetWorkspaceSize(x1, x2, nullptr, nullptr, swapped.get(), plain.get(), swapped.get(),
                                                  0, 1, out, &planned.size, &planned.executor);
    if (status != 0) return status;
    EXPECT_OK(finish(aclnnTransposeBatchMatMul, planned));
    EXPECT_TRUE(equal(out.read(), Array({4, batch, 128}, 512)));
    return 0;
  };
  EXPECT_OK(multiply_ones(127));
  EXPECT_TRUE(fails(multiply_ones(128), ACLNN_ERR_PARAM_INVALID, "B*K must be at most 65535"));
  const LimitsOff off;
  EXPECT_OK(multiply_ones(128));
}

TEST(TransposeMatmulLimits, Permutations) {
  Transposed cube(4, 4, 4, 4);
  const std::vector<Shape> orders{{0, 1, 2}, {1, 0, 2}, {0, 2, 1}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
  for (std::size_t i = 0; i < orders.size(); ++i) {
    Transposed x1 = cube, x2 = cube, y = cube;
    x1.perm_x1 = x2.perm_x2 = y.perm_y = orders[i];
    EXPECT_TRUE(i <= 1 ? works(x1) : is_beyond_limit(x1, "permX1 should be")) << i;
    EXPECT_TRUE(i == 0 || i == 2 ? works(x2) : is_beyond_limit(x2, "permX2 should be")) << i;
    EXPECT_TRUE(i == 1 ? works(y) : is_beyond_limit(y, "permY should be")) << i;
  }
}

TEST(TransposeMatmulLimits, SplitFactor) {
  const Transposed call(4, 3, 16, 16);
  EXPECT_TRUE(works(call.split(1)));
  EXPECT_TRUE(works(call.split(16)));
  EXPECT_TRUE(is_mistake(call.split(0), "batch_split_factor"));
  EXPECT_TRUE(is_mistake(call.split(17), "batch_split_factor"));
  EXPECT_TRUE(works(call.split(32)));
  for (const int factor : {2, 3, 4, 8, 12, 24}) EXPECT_TRUE(works(Transposed(4, 3, 16, 6).split(factor))) << factor;
  EXPECT_TRUE(is_mistake(call.scaled().split(2), "scale"));
}

TEST(AclScaleWords, SmallIntegersAreRefusedExceptWhereTheVendorGivesThem) {
  SwinCall swin;
  AttentionCall attention;
  swin.every_word = attention.every_word = 1;
  EXPECT_TRUE(works(swin));
  EXPECT_TRUE(works(attention));
  Transposed product = Transposed().scaled();
  product.every_word = 2;
  EXPECT_TRUE(is_refusal(product.run(), "holds the plain integer 2", ACL_ERROR_INVALID_PARAM));
}

TEST(TransposeMatmulLimits, TypesAndScale) {
  Transposed call;
  call.x1.dtype = call.x2.dtype = i8;
  call.out.dtype = i32;
  EXPECT_TRUE(is_beyond_limit(call, "x1 must be float16 or bfloat16 or float32, got int8"));

  const Transposed scaled = Transposed().scaled();
  call = scaled, call.scale->dtype = i64;
  EXPECT_TRUE(works(call));
  call = scaled, call.scale->dtype = f32;
  EXPECT_TRUE(is_beyond_limit(call, "scale must be int64 or uint64"));
  call = scaled, call.scale->shape = {32};
  EXPECT_TRUE(is_beyond_limit(call, "scale must have B*N = 64 values"));
  call = scaled, call.x1.dtype = bf16;
  EXPECT_TRUE(is_beyond_limit(call, "x1 must be float16"));
  call = scaled, call.x2.dtype = f32;
  EXPECT_TRUE(is_beyond_limit(call, "x2 must be float16"));
  call = scaled, call.out.dtype = f16;
  EXPECT_TRUE(is_beyond_limit(call, "out must be int8"));
}

TEST(TransposeMatmulLimits, RankAndFormat) {
  for (const Shape& shape : {Shape{3, 16}, Shape{1, 2, 3, 16}}) {
    Transposed call;
    call.x1.shape = shape;
    EXPECT_TRUE(is_mistake(call, "x1"));
  }
  Transposed call;
  call.x2.format = ACL_FORMAT_NHWC;
  EXPECT_TRUE(is_beyond_limit(call, "x2 must have format ND"));
}

TEST(MatmulLimits, Rank) {
  const auto of_rank = [](std::size_t rank, bool batch) {
    MatmulCall call{{f32, {3, 4}}, {f32, {4, 5}}, {f32, {3, 5}}, batch};
    for (Spec* spec : {&call.self, &call.mat2, &call.out}) spec->shape.insert(spec->shape.begin(), rank - 2, 2);
    return call;
  };
  EXPECT_TRUE(works(of_rank(6, false)));
  EXPECT_TRUE(is_beyond_limit(of_rank(7, false), "self must have rank 6 or less"));
  EXPECT_TRUE(works(of_rank(3, true)));
  EXPECT_TRUE(is_beyond_limit(of_rank(2, true), "self must have rank 3"));
  EXPECT_TRUE(is_beyond_limit(of_rank(4, true), "self must have rank 3"));
}

TEST(MatmulLimits, TypesAndFormats) {
  for (const bool batch : {false, true}) {
    MatmulCall integers{.batch = batch}, tagged{.batch = batch};
    integers.self.dtype = integers.mat2.dtype = i8;
    integers.out.dtype = i32;
    EXPECT_TRUE(is_beyond_limit(integers, "self must be float16 or bfloat16 or float32"));
    tagged.mat2.format = ACL_FORMAT_NCL;  // as PyTorch tags a plain tensor of rank 3
    EXPECT_TRUE(works(tagged));
    tagged.mat2.format = ACL_FORMAT_NHWC;
    EXPECT_TRUE(is_beyond_limit(tagged, "mat2 must have format ND"));
    tagged.mat2.format = ACL_FORMAT_FRACTAL_NZ;
    EXPECT_TRUE(is_mistake(tagged, "mat2 must have format ND"));
  }
}

TEST(MatmulLimits, CubeMathType) {
  for (std::int8_t mode = -1; mode <= 5; ++mode) {
    const MatmulCall call{.cube_math_type = mode};
    EXPECT_TRUE(mode >= 0 && mode <= 4 ? works(call) : is_mistake(call, "cubeMathType must be from 0 to 4"));
  }
}

TEST(ConvolutionLimits, Format) {
  ConvolutionCall call;
  call.input = {f32, {2, 5, 6, 7, 4}, ACL_FORMAT_NDHWC};
  EXPECT_TRUE(is_beyond_limit(call, "input must have format NCDHW"));
  call.input.format = ACL_FORMAT_NDC1HWC0;
  EXPECT_TRUE(is_mistake(call, "input must have format NCDHW"));
}

TEST(ConvolutionLimits, FormatWhenTransposed) {
  const ConvolutionCall call{.input = {f32, {2, 5, 6, 7, 4}, ACL_FORMAT_NDHWC},
                             .weight = {f32, {4, 3, 3, 3, 6}, ACL_FORMAT_NDHWC},
                             .output = {f32, {2, 5, 6, 7, 6}, ACL_FORMAT_NDHWC},
                             .transposed = true};
  EXPECT_TRUE(is_beyond_limit(call, "input must have format NCDHW"));
}

}  // namespace
}  // namespace tilewright::test
