// No argument names a Winograd tile, so tests reach each one by searching for shapes on which plans choose it.
#pragma once

#include <functional>
#include <string_view>

#include "support/problems/conv3d.h"

namespace tilewright::test {

/// The depth, height and width in a name such as "winograd 6x4x4".
Triple winograd_tile(std::string_view algorithm);

/// A 3x3x3 layer of `groups` times these channels, with Winograd forced. Its extents are drawn so that any tile may be
/// chosen.
Conv3dSpec draw_winograd_layer(Random& random, std::int64_t inputs, std::int64_t outputs, std::int64_t groups = 1);

/// Calls `body` with some specs from `draw`, which between them take every tile on every instruction set. The test
/// fails if a tile is never reached.
void for_each_winograd_tile(Random& random, const std::function<Conv3dSpec(Random&)>& draw,
                            const std::function<void(const Conv3dSpec&)>& body);

}  // namespace tilewright::test
