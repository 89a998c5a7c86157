// The C++ side of the protocol that bench/contenders.py describes. A worker is a program whose main() calls serve().
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

using Index = std::int64_t;
using Indices = std::vector<Index>;

/// Memory that starts on a page, so that every contender sees the same alignment.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

struct Array {
  std::string dtype;  ///< NumPy's name
  Index item_size = 0;
  Indices shape;
  Indices strides;  ///< in elements; some order of the axes is dense
  std::size_t bytes = 0;
  std::shared_ptr<std::byte> memory;

  [[nodiscard]] std::byte* data() const { return memory.get(); }
};

/// One case. It outlives its routes. The output is the array "y".
struct Job {
  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> options;

  const Array& operator[](const std::string& name) const { return arrays.at(name); }
  [[nodiscard]] bool has(const std::string& name) const { return arrays.contains(name) || options.contains(name); }
  [[nodiscard]] Indices integers(const std::string& name) const;
  [[nodiscard]] Index integer(const std::string& name) const { return integers(name).at(0); }
};

/// One way to compute a job. Only `run` is timed.
struct Route {
  std::string name;
  std::function<void()> run;
  std::size_t workspace = 0;
};
using Routes = std::vector<Route>;

/// Thrown for a job that the library cannot do. Any other exception counts as a failure.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Library {
  std::string version;
  std::map<std::string, std::function<Routes(const Job&)>> operators;
  std::function<double(const std::string& dtype)> peak{};
};

/// Answers requests until the standard input ends.
void serve(const Library& library);

}  // namespace bench
