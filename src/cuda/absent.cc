// Takes the back end's place in a build without CUDA.
#include "core/check.h"
#include "cuda/backend.h"
#include "tilewright/cuda.h"

namespace tilewright {
namespace {

[[noreturn]] void refuse() {
  detail::fail("this build of Tilewright cannot use a GPU; build it with -DTILEWRIGHT_CUDA=ON");
}

}  // namespace

namespace cuda {

int current_device() { refuse(); }
std::shared_ptr<std::byte> allocate(std::size_t, Memory) { refuse(); }
void copy(void*, const void*, std::size_t, Stream) { refuse(); }
void synchronize(Stream) { refuse(); }

}  // namespace cuda

namespace detail::gpu {

std::unique_ptr<Routine> plan_matmul(const MatmulProblem&, bool) { refuse(); }
std::unique_ptr<Routine> plan_conv3d(const ConvProblem&, bool) { refuse(); }
std::unique_ptr<Routine> plan_trans_data(const TransDataProblem&) { refuse(); }
std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig&, const Windows&, const MapLayout&) { refuse(); }
std::unique_ptr<Routine> plan_window_attention(const AttentionProblem&, const std::array<TensorDesc, 3>&,
                                               const MapLayout&) {
  refuse();
}
void with_workspace(std::size_t, Stream, const std::function<void(Workspace)>&) { refuse(); }

}  // namespace detail::gpu
}  // namespace tilewright
