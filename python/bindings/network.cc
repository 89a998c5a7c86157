#include "tilewright/network.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "graph.h"
#include "tilewright/tasks.h"

namespace tilewright::python {
namespace {

struct OwningNetwork {
  Network network;
  std::vector<nb::object> arrays;  ///< that it borrows
};

std::optional<std::size_t> read_bytes(Call& call, const char* name, nb::handle value) {
  const nb::object whole = nb::isinstance<nb::float_>(value) ? nb::int_(value) : nb::borrow(value);
  const std::optional<std::int64_t> bytes = call.optional_integer(name, whole);
  if (bytes && *bytes < 0) call.argument(name, value).fail("must not be negative, got " + std::to_string(*bytes));
  return bytes;
}

void plan(OwningNetwork* self, const OwningGraph& graph, nb::handle weight_memory,
          const std::optional<WeightStore>& store) {
  Call call("network");
  const NetworkOptions options{read_bytes(call, "weight_memory", weight_memory), store, graph.borrows};
  // Another thread may add to the graph once the GIL is released.
  const OwningGraph own = graph;  // NOLINT(performance-unnecessary-copy-initialization)
  Network network = [&] {
    const WithoutGil release;
    return Network(own.graph, options);
  }();
  new (self) OwningNetwork{std::move(network), own.borrows ? own.arrays : std::vector<nb::object>()};
}

/// The tensors of one run.
struct Tensors {
  Tensors(Call& call, const Network& network, const nb::args& given, nb::handle out) {
    for (const nb::handle each : given) inputs.push_back(call.input("an input", each));
    const std::size_t count = network.outputs().size();
    const bool is_list = nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out);
    if (!out.is_none() && (is_list ? nb::len(out) : 1) != count) {
      call.argument("out", out).fail("must be " + std::to_string(count) + " arrays, one for each output");
    }
    for (const TensorDesc& desc : network.outputs()) {
      const nb::object array = is_list ? nb::object(out[results.size()]) : nb::borrow(out);
      if (array.is_none() && !desc.is_dense())
        call.argument("out", out).fail("is needed for an output with gaps or reversed axes");
      outputs.push_back(results.emplace_back(call.output(array, desc)).tensor);
      // A large result lies on fresh pages, and small ones would take a fault for every 4 KB.
      if (desc.is_dense()) prefer_large_pages(outputs.back());
    }
  }

  std::vector<ConstTensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Output> results;
};

nb::object run(const OwningNetwork& self, const nb::args& inputs, nb::handle out) {
  Call call("network");
  const Tensors tensors(call, self.network, inputs, out);
  {
    const WithoutGil release;
    self.network.run(tensors.inputs, tensors.outputs);
  }
  nb::list results;
  for (const Output& result : tensors.results) results.append(call.result(result));
  return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
}

std::vector<double> time_steps(const OwningNetwork& self, const nb::args& inputs, nb::handle out,
                               std::optional<int> modelled_threads) {
  Call call("time_steps");
  TaskTimer timer(modelled_threads.value_or(1));
  const Tensors tensors(call, self.network, inputs, out);
  std::vector<double> seconds;
  {
    const WithoutGil release;
    seconds = self.network.time_steps(tensors.inputs, tensors.outputs, modelled_threads ? timer.threads() : Threads());
  }
  for (const Output& result : tensors.results) static_cast<void>(call.result(result));
  return seconds;
}

const Definition definition([](nb::module_& module) {
  nb::class_<WeightStore>(module, "WeightStore",
                          "Packed weights, within `limit` bytes, that the networks of one model share.\n\n"
                          "`plain_nbytes` is the size of all the model's weights. The default limit is 300 MB more.",
                          nb::is_final())
      .def(
          "__init__",
          [](WeightStore* self, nb::handle plain_nbytes, nb::handle limit) {
            Call call("WeightStore");
            new (self) WeightStore(*read_bytes(call, "plain_nbytes", plain_nbytes), read_bytes(call, "limit", limit));
          },
          "plain_nbytes"_a, "limit"_a = nb::none())
      .def_prop_ro("limit", &WeightStore::limit)
      .def_prop_ro("nbytes", &WeightStore::size_bytes)
      .def_prop_ro("packings", &WeightStore::packings, "How many packed forms it has made.")
      .def("release", &WeightStore::release, "Drops every form that no network holds.");

  nb::class_<NetworkStep>(module, "NetworkStep", "One operator's run, which stands for one or more nodes.",
                          nb::is_final())
      .def_ro("name", &NetworkStep::name)
      .def_ro("operation", &NetworkStep::operation)
      .def_ro("algorithm", &NetworkStep::algorithm)
      .def_ro("fused", &NetworkStep::fused)
      .def_prop_ro("shape", [](const NetworkStep& step) { return to_tuple(step.shape); })
      .def_ro("nbytes", &NetworkStep::bytes, "Of the values that it reads and writes.")
      .def_ro("packed_nbytes", &NetworkStep::packed_bytes);

  nb::class_<OwningNetwork>(
      module, "Network",
      "The plan of a whole Graph. Call it with the inputs, to get the output or a tuple of them.\n\n"
      "`weight_memory` is the most bytes of packed weights. A `store` shares them with other networks.",
      nb::is_final())
      .def("__init__", plan, "graph"_a, nb::kw_only(), "weight_memory"_a = nb::none(), "store"_a = nb::none())
      .def("__call__", run, "inputs"_a, "out"_a = nb::none())
      .def("time_steps", time_steps, "inputs"_a, "out"_a = nb::none(), "modelled_threads"_a = nb::none(),
           "Runs it, and returns the seconds that each step took.\n\n"
           "With `modelled_threads`, one thread times each task, and the seconds are those that so many would take.")
      .def(
          "describe",
          [](const OwningNetwork& self, const std::optional<std::vector<double>>& seconds) {
            return self.network.describe(seconds.value_or(std::vector<double>()));
          },
          "seconds"_a = nb::none(), "A table of the steps, with the result of time_steps() if that is given.")
      .def("__str__", [](const OwningNetwork& self) { return self.network.describe(); })
      .def_prop_ro("steps", [](const OwningNetwork& self) { return self.network.steps(); })
      .def_prop_ro("arena_nbytes", [](const OwningNetwork& self) { return self.network.workspace().most; })
      .def_prop_ro(
          "live_nbytes", [](const OwningNetwork& self) { return self.network.live_bytes(); },
          "The most bytes of values that are needed at one time.")
      .def_prop_ro("packed_nbytes", [](const OwningNetwork& self) { return self.network.packed_bytes(); });

  module.def("release_arenas", release_arenas, "Frees the memory that is kept between the runs of networks.");
  module.def("arena_nbytes", arena_bytes, "The size of the memory that is kept between the runs of networks.");
});

}  // namespace
}  // namespace tilewright::python
