#include "tilewright/fingerprint.h"

#include <vector>

#include "array.h"
#include "gil.h"
#include "module.h"
#include "torch_array.h"

namespace tilewright::python {
namespace {

nb::bytes fingerprint_of(const nb::args& values) {
  std::vector<nb::object> leases;
  std::vector<ConstTensor> tensors;
  for (const nb::handle value : values) {
    const Array array = import_array({"_fingerprint", "an array", value}, Access::read);
    leases.push_back(array.lease);
    tensors.push_back(array.tensor);
  }
  follow_torch_threads();
  const Fingerprint result = [&] {
    const WithoutGil release;
    return fingerprint(tensors);
  }();
  return nb::bytes(result.data(), sizeof result);
}

nb::bytes identities_of(const nb::list& tensors) {
  const std::vector<std::int64_t> words = torch_identities(tensors);
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

const Definition definition([](nb::module_& module) {
  module.def("_identities", identities_of, "The addresses, layouts, types and versions of PyTorch's tensors.");
  module.def("_fingerprint", fingerprint_of, "A digest of dense arrays, which changes when any of them does.");
});

}  // namespace
}  // namespace tilewright::python
