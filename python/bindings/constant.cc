#include "constant.h"

#include <utility>

#include "dlpack_array.h"
#include "gil.h"
#include "module.h"
#include "numpy_array.h"
#include "tilewright/cuda.h"
#include "torch_array.h"

namespace tilewright::python {
namespace {

/// The copy keeps the strides, gaps included.
Array gpu_snapshot(const Array& source) {
  const TensorDesc& desc = source.tensor.desc();
  Range span{0, desc.element_count() > 0 ? 1 : 0};
  for (int axis = 0; axis < desc.rank() && span.size() > 0; ++axis) {
    (desc.strides[axis] < 0 ? span.begin : span.end) += (desc.shape[axis] - 1) * desc.strides[axis];
  }
  Array copy = new_gpu_array(desc, -span.begin, span.size());
  const auto start = [&](const Array& array) {
    return static_cast<std::byte*>(array.tensor.data()) + span.begin * size_of(desc.dtype);
  };
  cuda::copy(start(copy), start(source), static_cast<std::size_t>(span.size() * size_of(desc.dtype)), current_stream());
  copy.kind = source.kind;
  return copy;
}

/// Broadcast axes stay broadcast, so their one slice is copied and packed once.
Array snapshot(const Argument& weight) {
  const Array source = import_array(weight, Access::read);
  const TensorDesc& whole = source.tensor.desc();
  if (source.tensor.data() == nullptr && whole.element_count() > 0) weight.fail("has no data");
  if (whole.device == Device::cuda) return gpu_snapshot(source);
  TensorDesc distinct = whole;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole.strides[axis] == 0 && whole.shape[axis] > 1) distinct.shape[axis] = 1;
  }
  const nb::object copy = copy_to_numpy({source.tensor.data(), distinct});
  const Tensor copied = import_numpy({weight.function, weight.name, copy}, Access::read);
  TensorDesc desc(whole.dtype, whole.shape, copied.desc().strides);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole.strides[axis] == 0) desc.strides[axis] = 0;
  }
  return {{copied.data(), desc}, source.kind == ArrayKind::torch ? ArrayKind::torch : ArrayKind::numpy, copy};
}

nb::object constant(nb::handle weight) {
  if (as_constant(weight) != nullptr) return nb::borrow(weight);
  return nb::cast(new Constant({"constant", "weight", weight}), nb::rv_policy::take_ownership);
}

nb::tuple shape_of(const Constant& weight) { return to_tuple(weight.array().tensor.desc().shape); }

nb::object dtype_of(const Constant& weight) { return numpy_dtype(weight.array().tensor.desc().dtype); }

const Definition definition([](nb::module_& module) {
  nb::class_<Constant>(module, "Constant", "A snapshot of a weight, made by constant().", nb::is_final())
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", dtype_of)
      .def_prop_ro("packed_nbytes", &Constant::packed_bytes, "The bytes that the packed forms hold now.")
      .def_prop_ro("_store", [](const Constant& weight) { return weight.store(); })
      .def("__repr__", [](const Constant& weight) {
        return nb::str("Constant(shape={}, dtype={})").format(shape_of(weight), dtype_of(weight));
      });
  module.def("constant", constant, "weight"_a,
             "A snapshot that any operator takes in a weight's place.\n\n"
             "It is packed on first use and keeps its packed forms. Later changes to `weight` do not reach it.");
});

}  // namespace

Constant::Constant(const Argument& weight) : array_(snapshot(weight)) {
  if (array_.tensor.desc().device == Device::cuda) gpu_ = cuda::current_device();
}

PackedWeight Constant::packed_for(const WeightedPlan& plan) {
  return packed_.get(plan.packing_key(), [&] {
    const WithoutGil release;
    return plan.pack(array_.tensor);
  });
}

std::optional<Fingerprint> Constant::identity() {
  const TensorDesc& desc = array_.tensor.desc();
  if (!identity_ && desc.device == Device::cpu && desc.is_dense())
    identity_ = fingerprint(std::array<ConstTensor, 1>{array_.tensor});
  return identity_;
}

std::size_t Constant::packed_bytes() const {
  std::size_t bytes = store_.size_bytes();
  for (const auto& entry : packed_.entries()) bytes += entry.second.size_bytes();
  return bytes;
}

Constant* as_constant(nb::handle value) {
  static const nb::handle type = nb::type<Constant>();
  return value.type().is(type) && nb::inst_ready(value) ? nb::inst_ptr<Constant>(value) : nullptr;
}

}  // namespace tilewright::python
