#include "tilewright/network.h"

#include <chrono>
#include <set>
#include <utility>

#include "core/task_timer.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "graph/budget.h"
#include "graph/draft.h"
#include "graph/kept_arena.h"
#include "graph/rewrites.h"
#include "graph/schedule.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "network";

struct Placing {
  Placing(const Nodes& nodes, const std::vector<NodeId>& copied)
      : places(choose_places(nodes, copied)),
        rooms(plan_arena(places.buffers, nodes.all.size())),
        size(std::ranges::max(rooms, {}, &Room::top).top) {}

  Places places;
  std::vector<Room> rooms;
  Index size;
};

/// A skip connection that lies in its concatenation holds the whole of that from the start. Where that makes the arena
/// much larger than its values, a copy is the better price.
Placing place(const Nodes& nodes) {
  constexpr Index worth_a_copy = 32 << 20;
  std::vector<NodeId> copied;
  Placing best(nodes, copied);
  for (NodeId id = nodes.all.size(); id-- > 0;) {
    if (best.size - best.places.live_bytes <= std::max(worth_a_copy, best.places.live_bytes / 8)) break;
    if (const auto* joins = nodes.all[id].as<node::Concatenate>(); joins == nullptr || joins->axis != 1) continue;
    copied.push_back(std::ranges::min(nodes.all[id].operands));
    if (Placing other(nodes, copied); other.size + worth_a_copy < best.size) {
      best = std::move(other);
    } else {
      copied.pop_back();
    }
  }
  return best;
}

std::shared_ptr<const Schedule> plan(const Draft& draft, const NetworkOptions& options) {
  draft.throw_any_fault();
  require(!draft.nodes.outputs.empty(), "the graph has no output");
  auto schedule = std::make_shared<Schedule>();
  schedule->chosen_isa = kernels_for(options.isa).isa;
  Nodes nodes = draft.nodes;
  prune(nodes);
  // The strides of a constant's copy may differ, and layouts follow from them.
  for (Node& each : nodes.all) {
    if (auto* constant = each.as<node::Constant>(); constant != nullptr && !options.borrows)
      *constant = {copy_of(constant->tensor)};
  }
  for (const auto rewrite : rewrites) {
    rewrite(nodes);
    prune(nodes);
  }
  schedule->constants.resize(nodes.all.size());
  for (NodeId id = 0; id < nodes.all.size(); ++id) {
    if (const auto* constant = nodes.all[id].as<node::Constant>()) schedule->constants[id] = *constant;
  }
  Placing placing = place(nodes);
  Places& places = placing.places;
  schedule->rooms = std::move(placing.rooms);
  schedule->steps = plan_steps_within_budget(nodes, places, options);
  schedule->buffers = std::move(places.buffers);
  schedule->live_bytes = places.live_bytes;
  schedule->inputs = nodes.inputs;
  for (const GraphOutput& output : nodes.outputs) schedule->outputs.push_back(output.desc);
  return schedule;
}

Range bytes_of(const ConstTensor& tensor) {
  return shifted(byte_span(tensor.desc()), reinterpret_cast<std::intptr_t>(tensor.data()));
}

template <class View>
void check_tensors(std::string_view kind, std::span<const View> tensors, const std::vector<TensorDesc>& planned,
                   Workspace workspace) {
  require(tensors.size() == planned.size(), "it takes ", planned.size(), " ", kind, "s, got ", tensors.size());
  const Range scratch = shifted({0, std::ssize(workspace)}, reinterpret_cast<std::intptr_t>(workspace.data()));
  for (std::size_t number = 0; number < tensors.size(); ++number) {
    const TensorDesc& desc = tensors[number].desc();
    if (!same_view(desc, planned[number])) {
      throw Error(join(kind, " ", number, " must be as planned, ", planned[number], ", got ", desc),
                  desc.dtype == planned[number].dtype ? Error::Kind::value : Error::Kind::type);
    }
    if (desc.element_count() == 0) continue;
    check_address(kind, tensors[number]);
    require(overlap(bytes_of(tensors[number]), scratch).size() == 0, "the workspace must not overlap ", kind, " ",
            number);
  }
}

/// A step may read or write any slice of an output, so not even one that interleaves with another tensor will do.
void check_overlaps(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs) {
  for (std::size_t number = 0; number < outputs.size(); ++number) {
    const auto check = [&](std::string_view kind, std::size_t other, const ConstTensor& tensor) {
      require(overlap(bytes_of(outputs[number]), bytes_of(tensor)).size() == 0, "output ", number, " must not overlap ",
              kind, " ", other);
    };
    for (std::size_t other = 0; other < inputs.size(); ++other) check("input", other, inputs[other]);
    for (std::size_t other = 0; other < number; ++other) check("output", other, outputs[other]);
  }
}

