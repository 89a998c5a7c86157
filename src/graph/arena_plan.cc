#include "graph/arena_plan.h"

#include <algorithm>
#include <limits>

namespace tilewright::detail {
namespace {

/// Each buffer in turn takes the smallest gap that fits. Returns the size of the arena.
Index place_in_order(const std::vector<Buffer*>& order) {
  std::vector<const Buffer*> placed;  // by offset
  Index size = 0;
  for (Buffer* buffer : order) {
    Index end = 0;
    Index smallest = std::numeric_limits<Index>::max();
    buffer->offset = -1;
    for (const Buffer* other : placed) {
      if (overlap(other->life, buffer->life).size() == 0) continue;
      if (const Index gap = other->offset - end; gap >= buffer->size && gap < smallest) {
        smallest = gap;
        buffer->offset = end;
      }
      end = std::max(end, other->offset + other->size);
    }
    if (buffer->offset < 0) buffer->offset = end;
    size = std::max(size, checked_add(buffer->offset, buffer->size));
    placed.insert(std::ranges::upper_bound(placed, buffer->offset, {}, &Buffer::offset), buffer);
  }
  return size;
}

using Urgency = double (*)(const Buffer&);

double real(Index value) { return static_cast<double>(value); }

/// No one order is the best for every graph.
constexpr std::array<Urgency, 3> urgencies{
    [](const Buffer& buffer) { return real(buffer.size); },
    [](const Buffer& buffer) { return real(buffer.size) * real(buffer.life.size()); },
    [](const Buffer& buffer) { return real(buffer.life.end); }};

}  // namespace

std::vector<Room> plan_arena(std::span<Buffer> buffers, std::size_t times) {
  std::vector<Buffer*> all;
  for (Buffer& buffer : buffers) {
    if (buffer.kind == Buffer::Kind::arena) all.push_back(&buffer);
  }
  std::vector<Buffer*> best;
  Index least = std::numeric_limits<Index>::max();
  for (const Urgency urgency : urgencies) {
    std::vector<Buffer*> order = all;
    std::ranges::sort(order, {}, [&](const Buffer* buffer) { return std::pair(-urgency(*buffer), buffer); });
    if (const Index size = place_in_order(order); size < least) {
      least = size;
      best = std::move(order);
    }
  }
  place_in_order(best);

  std::vector<Room> rooms(times);
  std::ranges::sort(all, {}, &Buffer::offset);
  for (const Buffer* buffer : all) {
    for (Room& room : std::span(rooms).subspan(static_cast<std::size_t>(buffer->life.begin),
                                               static_cast<std::size_t>(buffer->life.size()))) {
      if (buffer->offset - room.top > room.gap.size()) room.gap = {room.top, buffer->offset};
      room.top = std::max(room.top, buffer->offset + buffer->size);
    }
  }
  return rooms;
}

}  // namespace tilewright::detail
