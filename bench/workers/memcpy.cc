// The floor for layout conversion: each thread copies one stretch of the bytes.
#include <omp.h>

#include <cstring>

#include "serve.h"

namespace {

bench::Routes copy(const bench::Job& job) {
  return {{"memcpy", [x = job["x"], y = job["y"]] {
#pragma omp parallel
             {
               const std::size_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
               const std::size_t begin = x.bytes * thread / threads, end = x.bytes * (thread + 1) / threads;
               std::memcpy(y.data() + begin, x.data() + begin, end - begin);
             }
           }}};
}

}  // namespace

int main() { bench::serve({"libc", {{"copy", copy}}}); }
