#include "activation.h"

#include <nanobind/stl/string_view.h>

#include <span>
#include <string>

namespace tilewright::python {
namespace {

/// Python spells Kind::none as None.
constexpr std::span named_kinds = std::span(activation_kinds).subspan(1);

Activation::Kind read_kind(Call& call, const char* name, nb::handle value) {
  const std::string_view text = call.text(name, value);
  for (const Activation::Kind kind : named_kinds) {
    if (text == Activation::traits_of(kind).name) return kind;
  }
  std::string message = "must be ";
  for (const Activation::Kind kind : named_kinds) {
    if (kind != named_kinds.front()) message += kind == named_kinds.back() ? " or " : ", ";
    message.append("'").append(Activation::traits_of(kind).name).append("'");
  }
  call.argument(name, value).fail(message + ", got '" + std::string(text) + "'");
}

std::string accepted_forms() {
  std::string forms = "a name";
  for (const Activation::Kind kind : named_kinds) {
    const Activation::Traits traits = Activation::traits_of(kind);
    if (traits.parameter.empty()) continue;
    forms.append(" or ('").append(traits.name).append("', ").append(traits.parameter).append(")");
  }
  return forms;
}

const Definition definition([](nb::module_& module) {
  const nb::dict parameters;
  for (const Activation::Kind kind : named_kinds) {
    const Activation::Traits traits = Activation::traits_of(kind);
    parameters[nb::cast(traits.name)] = traits.parameter;
  }
  module.attr("_activations") = parameters;
});

}  // namespace

Activation read_activation(Call& call, const char* name, nb::handle value) {
  if (!call.given(value)) return {};
  const nb::tuple parts = call.items(value);
  if (parts.empty()) return read_kind(call, name, value);
  const Activation::Kind kind = read_kind(call, name, parts[0]);
  if (parts.size() != 2 || Activation::traits_of(kind).parameter.empty()) {
    call.argument(name, value).fail("must be " + accepted_forms() + ", got " + to_text(value));
  }
  return {kind, static_cast<float>(call.real(name, parts[1]))};
}

}  // namespace tilewright::python
