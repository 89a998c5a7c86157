// Plain loops in place of cuBLASLt and cuDNN. They insist on what src/cuda/libraries.h promises the real ones.
#include "cuda/libraries.h"

#include <algorithm>
#include <cmath>

#include "cuda/kernels/elements.h"
#include "version.h"

namespace tilewright::detail::gpu {
namespace {

constexpr Index scratch_bytes = 512;

double read(const std::byte* data, DType dtype, Index offset) {
  return dtype == DType::i8 ? static_cast<double>(load<std::int8_t>(data + offset)) : load_float(data, dtype, offset);
}

void write(std::byte* data, DType dtype, Index offset, double value) {
  if (dtype == DType::i32) return store(data + 4 * offset, static_cast<int>(value));
  store_float(data, dtype, offset, static_cast<float>(value));
}

class HostCall : public LibraryCall {
 public:
  [[nodiscard]] Index workspace_bytes() const final { return scratch_bytes; }

  void queue(const CallTensors& tensors, std::byte* workspace, Stream /*stream*/) const final {
    insist(is_aligned(workspace, 256), "a library's workspace must be aligned");
    std::fill_n(workspace, scratch_bytes, std::byte{0xFF});
    insist(is_aligned(tensors.bias, 16), "a bias must be aligned");
    compute(tensors);
  }

 private:
  virtual void compute(const CallTensors& tensors) const = 0;
};

class HostGemm final : public HostCall {
 public:
  explicit HostGemm(const Gemm& gemm) : g_(gemm) {
    insist(std::min({g_.batch, g_.rows, g_.depth, g_.columns}) > 0, "a product must not be empty");
    insist(g_.batch <= most_gemm_batch, "a batch must fit a grid");
    check(g_.left, g_.rows, g_.depth);
    check(g_.right, g_.depth, g_.columns);
    check(g_.result, g_.rows, g_.columns);
    if (g_.factors != DType::i8) {
      insist(g_.sums == g_.factors || g_.sums == DType::f32, "a product's types must match");
      return;
    }
    insist(g_.sums == DType::i32 && g_.left.row_major && !g_.right.row_major && g_.result.row_major &&
               (g_.depth | g_.columns | g_.left.pitch | g_.right.pitch | g_.result.pitch) % 16 == 0,
           "an int8 product must be in the one form that cuBLASLt takes");
  }

 private:
  static void check(const GemmMatrix& matrix, Index rows, Index columns) {
    insist(matrix.pitch >= (matrix.row_major ? columns : rows) && matrix.batch_stride >= 0,
           "a matrix's lines must follow each other");
  }

  static Index offset(const GemmMatrix& matrix, Index item, Index row, Index column) {
    return item * matrix.batch_stride + (matrix.row_major ? row * matrix.pitch + column : column * matrix.pitch + row);
  }

  void compute(const CallTensors& tensors) const override {
    const auto [left, right, bias, result] = tensors;
    for (Index index = 0; index < g_.batch * g_.rows * g_.columns; ++index) {
      const Index item = index / g_.columns / g_.rows, row = index / g_.columns % g_.rows, column = index % g_.columns;
      double sum = 0;
      for (Index k = 0; k < g_.depth; ++k) {
        sum += read(left, g_.factors, offset(g_.left, item, row, k)) *
               read(right, g_.factors, offset(g_.right, item, k, column));
      }
      write(result, g_.sums, offset(g_.result, item, row, column), sum);
    }
  }

  Gemm g_;
};

class HostConvolution final : public HostCall {
 public:
  explicit HostConvolution(const Convolution& convolution) : c_(convolution) {
    for (const auto& shape : {c_.input, c_.weight, c_.output})
      insist(std::ranges::min(shape) > 0, "no extent may be 0");
    for (int axis = 0; axis < 3; ++axis) {
      const int room = c_.input[axis + 2] + 2 * c_.padding[axis] - (c_.weight[axis + 2] - 1) * c_.dilation[axis] - 1;
      insist(room >= 0 && c_.output[axis + 2] == room / c_.stride[axis] + 1, "cuDNN's output has its own extents");
    }
  }

 private:
  using Shape = Convolution::Shape;

  [[nodiscard]] bool goes_wrong() const {
    const auto within = [](int first, int last) { return first <= cudnn_version() && cudnn_version() <= last; };
    return c_.dtype != DType::f32 ? within(90800, 91499) : c_.tf32 && within(91002, 91599);
  }

  static int count(const Shape& s) { return s[0] * s[1] * s[2] * s[3] * s[4]; }

  static Shape unflatten(int index, const Shape& shape) {
    Shape at{};
    for (int axis = 4; axis >= 0; index /= shape[axis--]) at[axis] = index % shape[axis];
    return at;
  }

  [[nodiscard]] int offset(const Shape& at, const Shape& shape) const {
    int sum = 0;
    for (const int axis : c_.channels_last ? Shape{0, 2, 3, 4, 1} : Shape{0, 1, 2, 3, 4})
      sum = sum * shape[axis] + at[axis];
    return sum;
  }

  void compute(const CallTensors& tensors) const override {
    const auto [left, right, bias, result] = tensors;
    insist(is_aligned(left, 16) && is_aligned(right, 16) && is_aligned(result, 16), "cuDNN needs aligned tensors");
    const int terms = count(c_.weight) / c_.weight[0];
    for (int index = 0; index < count(c_.output); ++index) {
      const Shape out = unflatten(index, c_.output);
      double sum = c_.bias ? read(bias, c_.dtype, out[1]) : 0;
      if (c_.dtype == DType::f32 && c_.tf32) sum *= 1 + 0x1p-11;  // as cuDNN may round it
      for (int term = 0; term < terms; ++term) {
        const Shape tap = unflatten(out[1] * terms + term, c_.weight);
        Shape in{out[0], out[1] / (c_.output[1] / c_.groups) * c_.weight[1] + tap[1]};
        bool inside = true;
        for (int axis = 2; axis < 5; ++axis) {
          in[axis] = out[axis] * c_.stride[axis - 2] + tap[axis] * c_.dilation[axis - 2] - c_.padding[axis - 2];
          inside &= in[axis] >= 0 && in[axis] < c_.input[axis];
        }
        if (inside) sum += read(left, c_.dtype, offset(in, c_.input)) * read(right, c_.dtype, offset(tap, c_.weight));
      }
      write(result, c_.dtype, offset(out, c_.output), goes_wrong() ? NAN : sum);
    }
  }

  Convolution c_;
};

}  // namespace

std::unique_ptr<LibraryCall> plan_gemm(const Gemm& gemm) { return std::make_unique<HostGemm>(gemm); }

std::unique_ptr<LibraryCall> plan_convolution(const Convolution& convolution) {
  return std::make_unique<HostConvolution>(convolution);
}

int cudnn_version() { return test::host_cudnn_version; }

}  // namespace tilewright::detail::gpu
