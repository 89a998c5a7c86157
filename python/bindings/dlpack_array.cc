#include "dlpack_array.h"

#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <utility>

#include "numpy_array.h"

namespace tilewright::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Lent = nb::ndarray<nb::ro>;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const char initial = name_of(dtype).front();
  const Code code = initial == 'f'   ? Code::Float
                    : initial == 'b' ? Code::Bfloat
                    : initial == 'i' ? Code::Int
                                     : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType find_dtype(const Argument& argument, nb::dlpack::dtype dtype) {
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype == dlpack_dtype(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  const std::string bits = std::to_string(dtype.bits);
  argument.fail_dtype(dtype.code == static_cast<std::uint8_t>(Code::Float)
                          ? "float" + bits
                          : "of DLPack code " + std::to_string(dtype.code) + " and " + bits + " bits");
}

void check_device(const Argument& argument, int type) {
  // Pinned memory is ordinary memory to the CPU.
  if (type != nb::device::cpu::value && type != nb::device::cuda_host::value && type != nb::device::rocm_host::value) {
    argument.fail_device("DLPack device type " + std::to_string(type));
  }
}

int declared_device(const Argument& argument) {
  // Producers give the type as an IntEnum.
  int type = 0;
  const nb::object declared = argument.value.attr("__dlpack_device__")()[0];
  if (!nb::try_cast(declared, type)) argument.fail("has the unknown DLPack device type " + to_text(declared));
  return type;
}

Lent borrow(const Argument& argument, Access access) {
  nb::ndarray<> writable;
  if (access == Access::write && nb::try_cast(argument.value, writable, false)) return Lent(writable);
  Lent lent;
  if (!nb::try_cast(argument.value, lent, false)) argument.fail("could not be exported through DLPack");
  if (access == Access::write) argument.fail_read_only();
  return lent;
}

}  // namespace

bool is_dlpack_producer(nb::handle value) {
  return nb::hasattr(value, "__dlpack__") && nb::hasattr(value, "__dlpack_device__");
}

Array import_dlpack(const Argument& argument, Access access) {
  check_device(argument, declared_device(argument));
  auto lent = std::make_unique<Lent>(borrow(argument, access));
  check_device(argument, lent->device_type());
  argument.check_rank(lent->ndim());
  const TensorDesc desc(find_dtype(argument, lent->dtype()), Dims(std::span(lent->shape_ptr(), lent->ndim())),
                        Dims(std::span(lent->stride_ptr(), lent->ndim())));
  const Tensor tensor(const_cast<void*>(lent->data()), desc);
  return {tensor, ArrayKind::dlpack,
          nb::capsule(lent.release(), [](void* held) noexcept { delete static_cast<Lent*>(held); })};
}

nb::object dlpack_result(nb::handle model, nb::object result) {
  if (!nb::hasattr(model, "__array_namespace__")) return result;
  // NumPy cannot export bfloat16, so nanobind does the exporting.
  const Tensor tensor = import_numpy({"DLPack", "result", result}, Access::write);
  const TensorDesc& desc = tensor.desc();
  std::array<std::size_t, max_rank> shape{};
  std::copy(desc.shape.begin(), desc.shape.end(), shape.begin());
  nb::ndarray<nb::array_api> exported(tensor.data(), desc.rank(), shape.data(), result, desc.strides.begin(),
                                      dlpack_dtype(desc.dtype), nb::device::cpu::value);
  return model.attr("__array_namespace__")().attr("from_dlpack")(exported.cast());
}

}  // namespace tilewright::python
