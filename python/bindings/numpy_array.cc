#include "numpy_array.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <limits>

#include "gil.h"

namespace tilewright::python {
namespace {

constexpr npy_intp alignment = 64;

// By DType. They are never released, because statics outlive the interpreter.
std::array<PyArray_Descr*, dtype_count> descriptors;

PyArrayObject* as_array(nb::handle value) { return reinterpret_cast<PyArrayObject*>(value.ptr()); }
nb::handle as_handle(PyArray_Descr* descriptor) { return reinterpret_cast<PyObject*>(descriptor); }

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

DType find_dtype(const Argument& argument, PyArray_Descr* descriptor) {
  if (!PyArray_ISNBO(descriptor->byteorder)) {
    argument.fail("must be in native byte order, got dtype " + to_text(as_handle(descriptor)), Error::Kind::type);
  }
  for (int i = 0; i < dtype_count; ++i) {
    if (descriptor == descriptors[i]) return static_cast<DType>(i);
  }
  // Equal types can be distinct objects: long and long long, or a type that was unpickled.
  for (int i = 0; i < dtype_count; ++i) {
    if (PyArray_EquivTypes(descriptor, descriptors[i]) != 0) return static_cast<DType>(i);
  }
  argument.fail_dtype(to_text(as_handle(descriptor)));
}

/// An array that does not own `data`.
nb::object view(const TensorDesc& desc, void* data, int flags) {
  std::array<npy_intp, max_rank> shape{};
  std::array<npy_intp, max_rank> strides{};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    shape[axis] = desc.shape[axis];
    if (__builtin_mul_overflow(desc.strides[axis], size_of(desc.dtype), &strides[axis])) throw std::bad_alloc();
  }
  auto* descriptor = reinterpret_cast<PyArray_Descr*>(numpy_dtype(desc.dtype).release().ptr());
  return checked(
      PyArray_NewFromDescr(&PyArray_Type, descriptor, desc.rank(), shape.data(), strides.data(), data, flags, nullptr));
}

}  // namespace

void load_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::module_::import_("ml_dtypes");  // teaches NumPy the name "bfloat16"
  for (int i = 0; i < dtype_count; ++i) {
    const std::string_view name = name_of(static_cast<DType>(i));
    if (PyArray_DescrConverter(nb::str(name.data(), name.size()).ptr(), &descriptors[i]) == 0) throw nb::python_error();
  }
}

bool is_numpy_array(nb::handle value) { return PyArray_Check(value.ptr()); }

Tensor import_numpy(const Argument& argument, Access access) {
  PyArrayObject* array = as_array(argument.value);
  TensorDesc desc;
  desc.dtype = find_dtype(argument, PyArray_DESCR(array));
  argument.check_rank(PyArray_NDIM(array));
  if (access == Access::write && !PyArray_ISWRITEABLE(array)) argument.fail_read_only();
  const int size = size_of(desc.dtype);
  if (!PyArray_ISALIGNED(array)) {
    argument.fail("must have an address and strides that are multiples of its element size, " + std::to_string(size));
  }
  const int log_size = __builtin_ctz(size);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    desc.shape.push_back(PyArray_DIM(array, axis));
    desc.strides.push_back(PyArray_STRIDE(array, axis) >> log_size);
  }
  return {PyArray_DATA(array), desc};
}

DType import_numpy_dtype(const Argument& argument) {
  PyArray_Descr* descriptor = nullptr;
  if (PyArray_DescrConverter(argument.value.ptr(), &descriptor) == 0) {
    PyErr_Clear();
    argument.fail(std::string("must be a dtype, got ") + nb::repr(argument.value).c_str(), Error::Kind::type);
  }
  const nb::object owner = nb::steal(as_handle(descriptor));
  return find_dtype(argument, descriptor);
}

nb::object numpy_dtype(DType dtype) { return nb::borrow(as_handle(descriptors[static_cast<int>(dtype)])); }

nb::object new_numpy(const TensorDesc& desc) {
  const std::int64_t count = desc.element_count();
  if (count > (std::numeric_limits<npy_intp>::max() - alignment) / size_of(DType::u64)) throw std::bad_alloc();
  // NumPy's allocator brings huge pages and tracemalloc with it, but aligns to 16 bytes only.
  npy_intp bytes = count * size_of(desc.dtype) + alignment;
  nb::object buffer = checked(PyArray_SimpleNew(1, &bytes, NPY_UINT8));
  char* start = PyArray_BYTES(as_array(buffer));
  nb::object array = view(desc, start + (-reinterpret_cast<std::uintptr_t>(start) % alignment), NPY_ARRAY_WRITEABLE);
  if (PyArray_SetBaseObject(as_array(array), buffer.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::object copy_to_numpy(const ConstTensor& tensor) {
  const nb::object source = view(tensor.desc(), const_cast<void*>(tensor.data()), 0);
  PyObject* copy = nullptr;
  sleeping_at_exit([array = as_array(source), &copy] { copy = PyArray_NewCopy(array, NPY_KEEPORDER); });
  return checked(copy);
}

nb::object numpy_result(nb::object array) { return checked(PyArray_Return(as_array(array.release()))); }

}  // namespace tilewright::python
