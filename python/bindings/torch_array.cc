#include "torch_array.h"

#include <omp.h>

#include <array>

namespace tilewright::python {
namespace {

/// Parts of the torch module. They are never released, because statics outlive the interpreter.
struct Torch {
  nb::handle module;
  nb::handle tensor_type;
  nb::handle dtype_type;
  nb::handle strided;
  nb::handle is_tracing;
  nb::handle get_num_threads;
  std::array<nb::handle, dtype_count> dtypes;  ///< None where this version lacks the type
};
Torch torch;

bool torch_is_loaded() {
  if (torch.module.is_valid()) return true;
  PyObject* modules = PySys_GetObject("modules");  // gone while the interpreter ends
  const nb::handle module = modules != nullptr ? PyDict_GetItemString(modules, "torch") : nullptr;
  if (!module.is_valid() || !nb::hasattr(module, "Tensor") || !nb::hasattr(module, "jit")) return false;
  torch.tensor_type = nb::getattr(module, "Tensor").release();
  torch.dtype_type = nb::getattr(module, "dtype").release();
  torch.strided = nb::getattr(module, "strided").release();
  torch.is_tracing = nb::getattr(module.attr("jit"), "is_tracing").release();
  torch.get_num_threads = nb::getattr(module, "get_num_threads").release();
  for (int i = 0; i < dtype_count; ++i) {
    torch.dtypes[i] = nb::getattr(module, std::string(name_of(static_cast<DType>(i))).c_str(), nb::none()).release();
  }
  torch.module = module.inc_ref();
  return true;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

Dims to_dims(const Argument& argument, const nb::object& values) {
  argument.check_rank(nb::len(values));
  Dims dims;
  for (const nb::handle value : values) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

}  // namespace

bool is_torch_tensor(nb::handle value) { return torch_is_loaded() && nb::isinstance(value, torch.tensor_type); }

bool is_torch_dtype(nb::handle value) { return torch_is_loaded() && nb::isinstance(value, torch.dtype_type); }

Stream current_stream() {
  if (!torch_is_loaded()) return {};
  const nb::object cuda = torch.module.attr("cuda");
  if (!is_true(cuda.attr("is_initialized")())) return {};
  return {PyLong_AsVoidPtr(nb::getattr(cuda.attr("current_stream")(), "cuda_stream").ptr())};
}

void follow_torch_threads() {
  if (!torch_is_loaded()) return;
  // OpenMP has a count for each thread, which PyTorch sets only on first use there, and only in its own runtime.
  const int count = nb::cast<int>(torch.get_num_threads());
  if (count != omp_get_max_threads()) omp_set_num_threads(count);
}

DType import_torch_dtype(const Argument& argument, nb::handle dtype) {
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype.is(torch.dtypes[i])) return static_cast<DType>(i);
  }
  argument.fail_dtype(to_text(dtype));
}

Tensor import_torch(const Argument& argument, Access access) {
  const nb::handle tensor = argument.value;
  // A trace would record the result's allocation and nothing else, and so replay garbage.
  if (is_true(torch.is_tracing())) argument.fail("is under torch.jit.trace, which cannot record the operators");
  const Device device = is_true(tensor.attr("is_cpu")) ? Device::cpu : Device::cuda;
  if (device == Device::cuda) {
    if (!is_true(tensor.attr("is_cuda"))) argument.fail_device("device " + to_text(tensor.attr("device")));
    argument.check_gpu(nb::cast<int>(tensor.attr("get_device")()));
  }
  if (!torch.strided.is(tensor.attr("layout")) || is_true(tensor.attr("is_nested"))) {
    argument.fail("must be a strided tensor, not a sparse, nested or opaque one", Error::Kind::type);
  }
  if (is_true(tensor.attr("is_neg")())) argument.fail("is a lazily negated view; call resolve_neg() on it");
  if (access == Access::write && is_true(tensor.attr("requires_grad"))) {
    argument.fail("must not require gradients: the operators do not record any");
  }
  const TensorDesc desc(import_torch_dtype(argument, tensor.attr("dtype")), to_dims(argument, tensor.attr("shape")),
                        to_dims(argument, tensor.attr("stride")()));
  return {PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr()), desc.on(device)};
}

nb::object new_torch(const TensorDesc& desc) {
  return torch.module.attr("empty_strided")(to_tuple(desc.shape), to_tuple(desc.strides),
                                            nb::arg("dtype") = torch.dtypes[static_cast<int>(desc.dtype)],
                                            nb::arg("device") = desc.device == Device::cuda ? "cuda" : "cpu");
}

void mark_torch_written(nb::handle tensor) {
  torch.module.attr("autograd").attr("graph").attr("increment_version")(tensor);
}

}  // namespace tilewright::python
