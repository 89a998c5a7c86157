// Spends the limit on packed weights.
#pragma once

#include "graph/steps.h"

namespace tilewright::detail {

/// The steps, with their algorithms chosen so that the packed weights should fit, and with those that do.
std::vector<Step> plan_steps_within_budget(const Nodes& nodes, const Places& places, const NetworkOptions& options);

}  // namespace tilewright::detail
