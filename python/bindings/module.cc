#include "module.h"

#include <exception>
#include <vector>

#include "numpy_array.h"

namespace tilewright::python {
namespace {

std::vector<void (*)(nb::module_&)>& definitions() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(error.kind() == Error::Kind::type ? PyExc_TypeError : PyExc_ValueError, error.what());
  }
}

}  // namespace

Definition::Definition(void (*define)(nb::module_&)) { definitions().push_back(define); }

NB_MODULE(_core, module) {
  // Any library that holds on to a Constant at exit would otherwise make nanobind print a page of warnings.
  nb::set_leak_warnings(false);
  load_numpy();
  nb::register_exception_translator(translate_error);
  for (const auto define : definitions()) define(module);
}

}  // namespace tilewright::python
