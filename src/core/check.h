// Errors. Code that finds a fault states the rule and the values; the operator's entry point adds its name.
#pragma once

#include <new>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>

#include "tilewright/error.h"
#include "tilewright/tensor.h"

namespace tilewright {

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) { return out << to_string(dims); }
inline std::ostream& operator<<(std::ostream& out, const TensorDesc& desc) { return out << to_string(desc); }
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

namespace detail {

template <class... Parts>
[[gnu::noinline]] std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  // A stream swallows std::bad_alloc, and a packing key that is cut short could match another.
  if (text.bad()) throw std::bad_alloc();
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw Error(join(parts...));
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(parts...);
}

template <class... Parts>
void require_type(bool holds, const Parts&... parts) {
  if (!holds) throw Error(join(parts...), Error::Kind::type);
}

/// Runs `body`, putting `name` in front of the message of any Error.
template <class Body>
auto named(std::string_view name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(join(name, ": ", error.what()), error.kind());
  }
}

}  // namespace detail
}  // namespace tilewright
