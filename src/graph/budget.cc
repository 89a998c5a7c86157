// Memory has a price, which is counted as a share of the time that packing takes. The price rises until the forms fit,
// and so the layers that gain least per byte from Winograd's large forms are the first to give them up. It follows from
// the graph and the limit alone, never from what the store holds, so results do not depend on earlier calls.
#include "graph/budget.h"

#include <algorithm>
#include <map>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "graph/forms.h"

namespace tilewright::detail {
namespace {

constexpr std::array packing_shares{0.0, 0.125, 0.25, 0.5, 1.0};

/// A weight that several nodes share counts once.
std::size_t plain_bytes_of(const Nodes& nodes) {
  std::map<const void*, std::size_t> weights;
  for (const Node& each : nodes.all) {
    if (const auto* conv = each.as<node::Convolve>()) weights[conv->weight.data()] = size_bytes(conv->weight.desc());
  }
  std::size_t total = 0;
  for (const auto& [data, bytes] : weights) total += bytes;
  return total;
}

double packed_bytes_of(const std::vector<Step>& steps) {
  std::map<std::pair<const void*, std::string_view>, std::size_t> forms;
  for (const Step& step : steps) {
    if (const auto& filters = step.filters)
      forms[{filters->plain.tensor.data(), filters->plan.packing_key()}] = filters->plan.packed_bytes();
  }
  double total = 0;
  for (const auto& [key, bytes] : forms) total += static_cast<double>(bytes);
  return total;
}

/// About how much larger than their weights the forms of a model's other graphs are at that price.
double growth_at(double packing_share) { return 1 + 3 * (1 - packing_share); }

/// Packing reads the plain weight across its order, which takes longer per byte than writing the form.
double worth_of(const Step::Filters& filters) {
  return 1 + 2 * static_cast<double>(size_bytes(filters.plain.tensor.desc())) /
                 static_cast<double>(std::max<std::size_t>(1, filters.plan.packed_bytes()));
}

std::string key_of(const Step::Filters& filters, const NetworkOptions& options) {
  const ConstTensor& weight = filters.plain.tensor;
  // A store that only this network fills can tell weights apart by where they lie.
  if (!options.store) return join(weight.data(), weight.desc(), filters.plan.packing_key());
  const Fingerprint identity = filters.identity ? *filters.identity : fingerprint({&weight, 1}, options.threads);
  return std::string(reinterpret_cast<const char*>(identity.data()), sizeof identity) + filters.plan.packing_key();
}

void pack(std::vector<Step>& steps, const WeightStore& store, const NetworkOptions& options) {
  std::vector<Step*> order;
  for (Step& step : steps) {
    if (step.filters) order.push_back(&step);
  }
  std::ranges::sort(order, {}, [](const Step* step) { return std::pair(-worth_of(*step->filters), step); });
  for (Step* step : order) {
    Step::Filters& filters = *step->filters;
    filters.packed = store.forms().get({key_of(filters, options), filters.plan.packed_bytes(), worth_of(filters)},
                                       [&] { return filters.plan.pack(filters.plain.tensor, options.threads); });
  }
  // Only now may a weight be let go, because its address was its key.
  for (Step* step : order) {
    Step::Filters& filters = *step->filters;
    if (filters.packed) {
      filters.plain = {};
      step->summary.packed_bytes = filters.packed->size_bytes();
    } else if (!options.borrows && !filters.plain.owner) {
      filters.plain = copy_of(filters.plain.tensor);
    }
  }
}

}  // namespace

std::vector<Step> plan_steps_within_budget(const Nodes& nodes, const Places& places, const NetworkOptions& options) {
  require(!options.store || !options.weight_memory, "give either weight_memory or a store, which has its own limit");
  const std::size_t own = plain_bytes_of(nodes);
  const WeightStore store = options.store ? *options.store : WeightStore(own, options.weight_memory);
  const auto others = static_cast<double>(std::max(store.plain_bytes(), own) - own);
  std::vector<Step> steps;
  for (const double share : packing_shares) {
    const double room = static_cast<double>(store.limit()) - others * growth_at(share);
    if (room < static_cast<double>(own) && share < packing_shares.back()) continue;
    steps = plan_steps(nodes, places, {options.isa, options.borrows, share});
    if (packed_bytes_of(steps) <= room) break;
  }
  pack(steps, store, options);
  return steps;
}

}  // namespace tilewright::detail
