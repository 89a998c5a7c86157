#include "serve.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <new>
#include <sstream>

namespace bench {
namespace {

struct Prepared {
  Job job;
  Routes routes;
};

Indices parse_integers(const std::string& text) {
  Indices values;
  std::istringstream in(text);
  for (std::string word; std::getline(in, word, ',');) values.push_back(std::stoll(word));
  return values;
}

Array read_array(std::istream& in, const std::string& path, bool is_input) {
  Array array;
  std::string shape, strides;
  in >> array.dtype >> array.item_size >> shape >> strides;
  array.shape = parse_integers(shape);
  array.strides = parse_integers(strides);
  array.bytes = array.item_size;
  for (const Index extent : array.shape) array.bytes *= extent;
  array.memory = allocate(array.bytes);
  if (is_input && !std::ifstream(path).read(reinterpret_cast<char*>(array.data()), static_cast<Index>(array.bytes))) {
    throw std::runtime_error("cannot read " + path);
  }
  return array;
}

void read_job(std::istream& in, const std::string& id, Job& job) {
  const std::string prefix = id + ".";
  for (std::string kind, name; in >> kind >> name;) {
    if (kind == "array") {
      job.arrays[name] = read_array(in, prefix + name, name != "y");
    } else {
      in >> job.options[name];
    }
  }
}

double seconds_per_call(const Route& route, Index calls) {
  const auto start = std::chrono::steady_clock::now();
  for (Index i = 0; i < calls; ++i) route.run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(calls);
}

void answer(const Library& library, std::map<std::string, Prepared>& jobs, std::istream& in, std::ostream& out) {
  std::string command, id;
  in >> command >> id;
  if (command == "version") {
    out << '\t' << library.version;
  } else if (command == "peak") {
    out << '\t' << library.peak(id);
  } else if (command == "clear") {
    jobs.clear();
  } else if (command == "prepare") {
    std::string name;
    in >> name;
    if (!library.operators.contains(name)) throw Unsupported("no " + name);
    auto& [job, routes] = jobs[id];
    read_job(in, id, job);
    routes = library.operators.at(name)(job);
    for (const Route& route : routes) out << '\t' << route.name << '\t' << route.workspace;
  } else {
    std::size_t index = 0;
    in >> index;
    const Route& route = jobs.at(id).routes.at(index);
    if (command == "check") {
      const Array& y = jobs.at(id).job["y"];
      std::memset(y.data(), 0xff, y.bytes);
      out << '\t' << seconds_per_call(route, 1);
      if (!std::ofstream(id + ".y").write(reinterpret_cast<char*>(y.data()), static_cast<Index>(y.bytes)).flush()) {
        throw std::runtime_error("cannot write the result");
      }
    } else {
      Index samples = 0, calls = 0;
      in >> samples >> calls;
      std::vector<double> times(samples);
      for (double& time : times) time = seconds_per_call(route, calls);
      for (const double time : times) out << '\t' << time;
    }
  }
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  constexpr std::size_t page = 4096;
  void* memory = std::aligned_alloc(page, (bytes / page + 1) * page);
  if (memory == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(memory), std::free};
}

Indices Job::integers(const std::string& name) const { return parse_integers(options.at(name)); }

void serve(const Library& library) {
  std::map<std::string, Prepared> jobs;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream in(line);
    std::ostringstream out;
    try {
      answer(library, jobs, in, out);
      line = "ok" + out.str();
    } catch (const Unsupported& error) {
      line = std::string("unsupported\t") + error.what();
    } catch (const std::exception& error) {
      line = std::string("failed\t") + error.what();
    }
    std::replace(line.begin(), line.end(), '\n', ' ');
    std::cout << line << std::endl;
  }
}

}  // namespace bench
