// libxsmm's generated kernels under an OpenMP loop over batch items and blocks of columns. It is column-major, so our b
// is its left operand. That must have adjacent columns, and for bfloat16 its rows interleaved in pairs; any copy which
// that takes is timed unless the case is packed.
#include <libxsmm.h>
#include <omp.h>

#include <cstring>

#include "serve.h"

namespace {

using bench::Index;
using bench::Job;
using bench::Routes;

template <class T>
struct Matrices {
  explicit Matrices(const bench::Array& array)
      : data(reinterpret_cast<T*>(array.data())),
        count(array.shape.size() == 3 ? array.shape[0] : 1),
        rows(array.shape.end()[-2]),
        columns(array.shape.back()),
        pitch(array.strides[0]),
        row_step(array.strides.end()[-2]),
        column_step(array.strides.back()) {}

  T* data;
  Index count, rows, columns, pitch, row_step, column_step;
};

template <class T>
auto kernel_for(Index m, Index n, Index k, Index lda, Index ldb, Index ldc) {
  const auto narrow = [](Index value) { return static_cast<libxsmm_blasint>(value); };
  const libxsmm_blasint a = narrow(lda), b = narrow(ldb), c = narrow(ldc);
  const float alpha = 1, beta = 0;
  const int flags = sizeof(T) == 4 ? LIBXSMM_GEMM_FLAG_NONE : LIBXSMM_GEMM_FLAG_VNNI_A;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  if constexpr (sizeof(T) == 4) {
    return libxsmm_smmdispatch(narrow(m), narrow(n), narrow(k), &a, &b, &c, &alpha, &beta, &flags, &prefetch);
  } else {
    return libxsmm_bmmdispatch(narrow(m), narrow(n), narrow(k), &a, &b, &c, &alpha, &beta, &flags, &prefetch);
  }
}

/// Copies `width` columns of b, from `first` on, into a dense panel of 32-bit words.
template <class T>
void pack(const Matrices<T>& b, const T* first, Index width, T* panel) {
  constexpr Index group = 4 / sizeof(T);
  if (b.column_step != 1) {
    const auto words = static_cast<int>(b.rows / group), columns = static_cast<int>(width);
    libxsmm_otrans(panel, first, 4, words, columns, static_cast<int>(b.column_step / group), columns);
    return;
  }
  for (Index row = 0; row < b.rows; row += group, first += group * b.row_step, panel += group * width) {
    if constexpr (group == 1) {
      std::memcpy(panel, first, width * sizeof(T));
    } else {
#pragma omp simd
      for (Index i = 0; i < width; ++i) {
        panel[2 * i] = first[i];
        panel[2 * i + 1] = first[b.row_step + i];
      }
    }
  }
}

template <class T>
void add_route(Routes& routes, const Job& job, Index width, bool copies) {
  const Matrices<T> a(job["a"]), b(job["b"]), y(job["y"]);
  const auto kernel = kernel_for<T>(width, a.rows, b.rows, copies ? width : b.row_step, a.row_step, y.row_step);
  if (kernel == nullptr) return;
  const bool packed = job.integer("packed") != 0;
  const Index blocks = b.columns / width, tasks = b.count * blocks, panel_size = (b.rows * width + 63) / 64 * 64;
  const auto memory = bench::allocate((packed ? tasks : omp_get_max_threads()) * panel_size * sizeof(T));
  T* const panels = reinterpret_cast<T*>(memory.get());
  for (Index task = 0; packed && task < tasks; ++task) {
    pack(b, b.data + task / blocks * b.pitch + task % blocks * width * b.column_step, width,
         panels + task * panel_size);
  }
  const auto multiply = [=](Index item, Index block) {
    const T* right = b.data + item * b.pitch + block * width * b.column_step;
    if (copies) {
      T* panel = panels + (packed ? item * blocks + block : omp_get_thread_num()) * panel_size;
      if (!packed) pack(b, right, width, panel);
      right = panel;
    }
    kernel(right, a.data + item * a.pitch, y.data + item * y.pitch + block * width);
  };
  const auto run = [multiply, memory, tasks, blocks, items = b.count] {
    if (tasks == 1) return multiply(0, 0);
#pragma omp parallel for collapse(2)
    for (Index item = 0; item < items; ++item) {
      for (Index block = 0; block < blocks; ++block) multiply(item, block);
    }
  };
  routes.push_back({std::to_string(width) + (copies ? " columns, copied" : " columns, in place"), run});
}

Routes matmul(const Job& job) {
  const bench::Array& b = job["b"];
  const Index columns = b.shape.back();
  const bool single = b.dtype == "float32";
  if (!single && (b.dtype != "bfloat16" || b.shape.end()[-2] % 2 != 0)) {
    throw bench::Unsupported("only float32, and bfloat16 at an even depth");
  }
  Routes routes;
  for (const Index width : {columns, Index{64}}) {
    // One kernel over all the columns of a large matrix would leave the cache, and the other threads idle.
    if (width == columns && columns > 512) continue;
    if (single && b.strides.back() == 1) add_route<float>(routes, job, width, false);
    (single ? add_route<float> : add_route<libxsmm_bfloat16>)(routes, job, width, true);
    if (columns <= 64 || columns % 64 != 0) break;
  }
  return routes;
}

}  // namespace

int main() {
  libxsmm_init();
  bench::serve({std::string(LIBXSMM_VERSION) + " " + libxsmm_get_target_arch(), {{"matmul", matmul}}});
}
