// A product with a few rows is bound by the reading of its right side. One with a few columns is the same, transposed.
#include "core/check.h"
#include "core/parallel.h"
#include "cpu/engine.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;

constexpr Index most_depth = 4096;
constexpr Index most_many = 1024;
constexpr Index sums_pitch = spread_pitch(most_many);

class ThinMatmul final : public Routine {
 public:
  ThinMatmul(const MatmulProblem& problem, const Kernels& kernels, bool swapped)
      : problem_(problem),
        swapped_(swapped),
        across_((swapped ? problem.a.rows : problem.b.columns).inner().stride == 1 &&
                (swapped ? problem.a.rows : problem.b.columns).extent() > 1),
        weight_(problem_.b, kernels, swapped || !across_),
        output_(problem_, kernels),
        widen_(kernels, (swapped ? problem.b : problem.a).dtype, DType::f32),
        transpose_(kernels.copy(DType::f32, DType::f32)),
        kernels_(kernels.thin((swapped ? problem.a : problem.b).dtype)),
        few_((swapped ? problem.b.columns : problem.a.rows).extent()),
        many_((swapped ? problem.a.rows : problem.b.columns).extent()),
        depth_(problem.a.columns.extent()),
        sum_(ceil_div(depth_, most_depth), across_ ? 1 : LongSum::usual_lap),
        few_pitch_(spread_pitch(std::min(depth_, most_depth))),
        work_(static_cast<double>((few_ + 2) * depth_) * static_cast<double>(many_) / kernels.lanes + 100) {
    ScratchMap map;
    few_at_ = map.add(thin_side * few_pitch_ * word_size);
    sums_at_ = map.add(thin_side * sums_pitch * word_size);
    totals_at_ = map.add(sum_.totals_size(thin_side * most_many));
    turned_at_ = map.add(thin_side * most_many * word_size);
    vectors_at_ = map.add(2 * most_many * word_size);
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "thin"; }
  [[nodiscard]] std::string tiles() const override {
    const Index many = std::min(many_, most_many);
    return join(swapped_ ? many : few_, " rows x ", swapped_ ? few_ : many, " columns, summed ",
                std::min(depth_, most_depth), " deep at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &weight_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index batch = problem_.a.batch.extent();
    const Scratch scratch(workspace, needs_, workers_for(work_ * static_cast<double>(batch), threads), false);
    const Index piece = share_out({1, most_many}, {1, many_}, {1, across_ ? 64 : 8}, batch, scratch.workers).columns;
    const Index pieces = ceil_div(many_, piece);
    for_each_task(threads, scratch.workers, batch * pieces, [&](Index task, int worker) {
      const Quotient at = divide(task, pieces);
      compute(operands, at.whole, piece_of({0, many_}, piece, at.rest), scratch.of(worker));
    });
  }

 private:
  void compute(const Operands& operands, Index product, Range many, std::byte* scratch) const {
    const Range few{0, few_};
    const Range rows = swapped_ ? many : few;
    const Range columns = swapped_ ? few : many;
    const Block a = block_of(problem_.a, operands.data[a_operand], product, rows, {0, depth_});
    const Block b = block_of(weight_.layout(operands), DenseWeight::data(operands), problem_.b_matrix.offset(product),
                             {0, depth_}, columns);
    const Block left = swapped_ ? b.transposed() : a;
    const Block right = swapped_ ? a.transposed() : b;
    const Index size = size_of((swapped_ ? problem_.a : problem_.b).dtype);
    const bool in_place =
        widen_.from_size == word_size && left.row_axis.is_plain() && left.column_axis.inner().stride == 1;
    Sums sums{scratch + sums_at_, sums_pitch};
    for (Index part = 0, first = 0; first < depth_; ++part, first += most_depth) {
      const Range depth{first, std::min(first + most_depth, depth_)};
      if (!in_place) widen_.gather(left.part(few, depth), scratch + few_at_, few_pitch_);
      (across_ ? kernels_.across : kernels_.along)(
          {.few = reinterpret_cast<const float*>(in_place ? left.data + first * word_size : scratch + few_at_),
           .few_pitch = in_place ? left.row_axis.inner().stride : few_pitch_,
           .many = right.data + (right.row_axis.offset(first) + right.column_axis.offset(many.begin)) * size,
           .many_pitch = (across_ ? right.row_axis : right.column_axis).inner().stride,
           .sums = sums.floats(),
           .sums_pitch = sums.pitch,
           .rows = few_,
           .depth = depth.size(),
           .columns = many.size(),
           .accumulate = sum_.accumulates(part)});
      sum_.carry(part, sums, few_, many.size(), scratch + totals_at_);
    }
    if (swapped_) {
      transpose_({sums.data, 1, sums.pitch, scratch + turned_at_, few_, 1, many.size(), few_});
      sums = {scratch + turned_at_, few_};
    }
    output_.scatter()(sums, output_.epilogue(operands, product, columns, scratch + vectors_at_),
                      output_.block(operands, product, rows, columns));
  }

  MatmulProblem problem_;
  bool swapped_;
  bool across_;
  DenseWeight weight_;
  MatmulOutput output_;
  Converter widen_;
  CopyKernel transpose_;
  ThinKernels kernels_;
  Index few_, many_, depth_;
  LongSum sum_;  // ThinKernels::across adds to the sums so often that each call is a lap
  Index few_pitch_;
  double work_;  // vector operations in one product
  Index few_at_, sums_at_, totals_at_, turned_at_, vectors_at_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_thin_matmul(const MatmulProblem& problem, const Kernels& kernels, bool swapped) {
  return std::make_unique<ThinMatmul>(problem, kernels, swapped);
}

}  // namespace tilewright::detail
