// Layers and calibrations as arguments.
#pragma once

#include "call.h"
#include "tilewright/calibration.h"

namespace tilewright::python {

template <class T>
T& read_object(const Call& call, const char* name, nb::handle value, const char* expected) {
  if (!nb::isinstance<T>(value) || !nb::inst_ready(value)) call.argument(name, value).fail_type(expected);
  return *nb::inst_ptr<T>(value);
}

inline Layer read_layer(const Call& call, const char* name, nb::handle value) {
  return read_object<Layer>(call, name, value, "a tilewright.Layer");
}

inline LayerNorm read_layer_norm(Call& call, nb::handle gamma, nb::handle beta, nb::handle eps) {
  return {call.optional_input("gamma", gamma).tensor, call.optional_input("beta", beta).tensor, call.real("eps", eps)};
}

}  // namespace tilewright::python
