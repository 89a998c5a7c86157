// Rewrites, in the order in which a Network applies them. Each keeps the outputs' values, but for rounding. One may
// leave nodes that nothing reads, and the next needs those pruned.
#pragma once

#include "graph/nodes.h"

namespace tilewright::detail {

/// Removes the nodes that no output depends on.
void prune(Nodes& nodes);

/// An output that cannot be the place of its value becomes a copy of it.
void copy_outputs(Nodes& nodes);

/// conv(pad(upsample(x))) becomes a convolution that reads x.
void absorb_views(Nodes& nodes);

/// A BatchNorm, a sum or an activation moves into the node that makes its operand, if nothing else reads that.
void fuse_into_scatter(Nodes& nodes);

/// A norm and an activation move into the one node that reads them.
void fuse_into_gather(Nodes& nodes);

inline constexpr std::array rewrites{copy_outputs, absorb_views, fuse_into_scatter, fuse_into_gather};

}  // namespace tilewright::detail
