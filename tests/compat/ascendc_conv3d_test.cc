// Ascend C's Conv3D: tiling, blocks, the launcher, and calls out of order.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

#include "lib/conv/conv3d/conv3d_api.h"
#include "reference/conv3d.h"
#include "reference/formats.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/refusal.h"
#include "tiling/tiling_api.h"

namespace tilewright::test {
namespace {

using ascendc::Conv3dBlock;
using AscendC::TPosition;
using Conv3dTilingApi::Conv3dTiling;
using ConvCommonApi::ConvDtype;
using optiling::TConv3DApiTiling;
using std::int64_t;

template <ConvFormat format, typename T>
using Type = ConvApi::ConvType<TPosition::GM, format, T>;

template <typename T, typename Bias = T>
using Conv = Conv3dApi::Conv3D<Type<ConvFormat::NDC1HWC0, T>, Type<ConvFormat::FRACTAL_Z_3D, T>,
                               Type<ConvFormat::NDC1HWC0, T>, Type<ConvFormat::ND, Bias>>;

constexpr reference::Storage volume{Format::NDC1HWC0};

template <typename T>
AscendC::GlobalTensor<T> global(const TestTensor& tensor, int64_t missing = 0) {
  AscendC::GlobalTensor<T> view;
  view.SetGlobalBuffer(static_cast<T*>(tensor.data()), tensor.desc().element_count() - missing);
  return view;
}

/// By default no two axes share a parameter, and neither channel count fills its last block.
struct Geometry {
  Shape input{2, 19, 9, 8, 14};
  Shape weight{37, 19, 2, 3, 1};
  reference::Conv3dParams params{{2, 1, 3}, {1, 2, 0}, {0, 1, 3}, {1, 2, 3}};

  [[nodiscard]] Conv3dTiling describe() const {
    Conv3dTiling tiling{platform_ascendc::PlatformAscendC()};
    const auto& [stride, before, after, dilation, groups] = params;
    tiling.SetOrgInputShape(input[1], input[2], input[3], input[4]);
    tiling.SetOrgWeightShape(weight[0], weight[2], weight[3], weight[4]);
    tiling.SetSingleWeightShape(weight[1], weight[2], weight[3], weight[4]);
    tiling.SetSingleOutputShape(16, 1, 1);
    tiling.SetPadding(before[0], after[0], before[1], after[1], before[2], after[2]);
    tiling.SetStride(stride[0], stride[1], stride[2]);
    tiling.SetDilation(dilation[0], dilation[1], dilation[2]);
    return tiling;
  }
};

/// Random tensors, with NaN in the input's padding channels, and the reference's result.
struct Problem {
  explicit Problem(DType dtype = DType::f16, DType bias_type = DType::f16, const Geometry& geometry = {})
      : input(dtype, reference::pack(volume, random.reals(geometry.input), NAN)),
        weight(dtype, reference::pack({Format::FRACTAL_Z_3D}, random.reals(geometry.weight))),
        bias(bias_type, random.reals({geometry.weight[0]})),
        expected(reference::conv3d(reference::unpack(volume, input.read(), geometry.input),
                                   reference::unpack({Format::FRACTAL_Z_3D}, weight.read(), geometry.weight),
                                   bias.read(), geometry.params)),
        output(TensorDesc(dtype, to_dims(reference::stored_shape(volume, expected.shape)))) {
    EXPECT_EQ(geometry.describe().GetTiling(tiling), 0);
  }

  [[nodiscard]] std::vector<Conv3dBlock> split(int cores) const {
    const Shape& shape = expected.shape;
    return ascendc::split_conv3d(shape[0], shape[1], shape[2], shape[3] * shape[4], cores);
  }

