// Gives offsets to buffers so that none overlaps another that is alive at the same time.
#pragma once

#include <span>

#include "graph/places.h"

namespace tilewright::detail {

/// What the buffers leave free at one time.
struct Room {
  Range gap;  ///< the largest between them
  Index top;  ///< where the last one ends
};

/// Sets the offsets of the arena's buffers, and returns the room at each time below `times`.
std::vector<Room> plan_arena(std::span<Buffer> buffers, std::size_t times);

}  // namespace tilewright::detail
