#include "core/platform/openmp.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "core/platform/cores.h"
#include "core/platform/fork.h"
#include "tilewright/threads.h"

#ifdef _OPENMP
#include <omp.h>
#elif defined(_WIN32)
#include "core/platform/windows_api.h"
#else
#include <dlfcn.h>
#endif

namespace tilewright {

// A team keeps its full size, because a smaller one makes OpenMP end threads and start them again later.
#ifdef _OPENMP

bool detail::run_on_openmp(int size, int workers, const std::function<void(int)>& work) {
#pragma omp parallel num_threads(size)
  if (omp_get_thread_num() < workers) work(omp_get_thread_num());
  return true;
}

int detail::openmp_thread_count() { return omp_get_max_threads(); }

void suggest_num_threads(int count) {
  if (count > 0 && count != omp_get_max_threads()) omp_set_num_threads(count);
}

void share_openmp(const char* /*library*/) {}

#else
namespace {

struct Job {
  int workers;
  const std::function<void(int)>& work;
};

std::atomic<bool> is_shared = false;
thread_local int suggested_count = 0;

// Read when the library is loaded, as OpenMP does.
const int initial_count = [] {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const long asked = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  return asked > 0 ? static_cast<int>(std::min<long>(asked, max_threads)) : detail::read_cores().allowed_cpus;
}();

// These are the functions that a compiler calls for a parallel region.
#ifdef _WIN32
struct Location {
  std::int32_t reserved = 0, flags = 2, more[2] = {};
  const char* source = ";unknown;unknown;0;0;;";
};
using Region = void(const std::int32_t* global_thread, const std::int32_t* thread, const Job* job);

std::int32_t (*global_thread_number)(Location*);
void (*push_team_size)(Location*, std::int32_t global_thread, std::int32_t size);
void (*fork_call)(Location*, std::int32_t arguments, Region*, ...);

bool find_functions(const char* library) {
  const HMODULE module = GetModuleHandleA(library);
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(reinterpret_cast<void*>(GetProcAddress(module, name)));
    return function != nullptr;
  };
  return module != nullptr && find(global_thread_number, "__kmpc_global_thread_num") &&
         find(push_team_size, "__kmpc_push_num_threads") && find(fork_call, "__kmpc_fork_call");
}

void run_team(int size, Job job) {
  static Location location;
  push_team_size(&location, global_thread_number(&location), size);
  Region* const region = [](const std::int32_t* /*global_thread*/, const std::int32_t* thread, const Job* given) {
    if (*thread < given->workers) given->work(*thread);
  };
  fork_call(&location, 1, region, &job);
}
#else
int (*thread_number)();
void (*parallel)(void (*region)(void*), void* job, unsigned size, unsigned flags);

bool find_functions(const char* library) {
  void* handle = dlopen(library, RTLD_NOLOAD | RTLD_LAZY);
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    return function != nullptr;
  };
  return handle != nullptr && find(thread_number, "omp_get_thread_num") && find(parallel, "GOMP_parallel");
}

void run_team(int size, Job job) {
  const auto region = [](void* given) {
    const Job& own = *static_cast<const Job*>(given);
    if (const int thread = thread_number(); thread < own.workers) own.work(thread);
  };
  parallel(region, &job, static_cast<unsigned>(size), 0);
}
#endif

}  // namespace

bool detail::run_on_openmp(int size, int workers, const std::function<void(int)>& work) {
  if (!is_shared) return false;
  run_team(size, {workers, work});
  return true;
}

int detail::openmp_thread_count() { return suggested_count > 0 ? suggested_count : std::max(initial_count, 1); }

void suggest_num_threads(int count) {
  if (count > 0) suggested_count = count;
}

void share_openmp(const char* library) {
  const std::lock_guard lock(detail::bookkeeping_mutex());
  if (!is_shared) is_shared = find_functions(library);
}

#endif
}  // namespace tilewright
