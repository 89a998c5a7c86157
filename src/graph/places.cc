#include "graph/places.h"

#include <algorithm>

#include "core/tensor_checks.h"

namespace tilewright::detail {
namespace {

/// What a node's operator can write its result over, if the shapes agree.
std::vector<NodeId> overwritable(const Node& node) {
  if (node.as<node::Concatenate>() != nullptr || node.as<node::Product>() != nullptr) return {};
  if (node.as<node::Convolve>() == nullptr && node.as<node::Resample>() == nullptr) return node.reads();
  return node.residual && *node.residual != node.operands[0] ? std::vector{*node.residual} : std::vector<NodeId>();
}

/// It goes from the last node to the first, so that a value's place is known before those of its operands.
class Chooser {
 public:
  Chooser(const Nodes& nodes, const std::vector<NodeId>& copied)
      : graph_(nodes), nodes_(nodes.all), copied_(copied), facts_(nodes_.size()) {
    places_.values.resize(nodes_.size());
    places_.statistics.resize(nodes_.size());
    find_uses();
    for (std::size_t number = 0; number < nodes.outputs.size(); ++number) {
      const GraphOutput& output = nodes.outputs[number];
      set(output.value, new_buffer({Buffer::Kind::output, number}, output.desc));
    }
    for (NodeId id = nodes_.size(); id-- > 0;) place(id);
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (nodes_[id].is_view()) place_view(id);
    }
    count_live_bytes();
  }

  /// The values that share memory with what their readers write, in a way that an operator would refuse.
  [[nodiscard]] std::vector<NodeId> clashes() const {
    std::vector<NodeId> found;
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      const auto* joins = nodes_[id].as<node::Concatenate>();
      Index first = 0;
      for (const NodeId read : nodes_[id].is_view() ? std::vector<NodeId>() : nodes_[id].reads()) {
        const Place& from = places_.values[read];
        Place to = places_.values[id];
        if (joins != nullptr) {
          to = to.slice(joins->axis, first, from.desc.shape[joins->axis]);
          first += from.desc.shape[joins->axis];
        }
        if (from.buffer != to.buffer || (from == to && !nodes_[read].is_view())) continue;
        if (overlap(shifted(byte_span(from.desc), from.offset), shifted(byte_span(to.desc), to.offset)).size() > 0 &&
            (nodes_[read].is_view() || !interleaved(to.desc, from.desc, from.offset - to.offset)))
          found.push_back(graph_.root_of(read));
      }
    }
    return found;
  }

  Places take() { return std::move(places_); }

 private:
  struct Facts {
    Index last_read = 0;
    Index last_part_read = -1;  ///< of a concatenation: by any node, of any part at any depth
    Index last_statistics_read = -1;
    Index next_convolution = 0;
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
      for (const NodeId read : node.reads()) facts_[graph_.root_of(read)].last_read = now;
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
    Index next = std::ssize(nodes_);
    for (NodeId id = nodes_.size(); id-- > 0;) {
      facts_[id].next_convolution = next;
      if (nodes_[id].as<node::Convolve>() != nullptr) next = static_cast<Index>(id);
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

  /// Whether it can take a place with these strides.
  [[nodiscard]] bool is_free(NodeId id, const TensorDesc& desc) const {
    const Node& node = nodes_[id];
    return node.is_computed() && !facts_[id].is_placed && std::ranges::count(copied_, id) == 0 &&
           (!node.is_pinned || same_view(desc, node.layout));
  }

  void place_view(NodeId id) {
    const Node& view = nodes_[id];
    Place place = places_.values[view.operands[0]];
    const auto* select = view.as<node::Select>();
    if (select != nullptr) place.offset += select->offset_in(place.desc) * size_of(place.desc.dtype);
    place.desc = select != nullptr ? select->of(place.desc, view.value.shape) : view.layout;
    places_.values[id] = place;
  }

  void place(NodeId id) {
    const Node& node = nodes_[id];
    if (const auto* input = node.as<node::Input>())
      return set(id, new_buffer({Buffer::Kind::input, input->position}, input->desc));
    if (const auto* constant = node.as<node::Constant>())
      return set(id, new_buffer({Buffer::Kind::constant, id}, constant->tensor.desc()));
    if (node.is_view()) return;
    if (!facts_[id].is_placed) set(id, new_in_arena(node.layout, life_of(id)));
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
    const int axis = nodes_[id].as<node::Concatenate>()->axis;
    Index first = 0;
    for (const NodeId part : nodes_[id].operands) {
      const Place slice = whole.slice(axis, first, nodes_[part].value.shape[axis]);
      first += slice.desc.shape[axis];
      // Earlier frames, which wait long for their turn, must not hold the whole meanwhile.
      const bool waits = axis != 1 && facts_[part].next_convolution < static_cast<Index>(id);
      if (waits || !is_free(part, slice.desc)) continue;
      set(part, slice);
      facts_[part].whole = id;
    }
  }

  void place_overwritten(NodeId id) {
    const Place own = places_.values[id];
    const auto now = static_cast<Index>(id);
    for (const NodeId read : overwritable(nodes_[id])) {
      const Facts& facts = facts_[read];
      if (nodes_[read].value != nodes_[id].value || !is_free(read, own.desc)) continue;
      // An output in another layout would slow the nodes before.
      if (innermost_first(own.desc) != innermost_first(nodes_[read].layout)) continue;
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
      if (nodes_[id].is_view() || places_.buffers[places_.values[id].buffer].kind != Buffer::Kind::arena) continue;
      const auto bytes = static_cast<Index>(size_bytes(nodes_[id].value));
      count(bytes, static_cast<Index>(id) + (facts.overwrites ? 1 : 0), ends[id]);
      if (facts.whole) count(-bytes, static_cast<Index>(*facts.whole), ends[*facts.whole]);
    }
    Index live = 0;
    for (const Index change : changes) places_.live_bytes = std::max(places_.live_bytes, live += change);
  }

  const Nodes& graph_;
  const std::vector<Node>& nodes_;
  const std::vector<NodeId>& copied_;
  std::vector<Facts> facts_;
  Places places_;
};

}  // namespace

Places choose_places(const Nodes& nodes, std::vector<NodeId> copied) {
  for (;;) {
    Chooser chooser(nodes, copied);
    std::vector<NodeId> clashes = chooser.clashes();
    std::erase_if(clashes, [&](NodeId id) { return std::ranges::count(copied, id) > 0; });
    if (clashes.empty()) return chooser.take();
    copied.insert(copied.end(), clashes.begin(), clashes.end());
  }
}

}  // namespace tilewright::detail
