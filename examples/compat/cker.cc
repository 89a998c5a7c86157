// A runtime's BatchMatMul layer over cker. It prepares on every inference, has a constant rhs, and is checked against a
// float64 reference.
#include <cker/Shape.h>
#include <cker/operation/BatchMatMul.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

constexpr int kBatch = 2, kHeads = 3, kM = 10, kK = 24, kN = 17;

struct Tensor {
  explicit Tensor(const std::vector<int32_t>& dims) : shape(nnfw::cker::GetShape(dims)), data(shape.FlatSize()) {}

  void randomize() {
    static uint32_t state = 1;
    for (float& value : data) {
      state = state * 1664525U + 1013904223U;
      value = static_cast<float>(state >> 16) / 32768 - 1;
    }
  }

  nnfw::cker::Shape shape;
  std::vector<float> data;
};

class BatchMatMulLayer {
 public:
  void run(const Tensor& lhs, const Tensor& rhs, Tensor& output) {
    kernel_.prepare(lhs.shape, rhs.shape, /*adj_x=*/false, /*adj_y=*/true, /*rhs_const=*/true);
    kernel_(lhs.shape, lhs.data.data(), rhs.shape, rhs.data.data(), false, true, output.shape, output.data.data());
  }

 private:
  nnfw::cker::BatchMatMul kernel_;
};

double relative_error(const Tensor& lhs, const Tensor& rhs, const Tensor& output) {
  double error = 0, norm = 0;
  for (int row = 0; row < kBatch * kHeads * kM; ++row) {
    const int head = row / kM % kHeads;
    for (int n = 0; n < kN; ++n) {
      double sum = 0;
      for (int k = 0; k < kK; ++k) sum += double{lhs.data[row * kK + k]} * rhs.data[(head * kN + n) * kK + k];
      error += std::pow(output.data[row * kN + n] - sum, 2);
      norm += sum * sum;
    }
  }
  return std::sqrt(error / norm);
}

}  // namespace

int main() {
  Tensor lhs({kBatch, kHeads, kM, kK}), rhs({kHeads, kN, kK}), output({kBatch, kHeads, kM, kN});
  rhs.randomize();
  BatchMatMulLayer layer;
  for (int inference = 0; inference < 3; ++inference) {
    lhs.randomize();
    layer.run(lhs, rhs, output);
    const double error = relative_error(lhs, rhs, output);
    std::printf("cker::BatchMatMul: relative error %.1e\n", error);
    if (!(error <= 2e-5)) return 1;
  }
}
