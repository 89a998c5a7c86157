#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tilewright/tensor.h"
#include "tilewright/threads.h"

namespace tilewright {

using Fingerprint = std::array<std::uint64_t, 2>;

/// A digest of the tensors' types, shapes, strides and bytes, at the speed of reading them. It tells whether a packed
/// weight is stale with no second copy to compare against. An accidental change goes unseen with a chance of about
/// 2^-64; a change that was designed to collide can. Compare fingerprints within one process only.
///
/// Each tensor must be on the CPU and dense, with its axes in any order.
Fingerprint fingerprint(std::span<const ConstTensor> tensors, const Threads& threads = {});

}  // namespace tilewright
