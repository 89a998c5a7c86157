#include "tilewright/fingerprint.h"

#include <set>
#include <vector>

#include "support/refusal.h"

namespace tilewright::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

ConstTensor view(const Bytes& bytes) { return {bytes.data(), {DType::u8, {std::ssize(bytes)}}}; }
Fingerprint of(const std::vector<ConstTensor>& tensors, int threads = 1) {
  return fingerprint(tensors, Threads(threads));
}

TEST(Fingerprint, EveryBitCounts) {
  Bytes bytes(4500);
  std::set seen{of({view(bytes)})};
  for (std::uint8_t& byte : bytes) {
    for (int bit = 0; bit < 8; ++bit) {
      byte = static_cast<std::uint8_t>(1 << bit);
      seen.insert(of({view(bytes)}));
    }
    byte = 0;
  }
  EXPECT_EQ(seen.size(), 8 * bytes.size() + 1);
}

TEST(Fingerprint, ThePlaceOfABlockCountsAndTheThreadsDoNot) {
  Bytes bytes(1 << 20);
  std::set<Fingerprint> seen;
  for (std::size_t at = 0; at < bytes.size(); at += 1 << 14) {
    bytes[at] = 1;
    EXPECT_EQ(of({view(Bytes(bytes))}, 3), of({view(bytes)}));
    seen.insert(of({view(bytes)}));
    bytes[at] = 0;
  }
  EXPECT_EQ(seen.size(), 64U);
}

TEST(Fingerprint, DescriptionsAndOrderCount) {
  const Bytes zeros(4);
  const Bytes ones(4, 1);
  const TensorDesc square(DType::u8, {2, 2});
  const std::set seen{of({}),
                      of({view(Bytes())}),
                      of({view(zeros)}),
                      of({view(Bytes(5))}),
                      of({{zeros.data(), square}}),
                      of({{zeros.data(), square.permuted({1, 0})}}),
                      of({{zeros.data(), {DType::i8, {4}}}}),
                      of({view(zeros), view(ones)}),
                      of({view(ones), view(zeros)})};
  EXPECT_EQ(seen.size(), 9U);
}

TEST(Fingerprint, RefusesGapsAndNull) {
  const Bytes bytes(8);
  EXPECT_TRUE(refuses([&] { of({{bytes.data(), {DType::u8, {4}, {2}}}}); }, {"fingerprint", "dense"}));
  EXPECT_TRUE(refuses([&] { of({{nullptr, {DType::u8, {4}}}}); }, {"null"}));
}

}  // namespace
}  // namespace tilewright::test
