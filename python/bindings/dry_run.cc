#include "dry_run.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <stdexcept>
#include <utility>

#include "module.h"

namespace tilewright::python {
namespace {

thread_local DryRun* innermost = nullptr;

nb::dict describe(const TensorDesc& desc) {
  nb::list shape;
  for (const std::int64_t extent : desc.shape) shape.append(extent);
  nb::dict facts;
  facts["dtype"] = name_of(desc.dtype);
  facts["shape"] = shape;
  return facts;
}

nb::dict describe(const DryRun& run) {
  const Plan& plan = *run.plan;
  nb::list results;
  for (const TensorDesc& result : run.results) results.append(describe(result));
  nb::dict facts;
  facts["isa"] = name_of(plan.isa());
  facts["algorithm"] = plan.algorithm();
  facts["tiles"] = plan.tiles();
  facts["least_workspace"] = plan.workspace().least;
  facts["most_workspace"] = plan.workspace().most;
  facts["results"] = results;
  return facts;
}

/// The plan of the first operator that `function` calls.
nb::dict describe_plan(nb::handle function, const nb::dict& arguments) {
  DryRun run;
  try {
    function(**arguments);
  } catch (const nb::python_error&) {
    if (run.plan == nullptr) throw;
    return describe(run);
  }
  Argument{"_describe_plan", "function", function}.fail_type("an operator");
}

const Definition definition([](nb::module_& module) { module.def("_describe_plan", describe_plan); });

}  // namespace

DryRun::DryRun() : outer_(std::exchange(innermost, this)) {}
DryRun::~DryRun() { innermost = outer_; }
DryRun* DryRun::active() { return innermost; }

void DryRun::stop(std::shared_ptr<const Plan> made) {
  plan = std::move(made);
  throw std::runtime_error("the dry run has its plan");
}

}  // namespace tilewright::python
