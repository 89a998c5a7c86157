#include "tilewright/scale_word.h"

#include "call.h"

namespace tilewright::python {
namespace {

std::uint64_t scale_word(nb::handle scale, nb::handle offset, nb::handle nearest) {
  Call call("make_scale_word");
  const auto factor = static_cast<float>(call.real("scale", scale));
  const auto shift = static_cast<float>(call.real("offset", offset));
  return make_scale_word(factor, shift,
                         call.flag("nearest", nearest) ? ScaleRounding::nearest_even : ScaleRounding::truncate);
}

const Definition definition([](nb::module_& module) {
  module.def("make_scale_word", scale_word, "scale"_a, "offset"_a = 0.0, nb::kw_only(), "nearest"_a = false,
             "The 64-bit word of a scale and an offset. The scale is cut to 19 bits, or with `nearest` rounded.");
});

}  // namespace
}  // namespace tilewright::python
