#include "tilewright/dtype.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "reference/numbers.h"
#include "support/random.h"

namespace tilewright::test {
namespace {

using enum DType;

struct Half {
  DType dtype;
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(float);

  [[nodiscard]] testing::AssertionResult narrows(float value) const {
    const std::uint16_t bits = narrow(value);
    if (std::isnan(value) ? std::isnan(reference::decode(dtype, bits)) : bits == reference::encode(dtype, value)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "float bits " << std::bit_cast<std::uint32_t>(value) << " gave " << bits;
  }
};

class HalfType : public testing::TestWithParam<Half> {};

INSTANTIATE_TEST_SUITE_P(Both, HalfType,
                         testing::Values(Half{f16, f16_to_float, float_to_f16},
                                         Half{bf16, bf16_to_float, float_to_bf16}),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST_P(HalfType, WidensEveryValue) {
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    const double actual = GetParam().widen(bits), expected = reference::decode(GetParam().dtype, bits);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual)
                                     : actual == expected && std::signbit(actual) == std::signbit(expected))
        << bits;
  }
}

// Both types keep at most the top 19 bits of a float, so these are all the values, all the ties and their neighbours.
TEST_P(HalfType, NarrowsOnBothSidesOfEveryBoundary) {
  for (std::uint32_t top = 0; top < 1U << 20; ++top) {
    for (const std::uint32_t low : {0U, 1U, 0xFFFU})
      ASSERT_TRUE(GetParam().narrows(std::bit_cast<float>(top << 12 | low)));
  }
}

TEST_P(HalfType, NarrowsRandomFloats) {
  Random random(0);
  for (int i = 0; i < 200000; ++i) {
    ASSERT_TRUE(GetParam().narrows(std::bit_cast<float>(static_cast<std::uint32_t>(random.next()))));
  }
}

TEST(DType, NamesAndSizes) {
  const auto described = [](DType dtype) {
    return std::string(name_of(dtype)) + ":" + std::to_string(size_of(dtype)) + (is_float(dtype) ? "f " : " ");
  };
  std::string all;
  for (const DType dtype : {f32, f16, bf16, i8, u8, i16, u16, i32, u32, i64, u64}) all += described(dtype);
  EXPECT_EQ(all,
            "float32:4f float16:2f bfloat16:2f int8:1 uint8:1 int16:2 uint16:2 int32:4 uint32:4 int64:8 uint64:8 ");
}

}  // namespace
}  // namespace tilewright::test
