#include "torch_array.h"

#include <array>

#include "tilewright/cuda.h"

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
  nb::handle empty_strided;
  nb::handle cpu;                              ///< the device
  std::array<nb::handle, dtype_count> dtypes;  ///< None where this version lacks the type
};
Torch torch;

/// Python caches the lookup of an attribute only if its name is the same object each time. On a GPU, most operators
/// take less time than reading their arguments.
#define INTERNED(name)                                                \
  [] {                                                                \
    static const nb::handle kept = PyUnicode_InternFromString(#name); \
    return kept;                                                      \
  }()

bool torch_is_loaded() {
  if (torch.module.is_valid()) return true;
  PyObject* modules = PySys_GetObject("modules");  // gone while the interpreter ends
  const nb::handle module = modules != nullptr ? PyDict_GetItemString(modules, "torch") : nullptr;
  if (!module.is_valid() || !nb::hasattr(module, "Tensor") || !nb::hasattr(module, "jit")) return false;
  torch.tensor_type = nb::getattr(module, "Tensor").release();
  torch.dtype_type = nb::getattr(module, "dtype").release();
  torch.strided = nb::getattr(module, "strided").release();
  torch.is_tracing = nb::getattr(module.attr("_C"), "_is_tracing").release();
  torch.get_num_threads = nb::getattr(module, "get_num_threads").release();
  torch.empty_strided = nb::getattr(module, "empty_strided").release();
  torch.cpu = module.attr("device")("cpu").release();
  for (int i = 0; i < dtype_count; ++i) {
    torch.dtypes[i] = nb::getattr(module, std::string(name_of(static_cast<DType>(i))).c_str(), nb::none()).release();
  }
#ifdef _WIN32
  share_openmp("libiomp5md.dll");
#elif defined(__linux__)
  share_openmp("libtorch_cpu.so");
#endif
  torch.module = module.inc_ref();
  return true;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

Dims to_dims(const Argument& argument, const nb::object& values) {
  const auto items = nb::cast<nb::tuple>(values);
  argument.check_rank(items.size());
  Dims dims;
  for (const nb::handle value : items) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

}  // namespace

bool is_torch_tensor(nb::handle value) { return torch_is_loaded() && nb::isinstance(value, torch.tensor_type); }

bool is_torch_dtype(nb::handle value) { return torch_is_loaded() && nb::isinstance(value, torch.dtype_type); }

Stream current_stream() {
  if (!torch_is_loaded()) return {};
  if (!is_true(torch.module.attr(INTERNED(cuda)).attr(INTERNED(is_initialized))())) return {};
  // This is what PyTorch's compiled code calls. torch.cuda.current_stream takes longer than a launch.
  const nb::object address =
      torch.module.attr(INTERNED(_C)).attr(INTERNED(_cuda_getCurrentRawStream))(cuda::current_device());
  return {PyLong_AsVoidPtr(address.ptr())};
}

void follow_torch_threads() {
  if (!torch_is_loaded()) return;
  // OpenMP has a count for each thread, which PyTorch sets only on first use there, and only in its own runtime.
  suggest_num_threads(nb::cast<int>(torch.get_num_threads()));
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
  const Device device = is_true(tensor.attr(INTERNED(is_cpu))) ? Device::cpu : Device::cuda;
  if (device == Device::cuda) {
    if (!is_true(tensor.attr(INTERNED(is_cuda)))) argument.fail_device("device " + to_text(tensor.attr("device")));
    argument.check_gpu(nb::cast<int>(tensor.attr(INTERNED(get_device))()));
  }
  if (!torch.strided.is(tensor.attr(INTERNED(layout))) || is_true(tensor.attr(INTERNED(is_nested)))) {
    argument.fail("must be a strided tensor, not a sparse, nested or opaque one", Error::Kind::type);
  }
  if (is_true(tensor.attr(INTERNED(is_neg))())) argument.fail("is a lazily negated view; call resolve_neg() on it");
  if (access == Access::write && is_true(tensor.attr(INTERNED(requires_grad)))) {
    argument.fail("must not require gradients: the operators do not record any");
  }
  const TensorDesc desc(import_torch_dtype(argument, tensor.attr(INTERNED(dtype))),
                        to_dims(argument, tensor.attr(INTERNED(shape))),
                        to_dims(argument, tensor.attr(INTERNED(stride))()));
  return {PyLong_AsVoidPtr(tensor.attr(INTERNED(data_ptr))().ptr()), desc.on(device)};
}

std::vector<std::int64_t> torch_identities(const nb::list& tensors) {
  std::vector<std::int64_t> words;
  // An inference tensor has no version. Asking first is quicker than an exception, and slower than neither.
  bool asks = false;
  for (const nb::handle tensor : tensors) {
    words.push_back(nb::cast<std::int64_t>(tensor.attr(INTERNED(data_ptr))()));
    words.push_back(reinterpret_cast<std::intptr_t>(tensor.attr(INTERNED(dtype)).ptr()));  // each exists once
    for (const nb::object& values : {nb::getattr(tensor, INTERNED(shape)), tensor.attr(INTERNED(stride))()}) {
      words.push_back(PyTuple_Size(values.ptr()));
      for (const nb::handle value : nb::borrow<nb::tuple>(values)) words.push_back(nb::cast<std::int64_t>(value));
    }
    const bool is_skipped = asks && is_true(tensor.attr(INTERNED(is_inference))());
    const nb::object version = is_skipped ? nb::none() : nb::getattr(tensor, INTERNED(_version), nb::none());
    asks = asks || version.is_none();
    words.push_back(version.is_none() ? -1 : nb::cast<std::int64_t>(version));
  }
  return words;
}

Array new_torch(const TensorDesc& desc) {
  const nb::object shape = to_tuple(desc.shape);
  const nb::object strides = to_tuple(desc.strides);
  const std::array arguments{shape.ptr(), strides.ptr(), torch.dtypes[static_cast<int>(desc.dtype)].ptr(),
                             torch.cpu.ptr()};
  nb::object tensor;
  if (desc.device == Device::cuda) {
    // This is what PyTorch's compiled code calls. It takes half the time of torch.empty_strided.
    static const nb::handle allocate =
        nb::getattr(torch.module.attr("_C").attr("_dynamo").attr("guards"), "_empty_strided_cuda").release();
    tensor = nb::steal(PyObject_Vectorcall(allocate.ptr(), arguments.data(), 3, nullptr));
  } else {
    static const nb::handle keywords = nb::make_tuple(INTERNED(dtype), INTERNED(device)).release();
    tensor = nb::steal(PyObject_Vectorcall(torch.empty_strided.ptr(), arguments.data(), 2, keywords.ptr()));
  }
  if (!tensor.is_valid()) nb::raise_python_error();
  return {{PyLong_AsVoidPtr(tensor.attr(INTERNED(data_ptr))().ptr()), desc}, ArrayKind::torch, std::move(tensor)};
}

void mark_torch_written(nb::handle tensor) {
  torch.module.attr("autograd").attr("graph").attr("increment_version")(tensor);
}

}  // namespace tilewright::python
