// What plan.h promises for every operator.
#include <algorithm>

#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/any.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;

/// The call is refused, by a message that names the operator, and nothing is written.
void expect_refusal(const Problem& problem, const Call& call, std::string_view word,
                    Error::Kind kind = Error::Kind::value) {
  const Planned planned = problem.plan();
  EXPECT_TRUE(refuses([&] { planned.run(call); }, {problem.operator_name() + ": ", word}, kind));
  EXPECT_TRUE(problem.outputs_untouched());
}

/// Calls `body` with a call to alter and, in turn, each tensor that it holds.
void for_each_argument(const std::function<void(Problem&, Call&, Tensor&)>& body) {
  for_each_operator(2, [&](Problem& problem) {
    for (std::size_t position = 0; position < problem.call().tensors.size(); ++position) {
      const Trace trace("argument " + std::to_string(position));
      Call call = problem.call();
      if (call.tensors[position].data() != nullptr) body(problem, call, call.tensors[position]);
    }
  });
}

TEST(Plan, DescribesTilesThatReachNoFurtherThanTheProblem) {
  const Matmul product({.a = {f32, {100, 200}}, .b = {f32, {200, 70}}, .output = {f32, {100, 70}}});
  EXPECT_EQ(product.tiles(), "100 rows x 70 columns, summed 200 deep at a time");
  const Conv3d conv({.input = {f32, {1, 8, 3, 4, 5}},
                     .weight = {f32, {6, 8, 2, 2, 2}},
                     .output = {f32, {1, 6, 2, 3, 4}},
                     .algorithm = ConvAlgorithm::direct});
  EXPECT_EQ(conv.tiles(), "2x3x4 voxels x 6 channels");
}

TEST(Plan, RefusesNullAndMisalignedData) {
  for_each_argument([](Problem& problem, Call& call, Tensor& tensor) {
    const Tensor good = tensor;
    tensor = Tensor(nullptr, good.desc());
    expect_refusal(problem, call, "null");
    tensor = Tensor(static_cast<std::byte*>(good.data()) + 1, good.desc());
    if (size_of(good.desc().dtype) > 1) expect_refusal(problem, call, "align");
  });
}

TEST(Plan, RefusesATensorThatWasNotPlannedFor) {
  for_each_argument([](Problem& problem, Call& call, Tensor& tensor) {
    const Tensor good = tensor;
    const Dims& shape = good.desc().shape;
    const auto longest = static_cast<int>(std::max_element(shape.begin(), shape.end()) - shape.begin());
    std::vector<TensorDesc> others(3, good.desc());
    others[0].shape.push_back(1);
    others[0].strides.push_back(1);
    if (shape.empty() || shape[longest] == 1) others.resize(1);
    if (others.size() > 1) --others[1].shape[longest], ++others[2].strides[longest];
    for (const TensorDesc& other : others) {
      tensor = Tensor(good.data(), other);
      expect_refusal(problem, call, "plan");
    }
    tensor = Tensor(good.data(), with(good.desc(), &TensorDesc::dtype, u8));
    if (good.desc().dtype == u8) return;
    EXPECT_THROW(problem.plan().run(call), Error);
  });
}

TEST(Plan, RefusesAnOutputThatOverlapsAnotherArgument) {
  for_each_argument([](Problem& problem, Call& call, Tensor& tensor) {
    if (&tensor == &call.tensors.back()) return;
    // The output starts on the argument's last element, since the very same view is allowed in place.
    const TensorDesc desc = tensor.desc();
    std::int64_t last = 0;
    for (int axis = 0; axis < desc.rank(); ++axis) last += (desc.shape[axis] - 1) * desc.strides[axis];
    if (last == 0 && desc.shape == call.tensors.back().desc().shape) return;
    alignas(8) static std::byte shared;  // suits every type
    tensor = Tensor(&shared - last * size_of(desc.dtype), desc);
    call.tensors.back() = Tensor(&shared, call.tensors.back().desc());
    expect_refusal(problem, call, "overlap");
  });
}

TEST(Plan, RefusesAWorkspaceThatIsShortOrHoldsAnOutput) {
  for_each_operator(2, [](Problem& problem) {
    const std::size_t least = problem.plan().plan.workspace().least;
    if (least == 0) return;
    const GuardedBuffer workspace(least - 1);
    Call call = problem.call();
    call.workspace = workspace.bytes();
    expect_refusal(problem, call, "workspace");
    call.workspace = Workspace(static_cast<std::byte*>(call.tensors.back().data()), least);
    expect_refusal(problem, call, "overlap");
  });
}

TEST(Plan, OverlapIsJudgedToTheElement) {
  const TestTensor memory(f32, Array({8}, {1, 2, 3, 4, 5, 6, 7, 8}));
  const auto copy = [&](int from, int to, std::int64_t stride) {
    const TensorDesc desc(f32, {4}, {stride});
    auto* start = static_cast<float*>(memory.data());
    TransData({.input = desc, .output = desc}).run({{start + from, desc}, {start + to, desc}});
  };
  EXPECT_TRUE(refuses([&] { copy(0, 3, 1); }, {"overlap"}));
  EXPECT_TRUE(refuses([&] { copy(6, 3, -1); }, {"overlap"}));
  copy(0, 4, 1);
  copy(0, 1, 2);
  EXPECT_TRUE(equal(memory.read(), Array({8}, {1, 1, 3, 3, 1, 1, 3, 3})));
}