  template <typename T = half, typename Bias = T>
  void run(const std::vector<Conv3dBlock>& blocks, bool with_bias = true, bool partial_sum = false) const {
    ascendc::launch(std::ssize(blocks), [&] {
      const Conv3dBlock& block = blocks[AscendC::GetBlockIdx()];
      const AscendC::TPipe pipe;
      Conv<T, Bias> conv;
      conv.Init(&tiling);
      const ascendc::Conv3dOffsets start = ascendc::conv3d_offsets(tiling, block, 0);
      conv.SetWeight(global<T>(weight)[start.weight]);
      if (with_bias) conv.SetBias(global<Bias>(bias)[start.bias]);
      conv.SetInputStartPosition(start.di_start, start.m_start);
      conv.SetSingleOutputShape(block.channels.size(), block.depth.size(), block.plane.size());
      for (int64_t item = block.batch.begin; item < block.batch.end; ++item) {
        const ascendc::Conv3dOffsets at = ascendc::conv3d_offsets(tiling, block, item);
        conv.SetInput(global<T>(input)[at.input]);
        conv.IterateAll(global<T>(output)[at.output], partial_sum);
        conv.End();
      }
    });
  }

  [[nodiscard]] testing::AssertionResult is_right() const {
    return close(output.read(), reference::pack(volume, expected), tolerance(output.desc().dtype));
  }

  Random random{0};
  TestTensor input, weight, bias;
  Array expected;
  TestTensor output;
  TConv3DApiTiling tiling;
};

TEST(AscendConv3d, EverySplitGivesTheSameBits) {
  const Geometry dense{{1, 32, 4, 16, 16}, {48, 32, 3, 3, 3}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}}};
  for (const Geometry& geometry : {Geometry(), dense}) {
    Problem problem(DType::f16, DType::f16, geometry);
    problem.run(problem.split(1));
    EXPECT_TRUE(problem.is_right());
    const Bits whole = problem.output.bits();
    for (const int cores : {2, 7, 24, 100}) {
      problem.output.poison();
      problem.run(problem.split(cores));
      EXPECT_TRUE(problem.output.bits() == whole) << cores << " cores";
    }
  }
}

// A layer of fewer channels may get another algorithm than the whole one, and so round differently.
TEST(AscendConv3d, EverySplitOfTheChannelsGivesTheSameBits) {
  Random random(0);
  for (int layer = 0; layer < 40; ++layer) {
    const int64_t inputs = random.pick({1, 2, 3, 5, 8, 20}), outputs = random.pick({17, 33, 48, 70, 150});
    const Shape input{1, inputs, random.integer(1, 6), random.integer(2, 8), random.integer(2, 9)};
    Problem problem(DType::f16, DType::f16,
                    {input, {outputs, inputs, 3, 3, 3}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}}});
    const Conv3dBlock all = problem.split(1)[0];
    problem.run({all});
    ASSERT_TRUE(problem.is_right());
    const Bits whole = problem.output.bits();
    for (const int64_t step : {16, 32}) {
      std::vector<Conv3dBlock> blocks;
      for (int64_t first = 0; first < outputs; first += step) {
        blocks.push_back(with(all, &Conv3dBlock::channels, {first, std::min(first + step, outputs)}));
      }
      problem.output.poison();
      problem.run(blocks);
      ASSERT_TRUE(problem.output.bits() == whole)
          << testing::PrintToString(input) << " to " << outputs << " channels by " << step;
    }
  }
}

TEST(AscendConv3d, AWeightThatChangesBetweenItemsIsSeen) {
  for (const int64_t channels : {16, 37}) {
    Problem problem;
    const Array weight = problem.weight.read();
    problem.run(problem.split(1));
    const Conv3dBlock block = problem.split(1)[0];
    ascendc::launch(1, [&] {
      const AscendC::TPipe pipe;
      Conv<half> conv;
      conv.Init(&problem.tiling);
      conv.SetInput(global<half>(problem.input));
      conv.SetWeight(global<half>(problem.weight));
      conv.SetBias(global<half>(problem.bias));
      conv.SetSingleOutputShape(channels, block.depth.size(), block.plane.size());
      half& last_tap = static_cast<half*>(problem.weight.data())[weight.values.size() - 3 * 256];
      for (const half value : {half(1000.0F), last_tap}) {
        last_tap = value;
        conv.IterateAll(global<half>(problem.output));
        conv.End();
        EXPECT_EQ(static_cast<bool>(problem.is_right()), value != 1000);
      }
    });
  }
}

