#include "graph/places.h"

#include <algorithm>

namespace tilewright::detail {
namespace {

/// What a node's operator can write its result over, if the shapes agree.
std::vector<NodeId> overwritable(const Node& node) {
  if (node.as<node::Concatenate>() != nullptr) return {};
  if (node.as<node::Convolve>() == nullptr && node.as<node::Resample>() == nullptr) return node.reads();
  return node.residual && *node.residual != node.operands[0] ? std::vector{*node.residual} : std::vector<NodeId>();
}

/// It goes from the last node to the first, so that a value's place is known before those of its operands.
class Chooser {
 public:
  Chooser(const Nodes& nodes, const std::vector<NodeId>& copied)
      : nodes_(nodes.all), copied_(copied), facts_(nodes_.size()) {
    places_.values.resize(nodes_.size());
    places_.statistics.resize(nodes_.size());
    find_uses();
    for (std::size_t number = 0; number < nodes.outputs.size(); ++number) {
      const GraphOutput& output = nodes.outputs[number];
      set(output.value, new_buffer({Buffer::Kind::output, number}, output.desc));
    }
    for (NodeId id = nodes_.size(); id-- > 0;) place(id);
    count_live_bytes();
  }

  Places take() { return std::move(places_); }

 private:
  struct Facts {
    Index last_read = 0;
    Index last_part_read = -1;  ///< of a concatenation: by any node, of any part at any depth
    Index last_statistics_read = -1;
    bool is_part = false;
    bool is_placed = false;
    std::optional<NodeId> whole;  ///< the concatenation that it lies in
    bool overwrites = false;
  };

  void find_uses() {
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      const Node& node = nodes_[id];
      const auto now = static_cast<Index>(id);
      facts_[id].last_read = now;
      for (const NodeId read : node.reads()) facts_[read].last_read = now;
      if (node.needs_statistics() && nodes_[node.operands[0]].slides())
        facts_[node.operands[0]].last_statistics_read = now;
    }
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (nodes_[id].as<node::Concatenate>() == nullptr) continue;
      for (const NodeId part : nodes_[id].operands) {
        facts_[part].is_part = true;
        facts_[id].last_part_read =
            std::max({facts_[id].last_part_read, facts_[part].last_read, facts_[part].last_part_read});
      }
    }
  }

  Place new_buffer(const Buffer& buffer, const TensorDesc& desc) {
    places_.buffers.push_back(buffer);
    return {places_.buffers.size() - 1, 0, desc};
  }

  Place new_in_arena(const TensorDesc& desc, Range life) {
    return new_buffer(
        {.kind = Buffer::Kind::arena, .size = round_up(static_cast<Index>(size_bytes(desc)), cache_line), .life = life},
        desc);
  }

  [[nodiscard]] Range life_of(NodeId id) const { return {static_cast<Index>(id), facts_[id].last_read + 1}; }

  void set(NodeId id, const Place& place) {
    places_.values[id] = place;
    facts_[id].is_placed = true;
    Range& life = places_.buffers[place.buffer].life;
    life = {std::min(life.begin, life_of(id).begin), std::max(life.end, life_of(id).end)};
  }

  [[nodiscard]] bool is_free(NodeId id) const { return nodes_[id].is_computed() && !facts_[id].is_placed; }

  void place(NodeId id) {
    const Node& node = nodes_[id];
    if (const auto* input = node.as<node::Input>())
      return set(id, new_buffer({Buffer::Kind::input, input->position}, input->desc));
    if (const auto* constant = node.as<node::Constant>())
      return set(id, new_buffer({Buffer::Kind::constant, id}, constant->tensor.desc()));
    if (!facts_[id].is_placed) set(id, new_in_arena(node.value.channels_last(), life_of(id)));
    if (const Index last = facts_[id].last_statistics_read; last >= 0) {
      places_.statistics[id] =
          new_in_arena({DType::f32, {node.value.shape[0], node.value.shape[1], 2}}, {static_cast<Index>(id), last + 1});
    }
    node.as<node::Concatenate>() != nullptr ? place_parts(id) : place_overwritten(id);
  }

  void place_parts(NodeId id) {
    const Place whole = places_.values[id];
    // An operator can tell that two slices share no byte only if the whole has no gaps of its own.
    const Buffer& buffer = places_.buffers[whole.buffer];
    if (buffer.kind == Buffer::Kind::output && !whole.desc.is_dense() && !facts_[id].whole) return;
    Index first = 0;
    for (const NodeId part : nodes_[id].operands) {
      const Index channels = nodes_[part].value.shape[1];
      if (is_free(part) && std::ranges::count(copied_, part) == 0) {
        set(part, whole.slice(first, channels));
        facts_[part].whole = id;
      }
      first += channels;
    }
  }

  void place_overwritten(NodeId id) {
    const Place own = places_.values[id];
    // An output in another layout would slow the nodes before.
    if (own.desc.rank() > 1 && own.desc.strides[1] != 1) return;
    const auto now = static_cast<Index>(id);
    for (const NodeId read : overwritable(nodes_[id])) {
      const Facts& facts = facts_[read];
      if (!is_free(read) || nodes_[read].value != nodes_[id].value) continue;
      if (facts.is_part || facts.last_read != now || facts.last_part_read >= now) continue;
      facts_[id].overwrites = true;
      return set(read, own);
    }
  }

  /// Each byte counts once, from the node that first writes it.
  void count_live_bytes() {
    std::vector<Index> changes(nodes_.size() + 1);
    std::vector<Index> ends(nodes_.size());
    const auto count = [&](Index bytes, Index begin, Index end) {
      changes[static_cast<std::size_t>(begin)] += bytes;
      changes[static_cast<std::size_t>(end)] -= bytes;
    };
    for (NodeId id = nodes_.size(); id-- > 0;) {
      const Facts& facts = facts_[id];
      ends[id] = std::max(facts.last_read + 1, facts.whole ? ends[*facts.whole] : 0);
      if (places_.buffers[places_.values[id].buffer].kind != Buffer::Kind::arena) continue;
      const auto bytes = static_cast<Index>(size_bytes(nodes_[id].value));
      count(bytes, static_cast<Index>(id) + (facts.overwrites ? 1 : 0), ends[id]);
      if (facts.whole) count(-bytes, static_cast<Index>(*facts.whole), ends[*facts.whole]);
    }
    Index live = 0;
    for (const Index change : changes) places_.live_bytes = std::max(places_.live_bytes, live += change);
  }

  const std::vector<Node>& nodes_;
  const std::vector<NodeId>& copied_;
  std::vector<Facts> facts_;
  Places places_;
};

}  // namespace

Places choose_places(const Nodes& nodes, const std::vector<NodeId>& copied) { return Chooser(nodes, copied).take(); }

}  // namespace tilewright::detail