/// Calls done() after each step.
template <class Done>
void run_steps(const Schedule& schedule, std::span<const ConstTensor> inputs, std::span<const Tensor> outputs,
               Workspace workspace, const Threads& threads, const Done& done) {
  named(name, [&] {
    const WorkspaceSize size = schedule.workspace(threads);
    require(workspace.size() >= size.least, "the workspace must have at least ", size.least, " bytes, got ",
            workspace.size());
    require(size.most == 0 || workspace.data() != nullptr, "the workspace must not be null");
    workspace = workspace.first(std::min(workspace.size(), size.most));
    check_tensors("input", inputs, schedule.inputs, workspace);
    check_tensors("output", outputs, schedule.outputs, workspace);
    check_overlaps(inputs, outputs);
    if (size.most > 0)
      workspace = workspace.subspan(-reinterpret_cast<std::uintptr_t>(workspace.data()) & (cache_line - 1));
    for (const Step& step : schedule.steps) {
      const Room& room = schedule.rooms[step.node];
      const Range above{room.top, std::ssize(workspace)};
      const Range scratch = room.gap.size() > above.size() ? room.gap : above;
      step.run({schedule.buffers, schedule.constants, inputs, outputs, workspace.data(),
                workspace.subspan(static_cast<std::size_t>(scratch.begin), static_cast<std::size_t>(scratch.size())),
                threads},
               step);
      done();
    }
  });
}

}  // namespace

// A step's scratch memory is the largest gap between the values, if that is enough, or else all that lies above them.
WorkspaceSize Schedule::workspace(const Threads& threads) const {
  WorkspaceSize total;
  for (const Step& step : steps) {
    const Room& room = rooms[step.node];
    const WorkspaceSize scratch = step.scratch(threads);
    const auto end = [&](std::size_t size) {
      return static_cast<std::size_t>(room.top) + (size > static_cast<std::size_t>(room.gap.size()) ? size : 0);
    };
    total = {std::max(total.least, end(scratch.least)), std::max(total.most, end(scratch.most))};
  }
  // One more line lets a workspace start at any address.
  return total.most == 0 ? total : WorkspaceSize{total.least + cache_line, total.most + cache_line};
}

Network::Network(const Graph& graph, const NetworkOptions& options)
    : Plan(named(name, [&] { return plan(*graph.draft_, options); })) {}

const std::vector<TensorDesc>& Network::inputs() const { return schedule().inputs; }
const std::vector<TensorDesc>& Network::outputs() const { return schedule().outputs; }
const Schedule& Network::schedule() const { return static_cast<const Schedule&>(facts()); }

void Network::run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs, Workspace workspace,
                  const Threads& threads) const {
  run_steps(schedule(), inputs, outputs, workspace, threads, [] {});
}

void Network::run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs, const Threads& threads) const {
  const KeptArena arena(workspace(threads).most);
  run(inputs, outputs, arena.get(), threads);
}

std::vector<double> Network::time_steps(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs,
                                        const Threads& threads) const {
  const KeptArena arena(workspace(threads).most);
  std::vector<double> seconds;
  seconds.reserve(schedule().steps.size());
  const TimedTasks* timed = TimedTasks::of(threads);
  const auto saved_so_far = [&] { return timed != nullptr ? timed->timer->saved_seconds : 0; };
  double saved = saved_so_far();
  auto start = std::chrono::steady_clock::now();
  run_steps(schedule(), inputs, outputs, arena.get(), threads, [&] {
    const auto now = std::chrono::steady_clock::now();
    seconds.push_back(std::chrono::duration<double>(now - std::exchange(start, now)).count());
    seconds.back() -= saved_so_far() - std::exchange(saved, saved_so_far());
  });
  return seconds;
}

std::vector<NetworkStep> Network::steps() const {
  std::vector<NetworkStep> all;
  all.reserve(schedule().steps.size());
  for (const Step& step : schedule().steps) all.push_back(step.summary);
  return all;
}

std::size_t Network::live_bytes() const { return static_cast<std::size_t>(schedule().live_bytes); }

std::size_t Network::packed_bytes() const {
  std::set<const PackedWeight*> seen;
  std::size_t bytes = 0;
  for (const Step& step : schedule().steps) {
    if (step.filters && seen.insert(step.filters->packed.get()).second) bytes += step.summary.packed_bytes;
  }
  return bytes;
}

}  // namespace tilewright