TEST(AscendConv3d, ConstantWeightsAreReadOnceWhileThePromiseLasts) {
  Problem problem;
  const auto blocks = problem.split(12);
  {
    const ascendc::ConstantWeights promise;
    problem.run(blocks);
    EXPECT_TRUE(problem.is_right());
    std::memset(problem.weight.data(), 0, static_cast<std::size_t>(problem.weight.desc().element_count()) * 2);
    problem.run(blocks);
    EXPECT_TRUE(problem.is_right());
  }
  problem.run(blocks);
  EXPECT_FALSE(problem.is_right());
}

TEST(AscendConv3d, Bfloat16WithAFloatBias) {
  const Problem problem(DType::bf16, DType::f32);
  problem.run<bfloat16_t, float>(problem.split(5));
  EXPECT_TRUE(problem.is_right());
}

TEST(AscendConv3d, ABlockWritesNothingElse) {
  Problem problem;
  problem.run({{{1, 2}, {16, 32}, {1, 3}, {5, 20}}});
  for (int64_t i = 0; i < problem.expected.size(); ++i) {
    const Shape at = reference::unflatten(i, problem.expected.shape);
    const int64_t m = at[3] * problem.expected.shape[4] + at[4];
    if (at[0] != 1 || at[1] / 16 != 1 || at[2] < 1 || at[2] >= 3 || m < 5 || m >= 20) problem.expected[i] = NAN;
  }
  EXPECT_TRUE(close(problem.output.read(), reference::pack(volume, problem.expected, NAN), 1e-3));
}

TEST(AscendConv3d, PartialSumAddsToTheOutput) {
  Problem problem;
  problem.run(problem.split(3));
  problem.run(problem.split(4), /*with_bias=*/false, /*partial_sum=*/true);
  const Array bias =
      reference::broadcast_to(reference::reshape(problem.bias.read(), {37, 1, 1, 1}), problem.expected.shape);
  for (int64_t i = 0; i < bias.size(); ++i) problem.expected[i] = 2 * problem.expected[i] - bias[i];
  EXPECT_TRUE(problem.is_right());
}

/// The default problem's output is [2,37,5,7,6].
class AscendConv3dCalls : public testing::Test {
 protected:
  void set_up() {
    conv.Init(&problem.tiling);
    conv.SetInput(global<half>(problem.input));
    conv.SetWeight(global<half>(problem.weight));
  }
  void iterate() { conv.IterateAll(global<half>(problem.output)); }

  Problem problem;
  std::optional<AscendC::TPipe> pipe{std::in_place};
  Conv<half> conv;
};

TEST_F(AscendConv3dCalls, OutOfOrderAreReportedByName) {
  EXPECT_TRUE(refuses([&] { iterate(); }, {"Conv3D::IterateAll", "Init must be called first"}));
  EXPECT_TRUE(refuses([&] { conv.End(); }, {"Conv3D::End", "Init must be called first"}));
  pipe.reset();
  EXPECT_TRUE(refuses([&] { conv.Init(&problem.tiling); }, {"Conv3D::Init", "TPipe"}));
  pipe.emplace();
  conv.Init(&problem.tiling);
  EXPECT_TRUE(refuses([&] { conv.Init(&problem.tiling); }, {"Conv3D::Init", "only once"}));
  EXPECT_TRUE(refuses([&] { iterate(); }, {"SetInput must be called first"}));
  conv.SetInput(global<half>(problem.input));
  EXPECT_TRUE(refuses([&] { iterate(); }, {"SetWeight must be called first"}));
  EXPECT_TRUE(problem.output.untouched());
  conv.SetWeight(global<half>(problem.weight));
  iterate();
  EXPECT_TRUE(refuses([&] { iterate(); }, {"End must be called after the previous IterateAll"}));
  conv.End();
}

