// Each block of bytes is reduced by the NH hash of UMAC (Black and others, 1999): the sum of the 128-bit products of
// pairs of words, each word plus its own key. The blocks' digests are scrambled with their places and then added, so
// threads can take them in any order.
#include "tilewright/fingerprint.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "core/check.h"
#include "core/parallel.h"
#include "core/tensor_checks.h"

namespace tilewright {
namespace {

using namespace detail;
using Word = std::uint64_t;
__extension__ using Wide = unsigned __int128;

constexpr std::size_t block_words = 256;
constexpr Index block_bytes = block_words * sizeof(Word);
constexpr Index task_bytes = 64 * block_bytes;

/// One to one, and every bit of the result depends on every bit of `x`. The constants are those of SplitMix64.
constexpr Word scrambled(Word x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

constexpr std::array<Word, block_words> keys = [] {
  std::array<Word, block_words> all{};
  Word key = 0;
  for (Word& each : all) each = key = scrambled(key);
  return all;
}();

/// It fetches the block `ahead`, because a CPU stops doing so by itself at the end of each page.
Wide digest_of(const std::byte* block, const std::byte* ahead) {
  const auto keyed = [block](std::size_t at) {
    Word word = 0;
    std::memcpy(&word, block + at * sizeof(Word), sizeof(Word));
    return word + keys[at];
  };
  Wide even = 0;
  Wide odd = 0;
  for (std::size_t at = 0; at < block_words; at += 8) {
    __builtin_prefetch(ahead + at * sizeof(Word));
    even += Wide{keyed(at)} * keyed(at + 1) + Wide{keyed(at + 4)} * keyed(at + 5);
    odd += Wide{keyed(at + 2)} * keyed(at + 3) + Wide{keyed(at + 6)} * keyed(at + 7);
  }
  return even + odd;
}

/// A stretch of one tensor's bytes.
struct Task {
  const std::byte* data;
  Index size;
  Word seed;  ///< from the tensor's description, and from where the stretch lies
};

Fingerprint fingerprint_of(const Task& task) {
  Fingerprint sum{task.seed, 0};
  std::array<std::byte, block_bytes> last;
  for (Index at = 0; at < task.size; at += block_bytes) {
    const std::byte* block = task.data + at;
    if (task.size - at < block_bytes) {
      std::fill(std::copy_n(block, task.size - at, last.begin()), last.end(), std::byte{});
      block = last.data();
    }
    const Wide digest = digest_of(block, task.size - at >= 2 * block_bytes ? block + block_bytes : block);
    const Word low = scrambled(static_cast<Word>(digest) ^ scrambled(task.seed + static_cast<Word>(at)));
    sum[0] += low;
    sum[1] += scrambled(static_cast<Word>(digest >> 64) ^ low);
  }
  return sum;
}

/// The tensor's bytes, counted from its data pointer.
Range checked_span(const ConstTensor& tensor) {
  const TensorDesc& desc = tensor.desc();
  check_desc("a tensor", desc);
  require(desc.device == Device::cpu, "a tensor must be on the CPU, got ", desc);
  const Range span = byte_span(desc);
  require(span.size() == desc.element_count() * size_of(desc.dtype), "a tensor must be dense, got ", desc);
  check_writable("a tensor", desc);
  if (span.size() > 0) check_address("a tensor", tensor);
  return span;
}

}  // namespace

Fingerprint fingerprint(std::span<const ConstTensor> tensors, const Threads& threads) {
  std::vector<Task> tasks;
  Word seed = 0;
  double bytes = 0;
  for (const ConstTensor& tensor : tensors) {
    const Range span = named("fingerprint", [&] { return checked_span(tensor); });
    const TensorDesc& desc = tensor.desc();
    seed = scrambled(scrambled(seed + static_cast<Word>(desc.dtype)) + static_cast<Word>(desc.rank()));
    for (const Dims* dims : {&desc.shape, &desc.strides}) {
      for (const Index value : *dims) seed = scrambled(seed + static_cast<Word>(value));
    }
    for (Index at = span.begin; at < span.end; at += task_bytes) {
      seed = scrambled(seed);
      tasks.push_back({static_cast<const std::byte*>(tensor.data()) + at, std::min(task_bytes, span.end - at), seed});
    }
    bytes += static_cast<double>(span.size());
  }
  std::array<std::atomic<Word>, 2> sum{seed, 0};
  for_each_task(threads, workers_for(bytes / 16, threads), std::ssize(tasks), [&](Index index, int) {
    const Fingerprint part = fingerprint_of(tasks[static_cast<std::size_t>(index)]);
    sum[0] += part[0];
    sum[1] += part[1];
  });
  return {sum[0], sum[1]};
}

}  // namespace tilewright
