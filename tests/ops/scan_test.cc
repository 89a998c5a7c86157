#include "support/problems/scan.h"

#include <cmath>
#include <numeric>

#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/accumulate.h"
#include "tilewright/zoom.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Interpolation;

TEST(Zoom, GivesTheFloat64Result) {
  check_problems(150, [](Random& random) { return zoom_problem(random, 200); });
}

TEST(ZoomLabels, GivesTheWinnersOfTheFloat64Scores) {
  check_problems(150, [](Random& random) { return zoom_labels_problem(random, 100); });
}

TEST(Accumulate, AddsExactly) {
  check_problems(100, [](Random& random) { return accumulate_problem(random, 300); });
}

std::vector<double> zoomed_line(const std::vector<double>& line, std::int64_t size, Interpolation method) {
  const TestTensor x(f32, Array({1, 1, std::ssize(line)}, line)), y(TensorDesc(f32, {1, 1, size}));
  Zoom({x.desc(), y.desc(), {{method, method, method}}}).run({x.view(), y.view()});
  return y.read().values;
}

TEST(Zoom, CentresItsVoxelsAndRoundsHalvesAsAsked) {
  EXPECT_EQ(zoomed_line({0, 4, 8}, 6, linear), (std::vector<double>{0, 1, 3, 5, 7, 8}));
  std::vector<double> ramp(20);
  std::iota(ramp.begin(), ramp.end(), 0);
  EXPECT_EQ(zoomed_line(ramp, 6, nearest), (std::vector<double>{1, 5, 8, 11, 15, 18}));
  EXPECT_EQ(zoomed_line(ramp, 6, nearest_floor), (std::vector<double>{1, 4, 8, 11, 14, 18}));
}

std::vector<double> labels_of(const Array& scores, std::int64_t size, Isa isa) {
  const TestTensor x(f32, scores), y(TensorDesc(u8, {1, 1, size}));
  ZoomLabels({.input = x.desc(), .output = y.desc(), .isa = isa}).run({x.view(), y.view()});
  return y.read().values;
}

TEST(ZoomLabels, FindsAClassThatWinsAtNoCorner) {
  for_each_isa([](Isa isa) {
    EXPECT_EQ(labels_of(Array({3, 1, 1, 2}, {10, 0, 0, 10, 8, 8}), 4, isa), (std::vector<double>{0, 2, 2, 1}));
  });
}

TEST(ZoomLabels, GivesATieToTheFirstClassAndNothingToNaN) {
  for_each_isa([](Isa isa) {
    EXPECT_EQ(labels_of(Array({3, 1, 1, 2}, {-3, 5, -1, -1, -1, -1}), 2, isa), (std::vector<double>{1, 0}));
    EXPECT_EQ(labels_of(Array({3, 1, 1, 2}, {NAN, NAN, 2, 0, 0, 2}), 4, isa), (std::vector<double>{1, 1, 2, 2}));
  });
}

TEST(Zoom, RefusesWhatItCannotDo) {
  const ZoomConfig config{{f32, {2, 4, 5, 6}}, {f32, {2, 8, 5, 6}}};
  EXPECT_TRUE(refuses_plan<Zoom>(with(config, &ZoomConfig::output, {f32, {3, 8, 5, 6}}), {"zoom", "channels"}));
  EXPECT_TRUE(refuses_plan<Zoom>(with(config, &ZoomConfig::input, {f32, {2, 0, 5, 6}}), {"empty"}));
  EXPECT_TRUE(refuses_plan<Zoom>(with(config, &ZoomConfig::output, {f32, {2, 1 << 25, 5, 6}}), {"16777216"}));
  EXPECT_TRUE(refuses_plan<Zoom>(ZoomConfig{{u8, {4, 5, 6}}, {u8, {8, 5, 6}}}, {"floats"}, Error::Kind::type));
  EXPECT_TRUE(refuses_plan<Zoom>(with(config, &ZoomConfig::grid, {.part = ZoomPart{4, 8, 8, 16}}),
                                 {"output slice 8 needs the input slices 3 to 4"}));
  EXPECT_TRUE(
      refuses_plan<Zoom>(with(config, &ZoomConfig::grid, {.part = ZoomPart{5, 8, 0, 8}}), {"within its extent"}));
}

TEST(ZoomLabels, RefusesWhatItCannotDo) {
  const ZoomLabelsConfig config{{f32, {2, 4, 5, 6}}, {u8, {8, 5, 6}}};
  EXPECT_TRUE(refuses_plan<ZoomLabels>(with(config, &ZoomLabelsConfig::labels, {1, 256}), {"256", "uint8"}));
  EXPECT_TRUE(refuses_plan<ZoomLabels>(with(config, &ZoomLabelsConfig::labels, {1}), {"each of the 2 classes"}));
  EXPECT_TRUE(refuses_plan<ZoomLabels>(with(config, &ZoomLabelsConfig::grid, {{cubic, cubic, cubic}}), {"cubic"}));
}

TEST(Accumulate, RefusesWhatItCannotDo) {
  const AccumulateConfig config{{f32, {2, 4}}, {f32, {4}}, {f32, {2, 4}}};
  EXPECT_TRUE(refuses_plan<Accumulate>(with(config, &AccumulateConfig::weights, {f32, {2}}), {"weights", "broadcast"}));
  EXPECT_TRUE(
      refuses_plan<Accumulate>(with(config, &AccumulateConfig::sums, {f16, {2, 4}}), {"float32"}, Error::Kind::type));
}

}  // namespace
}  // namespace tilewright::test