TEST_F(AscendConv3dCalls, AKernelThatForgetsEndIsReported) {
  const auto kernel = [&] {
    const AscendC::TPipe own_pipe;
    Conv<half> forgetful;
    forgetful.Init(&problem.tiling);
    forgetful.SetInput(global<half>(problem.input));
    forgetful.SetWeight(global<half>(problem.weight));
    forgetful.IterateAll(global<half>(problem.output));
  };
  EXPECT_TRUE(refuses([&] { ascendc::launch(1, kernel); }, {"Conv3D::End"}));
}

TEST_F(AscendConv3dCalls, TheTilingMustBeUnedited) {
  const TConv3DApiTiling blank;
  EXPECT_TRUE(refuses([&] { conv.Init(nullptr); }, {"null"}));
  EXPECT_TRUE(refuses([&] { conv.Init(&blank); }, {"GetTiling"}));
  ++problem.tiling.orgDo;
  EXPECT_TRUE(refuses([&] { conv.Init(&problem.tiling); }, {"unedited"}));
}

TEST_F(AscendConv3dCalls, ABlockStaysInsideTheOutput) {
  set_up();
  const auto block = [&](int co, int depth, int m, int di_start, int m_start) {
    return [=, this] {
      conv.SetSingleOutputShape(co, depth, m);
      conv.SetInputStartPosition(di_start, m_start);
      iterate();
      conv.End();
    };
  };
  EXPECT_NO_THROW(block(37, 5, 42, 0, 0)());
  EXPECT_TRUE(refuses(block(38, 5, 42, 0, 0), {"singleCo", "37"}));
  EXPECT_TRUE(refuses(block(17, 5, 42, 0, 0), {"singleCo", "multiple of 16"}));
  EXPECT_TRUE(refuses(block(37, 5, 42, 2, 0), {"singleDo"}));
  EXPECT_TRUE(refuses(block(37, 0, 42, 0, 0), {"singleDo"}));
  EXPECT_TRUE(refuses(block(37, 5, 42, 0, 1), {"singleM"}));
  EXPECT_TRUE(refuses(block(37, 1, 1, 0, -1), {"singleM"}));
  EXPECT_TRUE(refuses(block(37, 1, 1, 1, 0), {"diStartPos"}));
  EXPECT_TRUE(refuses(block(37, 1, 1, -2, 0), {"diStartPos"}));
}

TEST_F(AscendConv3dCalls, TensorsOfKnownSizeAreNotOverrun) {
  set_up();
  conv.SetSingleOutputShape(37, 5, 42);
  const int64_t output_item = problem.output.desc().strides[0], input_item = problem.input.desc().strides[0];
  EXPECT_TRUE(refuses([&] { conv.IterateAll(global<half>(problem.output)[output_item + 1]); }, {"Conv3D::IterateAll"}));
  conv.SetBias(global<half>(problem.bias, 1));
  EXPECT_TRUE(refuses([&] { iterate(); }, {"Conv3D::SetBias", "needs 37"}));
  conv.SetBias(global<half>(problem.bias));
  conv.SetWeight(global<half>(problem.weight, 1));
  EXPECT_TRUE(refuses([&] { iterate(); }, {"Conv3D::SetWeight"}));
  conv.SetWeight(global<half>(problem.weight));
  conv.SetInput(global<half>(problem.input)[input_item + 1]);
  EXPECT_TRUE(refuses([&] { iterate(); }, {"Conv3D::SetInput"}));
  conv.SetInput({});
  EXPECT_TRUE(refuses([&] { iterate(); }, {"Conv3D::SetInput", "no buffer"}));
  EXPECT_TRUE(problem.output.untouched());
}

// Where the rest of a whole output would lie, this buffer has the weight.
TEST_F(AscendConv3dCalls, TheOutputMayHoldJustTheBlock) {
  problem.run(problem.split(1), /*with_bias=*/false);
  const int64_t weights = problem.weight.desc().element_count(), slice = problem.output.desc().strides[1];
  const TestTensor both(TensorDesc(DType::f16, {weights + slice}));
  std::copy_n(static_cast<half*>(problem.weight.data()), weights, static_cast<half*>(both.data()));
  set_up();
  conv.SetWeight(global<half>(both));
  conv.SetSingleOutputShape(37, 1, 42);
  conv.SetInputStartPosition(6, 0);
  conv.IterateAll(global<half>(both)[weights]);
  conv.End();
  EXPECT_EQ(std::memcmp(static_cast<half*>(both.data()) + weights,
                        static_cast<half*>(problem.output.data()) + 3 * slice, slice * sizeof(half)),
            0);
}

