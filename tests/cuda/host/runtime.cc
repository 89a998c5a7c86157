// A GPU whose memory is the host's, and which finishes its work before a launch returns.
#include <cstring>

#include "cuda/routine.h"
#include "support/guarded_buffer.h"

namespace tilewright {

using namespace detail;

// So small that most problems take several pieces.
const Index gpu::staging_bytes = 16 << 10;

void gpu::with_workspace(std::size_t size, Stream /*stream*/, const std::function<void(Workspace)>& body) {
  body(test::dirty_workspace(size).bytes());
}

int gpu::multiprocessors() { return 4; }

int cuda::current_device() { return 0; }

std::shared_ptr<std::byte> cuda::allocate(std::size_t size, Memory /*memory*/) {
  const auto buffer = std::make_shared<test::GuardedBuffer>(test::dirty_workspace(size + 1, test::Guard::front));
  return {buffer, buffer->bytes().data()};
}

void cuda::copy(void* to, const void* from, std::size_t size, Stream /*stream*/) {
  if (size > 0) std::memcpy(to, from, size);
}

void cuda::synchronize(Stream /*stream*/) {}

}  // namespace tilewright
