// Rewrites, in the order in which a Network applies them. Each keeps the outputs' values, but for rounding. One may
// leave nodes that nothing reads, and the next needs those pruned.
#pragma once

#include "graph/nodes.h"

namespace tilewright::detail {

/// Removes the nodes that no output depends on.
void prune(Nodes& nodes);

/// An output that cannot be the place of its value becomes a copy of it.
void copy_outputs(Nodes& nodes);

/// x * sigmoid(x) becomes one activation.
void find_silu(Nodes& nodes);

/// A product or a sum with a constant for each channel moves into the norm along that axis before it.
void fold_into_norms(Nodes& nodes);

/// A norm between a permutation and its inverse works on the axis where it was.
void cancel_permutations(Nodes& nodes);

/// A value that is joined to copies of its own first and last slices, for a convolution, is padded instead.
void find_padding(Nodes& nodes);

/// conv(pad(upsample(x))) becomes a convolution that reads x.
void absorb_views(Nodes& nodes);

/// A BatchNorm, a sum or an activation moves into the node that makes its operand, if nothing else reads that.
void fuse_into_scatter(Nodes& nodes);

/// A norm and an activation move into the one node that reads them.
void fuse_into_gather(Nodes& nodes);

/// Gives each node its layout, and puts a copy before each reshape that strides cannot describe.
void choose_layouts(Nodes& nodes);

inline constexpr std::array rewrites{find_silu,    fold_into_norms,   cancel_permutations, find_padding,  copy_outputs,
                                     absorb_views, fuse_into_scatter, fuse_into_gather,    choose_layouts};

}  // namespace tilewright::detail