/// The message of GetTiling after one more call of a setter; empty if it succeeds.
template <typename... Params>
std::string tiling_error(void (Conv3dTiling::*setter)(Params...), std::type_identity_t<Params>... args) {
  Conv3dTiling tiling = Geometry().describe();
  (tiling.*setter)(args...);
  AscendC::tiling::TConv3DApiTiling result;
  const int64_t status = tiling.GetTiling(result);
  EXPECT_EQ(status, tiling.GetErrorMessage().empty() ? 0 : -1);
  return tiling.GetErrorMessage();
}

testing::AssertionResult holds(const std::string& message, const char* words) {
  return testing::AssertionResult(message.find(words) != std::string::npos) << '"' << message << '"';
}

TEST(AscendConv3dTiling, Sizes) {
  using T = Conv3dTiling;
  EXPECT_EQ(tiling_error(&T::SetGroups, 1), "");
  EXPECT_TRUE(holds(tiling_error(&T::SetGroups, 0), "groups must be 1"));
  EXPECT_TRUE(holds(tiling_error(&T::SetGroups, 2), "groups must be 1"));
  EXPECT_EQ(tiling_error(&T::SetSingleOutputShape, 37, 5, 42), "");
  EXPECT_TRUE(holds(tiling_error(&T::SetSingleOutputShape, 38, 5, 42), "SetSingleOutputShape must fit"));
  EXPECT_TRUE(holds(tiling_error(&T::SetSingleOutputShape, 37, 6, 42), "SetSingleOutputShape must fit"));
  EXPECT_TRUE(holds(tiling_error(&T::SetSingleOutputShape, 37, 5, 43), "SetSingleOutputShape must fit"));
  EXPECT_TRUE(holds(tiling_error(&T::SetSingleWeightShape, 16, 2, 3, 1), "SetSingleWeightShape"));
  EXPECT_TRUE(holds(tiling_error(&T::SetStride, 1, 0, 1), "SetStride"));
  EXPECT_TRUE(holds(tiling_error(&T::SetPadding, 0, 0, 0, 0, 0, -1), "SetPadding"));
  EXPECT_TRUE(holds(tiling_error(&T::SetDilation, 1, 1, int64_t{1} << 32), "32 bits"));
  EXPECT_NE(tiling_error(&T::SetDilation, 3046875451, 1, 1), "");
  EXPECT_NE(tiling_error(&T::SetOrgInputShape, 19, INT64_MAX, INT64_MAX, 9), "");

  Conv3dTiling empty{Conv3dTilingApi::PlatformInfo{}};
  TConv3DApiTiling result;
  EXPECT_EQ(empty.GetTiling(result), -1);
  EXPECT_TRUE(holds(empty.GetErrorMessage(), "SetOrgInputShape must be called"));
}

TEST(AscendConv3dTiling, Types) {
  struct Rule {
    void (Conv3dTiling::*setter)(TPosition, ConvFormat, ConvDtype);
    TPosition position;
    ConvFormat format;
    ConvDtype refused;
  };
  for (const auto& [setter, position, format, refused] :
       {Rule{&Conv3dTiling::SetInputType, TPosition::GM, ConvFormat::NDC1HWC0, ConvDtype::FLOAT32},
        Rule{&Conv3dTiling::SetWeightType, TPosition::GM, ConvFormat::FRACTAL_Z_3D, ConvDtype::FLOAT32},
        Rule{&Conv3dTiling::SetOutputType, TPosition::CO1, ConvFormat::NDC1HWC0, ConvDtype::FLOAT32},
        Rule{&Conv3dTiling::SetBiasType, TPosition::GM, ConvFormat::ND, ConvDtype::BF16}}) {
    for (const ConvDtype dtype : {ConvDtype::FLOAT16, ConvDtype::BF16, ConvDtype::FLOAT}) {
      EXPECT_EQ(tiling_error(setter, position, format, dtype).empty(), dtype != refused);
    }
    const TPosition other = position == TPosition::GM ? TPosition::CO1 : TPosition::GM;
    EXPECT_TRUE(holds(tiling_error(setter, other, format, ConvDtype::FLOAT16), "Type takes"));
    EXPECT_TRUE(holds(tiling_error(setter, position, ConvFormat::NCDHW, ConvDtype::FLOAT16), "Type takes"));
  }
}

