#include "tilewright/format.h"

#include "reference/formats.h"
#include "support/differential.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum Format;

TEST(Format, NamesRoundTrip) {
  std::string names, blocked;
  for (const Format format : {ND, NCHW, NHWC, NC1HWC0, NCDHW, NDHWC, NDC1HWC0, FRACTAL_Z, FRACTAL_Z_3D, FRACTAL_NZ}) {
    EXPECT_EQ(parse_format(name_of(format)), format);
    (is_blocked(format) ? blocked : names) += std::string(name_of(format)) + " ";
  }
  EXPECT_EQ(names, "ND NCHW NHWC NCDHW NDHWC ");
  EXPECT_EQ(blocked, "NC1HWC0 NDC1HWC0 FRACTAL_Z FRACTAL_Z_3D FRACTAL_NZ ");
  EXPECT_EQ(parse_format("NZ"), FRACTAL_NZ);
  EXPECT_TRUE(refuses([] { parse_format("HWCN"); }, {"HWCN"}));
}

TEST(Format, StoredShapesMatchTheReference) {
  for_each_seed(2000, [](Random& random) {
    const Format format =
        random.pick({ND, NCHW, NHWC, NC1HWC0, FRACTAL_Z, FRACTAL_NZ, NCDHW, NDHWC, NDC1HWC0, FRACTAL_Z_3D});
    const std::int64_t c0 = random.pick({4, 8, 16, 32}), groups = random.extent(40);
    Shape logical{groups * random.extent(40), random.extent(70), random.extent(5), random.extent(40)};
    if (name_of(format).find('D') != std::string_view::npos) logical.push_back(random.extent(5));
    EXPECT_EQ(to_shape(stored_shape(format, to_dims(logical), c0, groups)),
              reference::stored_shape({format, c0, groups}, logical))
        << name_of(format);
  });
}

TEST(Format, DefaultC0FollowsTheElementSize) {
  EXPECT_EQ(default_c0(DType::i8), 32);
  EXPECT_EQ(default_c0(DType::f16), 16);
  EXPECT_EQ(default_c0(DType::f32), 16);
}

TEST(Format, LogicalShapeIsChannelsFirst) {
  EXPECT_EQ(logical_shape(NHWC, {2, 3, 4, 5}), Dims({2, 5, 3, 4}));
  EXPECT_EQ(logical_shape(NDHWC, {2, 3, 4, 5, 6}), Dims({2, 6, 3, 4, 5}));
  EXPECT_EQ(logical_shape(ND, {7}), Dims({7}));
  EXPECT_TRUE(refuses([] { logical_shape(NC1HWC0, {1, 1, 1, 1, 16}); }, {"NC1HWC0"}));
  EXPECT_TRUE(refuses([] { logical_shape(NHWC, {2, 3, 4}); }, {"rank"}));
}

TEST(Format, StoredShapeRefusesBadInput) {
  EXPECT_TRUE(refuses([] { stored_shape(NDC1HWC0, {1, 2, 3, 4}); }, {"rank"}));
  EXPECT_TRUE(refuses([] { stored_shape(FRACTAL_NZ, {}); }, {"rank"}));
  EXPECT_TRUE(refuses([] { stored_shape(NC1HWC0, {1, 2, 3, 4}, 0); }, {"C0"}));
  EXPECT_TRUE(refuses([] { stored_shape(NC1HWC0, {1, -2, 3, 4}); }, {"negative"}));
  EXPECT_TRUE(refuses([] { stored_shape(FRACTAL_Z, {6, 2, 3, 3}, 16, 4); }, {"groups"}));
}

}  // namespace
}  // namespace tilewright::test
