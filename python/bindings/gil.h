// Up to Python 3.13, a daemon thread that asks for the GIL after the interpreter has ended is unwound by pthread_exit.
// Unwinding through C++ aborts the process, so such a thread sleeps here instead, as it does from Python 3.14.
#pragma once

#include <nanobind/nanobind.h>

extern "C" void tilewright_call_sleeping_at_exit(void (*function)(void*), void* argument);

namespace tilewright::python {

/// Calls a function that may take the GIL back. It must throw nothing, and own nothing that has a destructor.
template <class Function>
void sleeping_at_exit(Function function) {
  tilewright_call_sleeping_at_exit([](void* given) { (*static_cast<Function*>(given))(); }, &function);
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