TEST(AscendSplit, CoversTheOutputOnce) {
  Random random(0);
  for (int round = 0; round < 100; ++round) {
    const Shape shape{random.integer(1, 3), random.integer(1, 70), random.integer(1, 5), random.integer(1, 20)};
    const int64_t cores = random.integer(1, 50);
    const auto blocks = ascendc::split_conv3d(shape[0], shape[1], shape[2], shape[3], cores);
    EXPECT_LE(std::ssize(blocks), cores);
    Array visits(shape);
    for (const auto& [batch, channels, depth, plane] : blocks) {
      ASSERT_EQ(channels.begin % 16, 0);
      const Shape size{batch.size(), channels.size(), depth.size(), plane.size()};
      ASSERT_GT(std::ranges::min(size), 0);
      EXPECT_TRUE(size[1] <= blocks[0].channels.size() && size[2] <= blocks[0].depth.size() &&
                  size[3] <= blocks[0].plane.size());
      Shape at(4);
      for (int64_t left = reference::element_count(size); left > 0; --left, reference::advance(at, size)) {
        ++visits.at({batch.begin + at[0], channels.begin + at[1], depth.begin + at[2], plane.begin + at[3]});
      }
    }
    ASSERT_TRUE(equal(visits, Array(shape, 1)));
  }
  EXPECT_EQ(ascendc::split_conv3d(1, 64, 16, 3136, 24).size(), 24);
  EXPECT_TRUE(refuses([] { ascendc::split_conv3d(1, 1, 1, 1, 0); }, {"split_conv3d", "positive"}));
}

TEST(AscendLaunch, BlocksRunAtTheSameTime) {
  set_num_threads(2);
  std::atomic<int> arrived = 0, met = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  ascendc::launch(2, [&] {
    ++arrived;
    while (arrived < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    met += arrived == AscendC::GetBlockNum() ? 1 : 0;
  });
  set_num_threads(0);
  EXPECT_EQ(met, 2);
}

TEST(AscendLaunch, AllBlocksRunAndTheLowestFailureIsThrown) {
  std::vector<int> runs(9);
  const auto kernel = [](int* counts, int first_bad) {
    const int64_t index = AscendC::GetBlockIdx();
    ++counts[index];
    if (index >= first_bad) throw Error("block " + std::to_string(index));
  };
  EXPECT_TRUE(refuses([&] { ascendc::launch(9, kernel, runs.data(), 4); }, {"block 4"}));
  EXPECT_EQ(runs, std::vector<int>(9, 1));
  EXPECT_EQ(AscendC::GetBlockIdx(), 0);
  EXPECT_TRUE(refuses([&] { ascendc::launch(0, kernel, runs.data(), 4); }, {"must be positive"}));
}

#ifndef _WIN32
TEST(AscendLaunch, RunsInAChildOfFork) {
  const auto sum_of_indices = [] {
    std::atomic<int> sum = 0;
    ascendc::launch(9, [&] { sum += static_cast<int>(AscendC::GetBlockIdx()); });
    return sum.load();
  };
  set_num_threads(3);
  EXPECT_EQ(sum_of_indices(), 36);
  EXPECT_EXIT((alarm(120), std::_Exit(sum_of_indices())), testing::ExitedWithCode(36), "");
  set_num_threads(0);
}
#endif

}  // namespace
}  // namespace tilewright::test
