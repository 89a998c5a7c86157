#include "tilewright/machine.h"

#include <nanobind/stl/string_view.h>

#include "call.h"

namespace tilewright::python {
namespace {

void set_threads(nb::handle count) {
  const std::int64_t n = Call("set_num_threads").integer("n", count);
  if (n < 0 || n > max_threads) {
    Argument{"set_num_threads", "n", count}.fail("must be from 0 to " + std::to_string(max_threads) + ", got " +
                                                 std::to_string(n));
  }
  set_num_threads(static_cast<int>(n));
}

int get_threads() {
  follow_torch_threads();
  return num_threads();
}

nb::list isa_names() {
  nb::list names;
  for (const Isa isa : available_isas()) names.append(name_of(isa));
  return names;
}

double peak(nb::handle dtype) {
  const DType type = import_dtype({"measure_peak", "dtype", dtype});
  follow_torch_threads();
  const WithoutGil release;
  return measure_peak(type);
}

const Definition definition([](nb::module_& module) {
  module.attr("__version__") = version();
  module.def("set_num_threads", set_threads, "n"_a,
             "Sets the number of threads that operators use. 0 restores the default: PyTorch's count, or OpenMP's.");
  module.def("get_num_threads", get_threads, "The number of threads that operators use.");
  module.def("available_isas", isa_names, "The instruction sets that can run on this CPU, plainest first.");
  module.def(
      "default_isa", [] { return name_of(default_isa()); },
      "The instruction set in use. The environment variable TILEWRIGHT_ISA, read once, forces it.");
  module.def("measure_peak", peak, "dtype"_a,
             "Operations per second of the multiply instructions that `dtype` runs on, timed in registers.");
});

}  // namespace
}  // namespace tilewright::python
