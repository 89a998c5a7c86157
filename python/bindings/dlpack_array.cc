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

/// On a GPU, the producer makes the current stream wait for its own work.
nb::object export_capsule(nb::handle producer, Device device, Access access) {
  nb::dict options;
  // DLPack calls the default stream 1.
  if (device == Device::cuda) {
    options["stream"] = std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(current_stream().handle), 1);
  }
  options["max_version"] = nb::make_tuple(1, 0);
  if (access == Access::write) options["copy"] = false;
  for (const char* newest : {"copy", "max_version"}) {
    if (!options.contains(newest)) continue;
    try {
      return producer.attr("__dlpack__")(**options);
    } catch (const nb::python_error& error) {
      // This is how a producer says that an option is newer than it is.
      if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_NotImplementedError)) throw;
      nb::del(options[newest]);
    }
  }
  return producer.attr("__dlpack__")(**options);
}

/// nanobind does not pass on the flags of an export.
bool is_flagged_as_copy(nb::handle capsule) {
  struct VersionedHeader {
    std::uint32_t major, minor;
    void* context;
    void (*deleter)(void*);
    std::uint64_t flags;
  };
  constexpr std::uint64_t is_copied = 2;
  constexpr const char* name = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return false;
  return (static_cast<const VersionedHeader*>(PyCapsule_GetPointer(capsule.ptr(), name))->flags & is_copied) != 0;
}

[[noreturn]] void fail_copied(const Argument& argument) {
  argument.fail("is exported through DLPack as a copy, so the result would never reach it");
}

Lent to_lent(const Argument& argument, nb::handle source) {
  Lent lent;
  if (!nb::try_cast(source, lent, false)) argument.fail("could not be exported through DLPack");
  return lent;
}

Lent export_writable(const Argument& argument, Device device) {
  nb::object capsule;
  try {
    capsule = export_capsule(argument.value, device, Access::write);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    argument.fail("could not be exported through DLPack without a copy: " + to_text(error.value()));
  }
  if (is_flagged_as_copy(capsule)) fail_copied(argument);
  nb::ndarray<> writable;
  if (nb::try_cast(capsule, writable, false)) return Lent(writable);
  to_lent(argument, capsule);
  argument.fail_read_only();
}

Lent borrow(const Argument& argument, Access access) {
  const Device device = declared_device(argument);
  if (access == Access::read) {
    if (device == Device::cpu) return to_lent(argument, argument.value);
    return to_lent(argument, export_capsule(argument.value, device, access));
  }
  Lent lent = export_writable(argument, device);
  // A producer may copy without saying so. While one such copy is held, a second cannot have its address.
  if (lent.size() > 0 && export_writable(argument, device).data() != lent.data()) fail_copied(argument);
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
