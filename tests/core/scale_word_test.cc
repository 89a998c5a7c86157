#include "tilewright/scale_word.h"

#include <cmath>

#include "reference/numbers.h"
#include "support/random.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

TEST(ScaleWord, WorkedValues) {
  EXPECT_EQ(make_scale_word(1), 0x40003F800000U);
  EXPECT_EQ(make_scale_word(0.1F), 0x40003DCCC000U);
  EXPECT_EQ(make_scale_word(0.5F, -3), 0x7FA03F000000U);
  EXPECT_EQ(scale_of_word(0x40003DCCC000), 0.0999755859375F);
}

TEST(ScaleWord, EveryOffsetRoundTrips) {
  Random random(0);
  for (int offset = -256; offset <= 255; ++offset) {
    const auto scale = static_cast<float>(std::ldexp(random.real(-1, 1), offset / 3));
    const std::uint64_t word = make_scale_word(scale, static_cast<float>(offset));
    ASSERT_EQ(word, reference::scale_word(scale, offset));
    EXPECT_EQ(offset_of_word(word), offset);
    EXPECT_EQ(scale_of_word(word), reference::scale_values(DType::u64, Array({1}, static_cast<double>(word)))[0]);
  }
}

TEST(ScaleWord, OffsetRoundsToEvenAndClamps) {
  const auto stored = [](float offset) { return offset_of_word(make_scale_word(1, offset)); };
  EXPECT_EQ(stored(2.5F), 2);
  EXPECT_EQ(stored(-3.5F), -4);
  EXPECT_EQ(stored(255.5F), 255);
  EXPECT_EQ(stored(-1e30F), -256);
}

TEST(ScaleWord, ScaleTruncatesOrRoundsToEven) {
  const auto stored = [](float scale, ScaleRounding rounding) {
    return scale_of_word(make_scale_word(scale, 0, rounding));
  };
  EXPECT_EQ(stored(1025.75F, ScaleRounding::truncate), 1025);
  EXPECT_EQ(stored(-1025.75F, ScaleRounding::truncate), -1025);
  EXPECT_EQ(stored(1024.5F, ScaleRounding::nearest_even), 1024);
  EXPECT_EQ(stored(1025.5F, ScaleRounding::nearest_even), 1026);
  EXPECT_EQ(stored(-2047.75F, ScaleRounding::nearest_even), -2048);
}

TEST(ScaleWord, OtherBitsAreIgnored) {
  EXPECT_EQ(scale_of_word(1), 0);
  EXPECT_EQ(scale_of_word(0xFFFFFFFF3F801FFF), 1);
  EXPECT_EQ(offset_of_word(~(0x1FFULL << 37)), 0);
}

TEST(ScaleWord, RefusesNanAndInfinity) {
  EXPECT_TRUE(refuses([] { make_scale_word(NAN); }, {"finite"}));
  EXPECT_TRUE(refuses([] { make_scale_word(1, INFINITY); }, {"finite"}));
}

}  // namespace
}  // namespace tilewright::test
