// A product with a few rows is bound by the reading of its right side. One with a few columns is the same, transposed.
#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;

constexpr Index most_depth_along = 4096;
constexpr Index most_piece = 4096;
constexpr Index usual_sums = 8192;  // of one task

/// A row-major operand is read so many rows at a time. Few streams suit memory, and many save passes over the sums.
/// Short rows share pages, and so streams.
Index steps_for(Index few, Index depth, Index many) {
  constexpr double cached_bytes = 16 << 20;
  constexpr Index band_elements = 16 << 10;
  const bool is_cached = static_cast<double>(depth) * static_cast<double>(many) * word_size <= cached_bytes;
  return std::clamp<Index>(round_down(band_elements / many, 16), few > thin_side / 2 && is_cached ? 64 : 16, 128);
}

/// Prefetching what is in the level 2 caches costs up to a quarter. One or two rows gain little from it at any size.
bool is_worth_prefetching(Index few, const MatmulProblem::Matrices& many) {
  const double bytes = static_cast<double>(many.batch.extent() * many.rows.extent()) *
                       static_cast<double>(many.columns.extent() * size_of(many.dtype));
  return bytes > static_cast<double>(level2_cache_size()) * (few <= 2 ? 2 : 0.5);
}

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
        piece_(std::min(many_, std::clamp<Index>(round_down(usual_sums / few_, 64), 512, most_piece))),
        steps_(steps_for(few_, depth_, many_)),
        part_depth_(across_ ? block_steps_for(depth_) : std::min(depth_, most_depth_along)),
        sum_(ceil_div(depth_, part_depth_)),
        few_pitch_(spread_pitch(part_depth_)),
        sums_pitch_(spread_pitch(piece_)),
        sums_in_output_(!swapped && problem.output.dtype == DType::f32 && is_row_major(problem.output)),
        prefetches_(is_worth_prefetching(few_, swapped ? problem.a : problem.b)),
        work_(static_cast<double>((few_ + 2) * depth_) * static_cast<double>(many_) / kernels.lanes + 100) {
    ScratchMap map;
    // A batch that shares its right side counts as rows, so the sizes are those of the largest thin product.
    const Index results = std::max(few_ * sums_pitch_, thin_side * spread_pitch(usual_sums / thin_side));
    few_at_ = map.add(std::max(few_, thin_side) * few_pitch_ * word_size);
    sums_at_ = map.add(results * word_size);
    running_at_ = map.add(results * word_size);
    totals_at_ = map.add(sum_.totals_size(results));
    vectors_at_ = map.add(2 * most_piece * word_size);
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "thin"; }
  [[nodiscard]] std::string tiles() const override {
    return join(swapped_ ? piece_ : few_, " rows x ", swapped_ ? few_ : piece_, " columns, summed ", part_depth_,
                " deep at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &weight_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index batch = problem_.a.batch.extent();
    const Scratch scratch(workspace, needs_, workers_for(work_ * static_cast<double>(batch), threads), false);
    const Index unit = across_ ? 16 : 8;
    // A narrow operand is read by every worker, for some of the few each.
    constexpr Index least_band = 4;
    constexpr Index least_piece = 40;
    const bool is_narrow = across_ && !swapped_ && batch == 1 && many_ < least_piece * scratch.workers;
    const Index band = is_narrow ? even_piece(few_, std::max(least_band, ceil_div(few_, scratch.workers))) : few_;
    const Index bands = ceil_div(few_, band);
    const Index piece =
        share_out({1, round_up(piece_, unit)}, {1, many_}, {1, unit}, batch * bands, scratch.workers).columns;
    const Index pieces = ceil_div(many_, piece);
    for_each_task(threads, scratch.workers, batch * bands * pieces, [&](Index task, int worker) {
      const Quotient at = divide(task, pieces);
      const Quotient down = divide(at.whole, bands);
      compute(operands, down.whole, piece_of({0, few_}, band, down.rest), piece_of({0, many_}, piece, at.rest),
              scratch.of(worker));
    });
  }

 private:
  void compute(const Operands& operands, Index product, Range few, Range many, std::byte* scratch) const {
    const Range rows = swapped_ ? many : few;
    const Range columns = swapped_ ? few : many;
    const Block a = block_of(problem_.a, operands.data[a_operand], product, rows, {0, depth_});
    const Block b = block_of(weight_.layout(operands), DenseWeight::data(operands), problem_.b_matrix.offset(product),
                             {0, depth_}, columns);
    const Block left = swapped_ ? b.transposed() : a;
    const Block right = swapped_ ? a.transposed() : b;
    const Index size = size_of((swapped_ ? problem_.a : problem_.b).dtype);
    const Block output = output_.block(operands, product, rows, columns);
    const Index given_pitch = left.row_axis.inner().stride;
    const bool in_place = widen_.from_size == word_size && left.row_axis.is_plain() &&
                          left.column_axis.inner().stride == 1 &&
                          (few_ <= thin_side || !rows_collide(given_pitch * word_size));
    Sums sums = sums_in_output_ ? Sums{output.data, output.row_axis.inner().stride}.at(few.begin, output.columns.begin)
                                : Sums{scratch + sums_at_, sums_pitch_};
    for (Index part = 0; part * part_depth_ < depth_; ++part) {
      const Range depth = piece_of({0, depth_}, part_depth_, part);
      const Index first = depth.begin;
      if (!in_place) widen_.gather(left.part({0, few.size()}, depth), scratch + few_at_, few_pitch_);
      (across_ ? kernels_.across : kernels_.along)(
          {.few = reinterpret_cast<const float*>(in_place ? left.data + (few.begin * given_pitch + first) * word_size
                                                          : scratch + few_at_),
           .few_pitch = in_place ? given_pitch : few_pitch_,
           .many = right.data + (right.row_axis.offset(first) + right.column_axis.offset(many.begin)) * size,
           .many_pitch = (across_ ? right.row_axis : right.column_axis).inner().stride,
           .sums = sums.floats(),
           .sums_pitch = sums.pitch,
           .rows = few.size(),
           .depth = depth.size(),
           .columns = many.size(),
           .accumulate = sum_.accumulates(part),
           .steps = steps_,
           .running = reinterpret_cast<float*>(scratch + running_at_),
           .running_pitch = sums_pitch_,
           .prefetches = prefetches_});
      sum_.carry(part, sums, few.size(), many.size(), scratch + totals_at_);
    }
    if (swapped_) {
      transpose_({sums.data, 1, sums.pitch, scratch + running_at_, few_, 1, many.size(), few_});
      sums = {scratch + running_at_, few_};
    }
    output_.scatter()(sums, output_.epilogue(operands, product, columns, scratch + vectors_at_), output);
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
  Index piece_;  // the most of the many that a task takes
  Index steps_;
  Index part_depth_;  // that one kernel call sums
  LongSum sum_;
  Index few_pitch_;
  Index sums_pitch_;
  bool sums_in_output_;
  bool prefetches_;
  double work_;  // vector operations in one product
  Index few_at_, sums_at_, running_at_, totals_at_, vectors_at_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_thin_matmul(const MatmulProblem& problem, const Kernels& kernels, bool swapped) {
  return std::make_unique<ThinMatmul>(problem, kernels, swapped);
}

}  // namespace tilewright::detail
