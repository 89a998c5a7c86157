// Where each value lies. Time is counted in nodes.
#pragma once

#include "graph/nodes.h"

namespace tilewright::detail {

struct Buffer {
  enum class Kind : std::uint8_t { input, output, constant, arena };

  Kind kind;
  std::size_t number = 0;  ///< of an input or an output; a constant's node
  // The rest is for the arena.
  Index size = 0;
  Range life{};
  Index offset = 0;
};

struct Place {
  /// For `count` indices of an axis, from `first` on.
  [[nodiscard]] Place slice(int axis, Index first, Index count) const {
    Place part = *this;
    part.offset += first * desc.strides[axis] * size_of(desc.dtype);
    part.desc.shape[axis] = count;
    return part;
  }

  friend bool operator==(const Place&, const Place&) = default;

  std::size_t buffer = 0;
  Index offset = 0;  ///< in bytes
  TensorDesc desc{};
};

struct Places {
  std::vector<Buffer> buffers;
  std::vector<Place> values;
  std::vector<std::optional<Place>> statistics;  ///< of the values whose nodes write them for a later norm
  Index live_bytes = 0;                          ///< see Network::live_bytes()
};

/// Values in the arena have their nodes' layouts. A part of a concatenation lies in its slice of the whole, and a
/// node overwrites an operand that nothing else needs, where its operator allows that. Buffers have no offsets yet.
/// A value that is among `copied` lies by itself, and is copied into any concatenation.
Places choose_places(const Nodes& nodes, std::vector<NodeId> copied = {});

}  // namespace tilewright::detail
