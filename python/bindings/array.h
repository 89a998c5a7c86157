// Python arrays as tensors. Nothing here copies elements, and everything needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>

#include "tilewright/error.h"
#include "tilewright/tensor.h"

namespace tilewright::python {

namespace nb = nanobind;

inline constexpr int dtype_count = static_cast<int>(DType::u64) + 1;

/// A Python value, with the names that an error about it gives.
struct Argument {
  const char* function;
  const char* name;
  nb::handle value;

  /// Throws "function: name rule".
  [[noreturn]] void fail(const std::string& rule, Error::Kind kind = Error::Kind::value) const;
  /// Throws a type error that says what the value should have been, and what it is.
  [[noreturn]] void fail_type(const char* expected) const;
  [[noreturn]] void fail_dtype(const std::string& dtype) const;
  [[noreturn]] void fail_device(const std::string& device) const;
  [[noreturn]] void fail_read_only() const;
  /// Throws unless the CUDA device of that number can be used, and is the current one.
  void check_gpu(int number) const;
  void check_rank(std::size_t rank) const;
};

enum class Access : std::uint8_t { read, write };
enum class ArrayKind : std::uint8_t { numpy, torch, dlpack };

/// `tensor` is valid while this and the Python value that it came from both live.
struct Array {
  Tensor tensor;
  ArrayKind kind = ArrayKind::numpy;
  nb::object lease{};  ///< keeps memory that the value itself does not, such as what a DLPack producer has lent
};

Array import_array(const Argument& argument, Access access);

/// Takes a torch.dtype, or whatever numpy.dtype takes.
DType import_dtype(const Argument& argument);

std::string to_text(nb::handle value);
nb::tuple to_tuple(const Dims& dims);

}  // namespace tilewright::python
