// BatchMatMul inside a runtime that declares the class ahead, brings its own Shape.h and counts its allocations.
namespace nnfw::cker {
class BatchMatMul;
}

#include <cker/operation/BatchMatMul.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace {

std::atomic<int> allocations = 0;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* address) noexcept { std::free(address); }
[[gnu::noinline]] void operator delete(void* address, std::size_t /*size*/) noexcept { std::free(address); }

int main() {
  const nnfw::cker::Shape shape{.rows = 2, .columns = 2};
  const float lhs[] = {1, 2, 3, 4}, rhs[] = {5, 6, 7, 8};
  nnfw::cker::BatchMatMul kernel;
  for (int inference = 0; inference < 3; ++inference) {
    std::array<float, 4> output{};
    allocations = 0;
    kernel.prepare(shape, shape, false, true, true);
    kernel(shape, lhs, shape, rhs, false, true, shape, output.data());
    // Planning and packing both allocate, and only the first inference may do either.
    if (output != std::array<float, 4>{17, 23, 39, 53} || (allocations > 0) != (inference == 0)) {
      std::printf("inference %d gave %g %g %g %g with %d allocations\n", inference, output[0], output[1], output[2],
                  output[3], allocations.load());
      return 1;
    }
  }
}
