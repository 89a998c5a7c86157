// Up to Python 3.13, a daemon thread that asks for the GIL after the interpreter has ended is unwound by pthread_exit.
// Unwinding through C++ aborts the process, so such a thread sleeps here instead, as it does from Python 3.14.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tilewright::python {

/// Calls a function that may take the GIL back.
template <class Function>
auto sleeping_at_exit(const Function& function) {
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    sleeping_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace tilewright::python
