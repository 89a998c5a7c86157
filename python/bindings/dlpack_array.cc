#include "dlpack_array.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "module.h"
#include "numpy_array.h"
#include "tilewright/cuda.h"
#include "torch_array.h"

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

Device checked_device(const Argument& argument, int type, int number) {
  // Pinned memory is ordinary memory to the CPU.
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value || type == nb::device::rocm_host::value) {
    return Device::cpu;
  }
  if (type != nb::device::cuda::value && type != nb::device::cuda_managed::value) {
    argument.fail_device("DLPack device type " + std::to_string(type));
  }
  argument.check_gpu(number);
  return Device::cuda;
}

Device declared_device(const Argument& argument) {
  // Producers give the type as an IntEnum.
  int type = 0;
  int number = 0;
  const nb::object declared = argument.value.attr("__dlpack_device__")();
  if (!nb::try_cast(declared[0], type)) argument.fail("has the unknown DLPack device type " + to_text(declared[0]));
  nb::try_cast(declared[1], number);  // on the CPU, some give None
  return checked_device(argument, type, number);
}

/// The producer makes the current stream wait for its own work.
nb::object export_to_stream(nb::handle producer) {
  // DLPack calls the default stream 1.
  const auto stream = std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(current_stream().handle), 1);
  try {
    return producer.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    // The protocol's own way to tell a producer from before version 1, which has no read-only arrays.
    if (!error.matches(PyExc_TypeError)) throw;
    return producer.attr("__dlpack__")("stream"_a = stream);
  }
}

Lent borrow(const Argument& argument, Access access) {
  const nb::object source =
      declared_device(argument) == Device::cuda ? export_to_stream(argument.value) : nb::borrow(argument.value);
  nb::ndarray<> writable;
  if (access == Access::write && nb::try_cast(source, writable, false)) return Lent(writable);
  Lent lent;
  if (!nb::try_cast(source, lent, false)) argument.fail("could not be exported through DLPack");
  if (access == Access::write) argument.fail_read_only();
  return lent;
}

nb::object exported(const Tensor& tensor, nb::handle owner) {
  const TensorDesc& desc = tensor.desc();
  std::array<std::size_t, max_rank> shape{};
  std::copy(desc.shape.begin(), desc.shape.end(), shape.begin());
  const bool on_gpu = desc.device == Device::cuda;
  return nb::ndarray<nb::array_api>(tensor.data(), desc.rank(), shape.data(), owner, desc.strides.begin(),
                                    dlpack_dtype(desc.dtype), on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                    on_gpu ? cuda::current_device() : 0)
      .cast();
}

}  // namespace

bool is_dlpack_producer(nb::handle value) {
  return nb::hasattr(value, "__dlpack__") && nb::hasattr(value, "__dlpack_device__");
}

Array import_dlpack(const Argument& argument, Access access) {
  auto lent = std::make_unique<Lent>(borrow(argument, access));
  const Device device = checked_device(argument, lent->device_type(), lent->device_id());
  argument.check_rank(lent->ndim());
  const TensorDesc desc(find_dtype(argument, lent->dtype()), Dims(std::span(lent->shape_ptr(), lent->ndim())),
                        Dims(std::span(lent->stride_ptr(), lent->ndim())));
  const Tensor tensor(const_cast<void*>(lent->data()), desc.on(device));
  return {tensor, ArrayKind::dlpack,
          nb::capsule(lent.release(), [](void* held) noexcept { delete static_cast<Lent*>(held); })};
}

Array new_gpu_array(const TensorDesc& desc, std::int64_t first, std::int64_t elements) {
  using Bytes = std::shared_ptr<std::byte>;
  const std::int64_t size = size_of(desc.dtype);
  if (elements > PTRDIFF_MAX / size) throw std::bad_alloc();
  auto bytes = std::make_unique<Bytes>(cuda::allocate(static_cast<std::size_t>(elements * size)));
  const Tensor tensor(bytes->get() + first * size, desc);
  const nb::capsule owner(bytes.release(), [](void* held) noexcept { delete static_cast<Bytes*>(held); });
  return {tensor, ArrayKind::dlpack, exported(tensor, owner)};
}

nb::object dlpack_result(nb::handle model, nb::object result) {
  if (!nb::hasattr(model, "__array_namespace__")) return result;
  // NumPy cannot export bfloat16, so nanobind does the exporting.
  if (is_numpy_array(result)) result = exported(import_numpy({"DLPack", "result", result}, Access::write), result);
  return model.attr("__array_namespace__")().attr("from_dlpack")(result);
}

}  // namespace tilewright::python
