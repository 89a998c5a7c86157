#include "array.h"

#include "dlpack_array.h"
#include "numpy_array.h"
#include "tilewright/cuda.h"
#include "torch_array.h"

namespace tilewright::python {

void Argument::fail(const std::string& rule, Error::Kind kind) const {
  throw Error(std::string(function) + ": " + name + " " + rule, kind);
}

void Argument::fail_type(const char* expected) const {
  fail(std::string("must be ") + expected + ", got " + nb::inst_name(value).c_str(), Error::Kind::type);
}

void Argument::fail_dtype(const std::string& dtype) const {
  fail("has the unsupported dtype " + dtype + "; the float types are float32, float16 and bfloat16", Error::Kind::type);
}

void Argument::fail_device(const std::string& device) const {
  fail("must be on the CPU or a CUDA device, got " + device);
}

void Argument::check_gpu(int number) const {
  int current = 0;
  try {
    current = cuda::current_device();
  } catch (const Error& error) {
    fail(std::string("must be on the CPU: ") + error.what());
  }
  if (number != current) {
    fail("must be on the current CUDA device, " + std::to_string(current) + ", got device " + std::to_string(number));
  }
}

void Argument::fail_read_only() const { fail("is read-only"); }

void Argument::check_rank(std::size_t rank) const {
  if (rank > max_rank) fail("may have at most " + std::to_string(max_rank) + " axes, got " + std::to_string(rank));
}

Array import_array(const Argument& argument, Access access) {
  if (is_numpy_array(argument.value)) return {import_numpy(argument, access), ArrayKind::numpy};
  if (is_torch_tensor(argument.value)) return {import_torch(argument, access), ArrayKind::torch};
  if (is_dlpack_producer(argument.value)) return import_dlpack(argument, access);
  argument.fail_type("a NumPy array, a PyTorch tensor or a DLPack producer");
}

DType import_dtype(const Argument& argument) {
  return is_torch_dtype(argument.value) ? import_torch_dtype(argument, argument.value) : import_numpy_dtype(argument);
}

nb::tuple to_tuple(const Dims& dims) {
  nb::tuple values = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!values.is_valid()) nb::raise_python_error();
  for (int i = 0; i < dims.size(); ++i) PyTuple_SetItem(values.ptr(), i, nb::int_(dims[i]).release().ptr());
  return values;
}

std::string to_text(nb::handle value) { return nb::str(value).c_str(); }

}  // namespace tilewright::python