TEST(Plan, RefusesAnOptionalArgumentThatDiffersFromThePlan) {
  const TestTensor x(f32, Array({2, 2})), bias(f32, Array({2})), y(x.desc());
  const MatmulConfig config{.a = x.desc(), .b = x.desc(), .output = y.desc()};
  const MatmulArgs args{.a = x.view(), .b = x.view(), .output = y.view()};
  EXPECT_TRUE(refuses([&] { Matmul(config).run(with(args, &MatmulArgs::bias, bias.view())); }, {"bias"}));
  EXPECT_TRUE(refuses([&] { Matmul(with(config, &MatmulConfig::bias, bias.desc())).run(args); }, {"bias"}));
}

TEST(Plan, WorkspaceDoesNotGrowWithTheBatch) {
  const auto plans = [](std::int64_t batch) {
    const TensorDesc matrices(f32, {batch, 96, 96}), volumes(f32, {batch, 16, 8, 8, 8}), row(f32, {96});
    const TensorDesc heads(f32, {batch * 4, 3, 49, 32}), statistics(f32, {batch, 16, 2});
    return std::vector<Plan>{
        Matmul({.a = matrices, .b = matrices, .output = matrices}),
        Matmul({.a = matrices, .b = {f32, {96, 96}}, .output = matrices}),
        Conv3d({.input = volumes, .weight = {f32, {16, 16, 3, 3, 3}}, .output = volumes, .padding = 1}),
        Conv3d({.input = volumes,
                .weight = {f32, {16, 1, 3, 3, 3}},
                .output = volumes,
                .padding = 1,
                .groups = 16,
                .statistics = statistics,
                .input_norm = Norm()}),
        ConvTranspose3d(
            {.input = {f32, {batch, 16, 4, 4, 4}}, .weight = {f32, {16, 16, 2, 2, 2}}, .output = volumes, .stride = 2}),
        GroupNorm({.input = volumes, .output = volumes}),
        SwinLnQkvQuant({{f32, {batch, 196, 96}},
                        row,
                        row,
                        {i8, {288, 96}},
                        {},
                        row,
                        row,
                        {f32, {288}},
                        heads,
                        heads,
                        heads,
                        3,
                        14,
                        7})};
  };
  // A batch too small to fill the blocks, or to keep the threads busy, may take less.
  const std::vector<Plan> some = plans(64), many = plans(1 << 20);
  for (std::size_t i = 0; i < some.size(); ++i) {
    EXPECT_LE(many[i].workspace(Threads(4)).least, some[i].workspace(Threads(4)).least) << i;
    EXPECT_LE(many[i].workspace(Threads(4)).most, some[i].workspace(Threads(4)).most) << i;
  }
}

TEST(Plan, AThinProductsWorkspaceServesALargerBatch) {
  const auto bytes = [](std::int64_t batch, std::int64_t rows, std::int64_t columns) {
    const Matmul plan(
        {.a = {f32, {batch, rows, 512}}, .b = {f32, {512, columns}}, .output = {f32, {batch, rows, columns}}});
    return plan.workspace(Threads(1)).least;
  };
  EXPECT_EQ(bytes(1024, 64, 1), bytes(1, 64, 1));
  for (std::int64_t batch = 2; batch <= 4; ++batch) EXPECT_EQ(bytes(batch, 1, 4096), bytes(1, 1, 4096));
}

Matmul product(std::int64_t rows, const TensorDesc& weight, Isa isa = Isa::automatic) {
  return Matmul(
      {.a = {f32, {rows, weight.shape[0]}}, .b = weight, .output = {f32, {rows, weight.shape[1]}}, .isa = isa});
}

TEST(PackedWeight, OutlivesItsSourceAndServesPlansWithItsKey) {
  const TensorDesc weight(f32, {40, 50});
  const PackedWeight packed = product(100, weight).pack(TestTensor(f32, Array({40, 50}, 2)).view());
  EXPECT_GE(packed.size_bytes(), sizeof(float) * 40 * 50);
  const Matmul other = product(300, weight);
  ASSERT_EQ(other.packing_key(), packed.key());
  const TestTensor x(f32, Array({300, 40}, 1)), y(TensorDesc(f32, {300, 50}));
  other.run({.a = x.view(), .b = packed, .output = y.view()});
  EXPECT_TRUE(equal(y.read(), Array({300, 50}, 80)));
}

// Whatever keys the library gives, a weight is either accepted and right or refused.
TEST(PackedWeight, IsRefusedExactlyWhenTheKeyDiffers) {
  const TestTensor w(f32, Random(0).integers({40, 50}, -3, 3)), other_shape(f32, Array({50, 40}));
  for_each_isa([&](Isa packed_on) {
    const PackedWeight packed = product(100, w.desc(), packed_on).pack(w.view());
    EXPECT_NE(product(100, other_shape.desc(), packed_on).packing_key(), packed.key());
    for_each_isa([&](Isa isa) {
      for (const std::int64_t rows : {1, 100}) {
        const Matmul plan = product(rows, w.desc(), isa);
        const TestTensor x(f32, Array({rows, 40}, 1)), y(TensorDesc(f32, {rows, 50})), plain(y.desc());
        const auto run = [&] { plan.run({.a = x.view(), .b = packed, .output = y.view()}); };
        if (plan.packing_key() != packed.key()) {
          EXPECT_TRUE(refuses(run, {"matmul: ", "pack"}));
          continue;
        }
        run();
        plan.run({.a = x.view(), .b = w.view(), .output = plain.view()});
        EXPECT_TRUE(equal(y.read(), plain.read()));
      }
    });
  });
  EXPECT_TRUE(refuses([&] { (void)product(100, w.desc()).pack(other_shape.view()); }, {"matmul: ", "(50, 40)"}));
}

}  // namespace
}  // namespace tilewright::test
