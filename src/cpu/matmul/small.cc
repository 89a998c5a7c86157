#include "core/check.h"
#include "core/parallel.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;
using Matrices = MatmulProblem::Matrices;

/// The floats of the operands that one kernel call takes, so that they stay in the level 1 cache.
constexpr Index chunk_floats = 4096;

/// A taller product is cut into bands of a multiple of this many rows, which suits every register tile.
constexpr Index band_unit = 24;
constexpr Index tallest_whole = 64;

/// Moves `rows` of evenly spaced matrices to or from a dense buffer, in one call where they follow each other.
template <class Copy>
void for_each_stretch(const Matrices& layout, const Run& matrices, Index rows, const Copy& copy) {
  const Index row = rows > 1 ? layout.rows.inner().stride : matrices.stride;
  if (matrices.stride == rows * row && layout.columns.inner().stride == 1)
    return copy(matrices.offset, row, 0, matrices.length * rows);
  for (Index at = 0; at < matrices.length; ++at) copy(matrices.offset + at * matrices.stride, row, at * rows, rows);
}

bool is_row_major_float(const Matrices& layout) {
  return layout.dtype == DType::f32 && layout.columns.inner().stride == 1;
}

/// Whole vectors are faster to load and store, and dense rows are faster to convert.
Index pitch_for(Index columns, Index lanes) {
  const Index pitch = columns > lanes ? round_up(columns, lanes) : columns;
  return rows_collide(pitch * word_size) ? pitch + cache_line / word_size : pitch;
}

Index band_for(const MatmulProblem& problem, Index pitch, Index lanes) {
  const Index rows = problem.a.rows.extent();
  const Index depth = problem.a.columns.extent();
  if (rows > 2 * tallest_whole || (rows > tallest_whole && problem.a.batch.extent() > 1))
    return std::min(rows, even_piece(rows, std::max(band_unit, chunk_floats / (depth + pitch)), band_unit));
  // Threads share a lone product by its rows, if it is worth that.
  constexpr Index lowest = 5;
  const bool is_shared = problem.a.batch.extent() == 1 && rows >= 2 * lowest &&
                         static_cast<double>(rows * depth * ceil_div(pitch, lanes)) >= 2 * least_work_per_thread;
  return is_shared ? ceil_div(rows, rows >= 8 * lowest ? 4 : 2) : rows;
}

class SmallMatmul final : public Routine {
 public:
  SmallMatmul(const MatmulProblem& problem, const Kernels& kernels)
      : problem_(problem),
        weight_(problem_.b, kernels, false),
        output_(problem_, kernels),
        left_(kernels, problem.a.dtype, DType::f32),
        right_(kernels, problem.b.dtype, DType::f32),
        narrow_(kernels, DType::f32, problem.output.dtype),
        kernel_(kernels.small),
        reads_columns_(reads_left_by_columns(problem, kernels)),
        rows_(problem.a.rows.extent()),
        depth_(problem.a.columns.extent()),
        columns_(problem.b.columns.extent()),
        pitch_(pitch_for(columns_, kernels.lanes)),
        band_(band_for(problem, pitch_, kernels.lanes)),
        bands_(ceil_div(rows_, band_)),
        chunk_(bands_ > 1 ? 1 : std::max<Index>(1, chunk_floats / (rows_ * depth_ + (depth_ + rows_) * pitch_))),
        // A tile of one vector takes a load for each multiply.
        work_(static_cast<double>((band_ + 1) * (depth_ + 2)) *
              std::max(1.5, static_cast<double>(ceil_div(columns_, kernels.lanes)))),
        per_task_(round_up(1 + static_cast<Index>(least_work_per_thread / work_), chunk_)) {
    ScratchMap map;
    left_at_ = map.add(chunk_ * band_ * depth_ * word_size);
    right_at_ = map.add(chunk_ * depth_ * pitch_ * word_size);
    sums_at_ = map.add(chunk_ * band_ * pitch_ * word_size);
    vectors_at_ = map.add(2 * columns_ * word_size);
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "small"; }
  [[nodiscard]] std::string tiles() const override {
    return join(band_, " rows x ", columns_, " columns, ", std::min(per_task_, problem_.a.batch.extent() * bands_),
                " at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &weight_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index bands = problem_.a.batch.extent() * bands_;
    const Scratch scratch(workspace, needs_, workers_for(work_ * static_cast<double>(bands), threads), false);
    // Where a right side must be converted, a task's bands share that.
    const Index sharing = even_piece(bands_, ceil_div(bands, 8 * scratch.workers));
    const Index each = bands_ > 1 && sharing > per_task_ ? sharing : even_piece(bands, per_task_);
    for_each_task(threads, scratch.workers, bands <= each ? 1 : ceil_div(bands, each), [&](Index task, int worker) {
      const Range own = piece_of({0, bands}, each, task);
      for (Index band = own.begin; band < own.end;) {
        const Quotient at = bands_ > 1 ? divide(band, bands_) : Quotient{band, 0};
        band += compute_some(operands, {at.whole, at.whole + own.end - band}, piece_of({0, rows_}, band_, at.rest),
                             band > own.begin && at.rest > 0, scratch.of(worker));
      }
    });
  }

 private:
  static SmallArgs::Matrices<const float> as_floats(const Converter& widen, const std::byte* data,
                                                    const Matrices& layout, Run matrices, Index rows, Index pitch,
                                                    std::byte* buffer, bool held, bool is_reread) {
    const bool collides = is_reread && rows > 8 && rows_collide(layout.rows.inner().stride * word_size);
    if (is_row_major_float(layout) && !collides) {
      return {reinterpret_cast<const float*>(data) + matrices.offset, matrices.stride, layout.rows.inner().stride};
    }
    if (matrices.stride == 0) matrices.length = 1;
    auto* to = reinterpret_cast<float*>(buffer);
    if (held) return {to, 0, pitch};
    for_each_stretch(layout, matrices, rows, [&](Index offset, Index row, Index first, Index count) {
      widen.kernel({data + offset * widen.from_size, row, layout.columns.inner().stride, to + first * pitch, pitch, 1,
                    count, layout.columns.extent()});
    });
    return {to, matrices.stride == 0 ? 0 : rows * pitch, pitch};
  }

  /// Computes `rows` of the first of `products`, as many as are evenly spaced and fit in a chunk. Returns their number.
  /// With `same_right`, the last call on this scratch had the same right side.
  Index compute_some(const Operands& operands, Range products, Range rows, bool same_right, std::byte* scratch) const {
    const Matrices& b = weight_.layout(operands);
    const Matrices& y = problem_.output;
    const Run matrix = problem_.b_matrix.run_at(products.begin);
    Run left = problem_.a.batch.run_at(products.begin);
    Run right = b.batch.run_at(matrix.offset);
    Run to = y.batch.run_at(products.begin);
    right = matrix.stride == 0 ? Run{right.offset, matrix.length, 0}
                               : Run{right.offset, matrix.stride == 1 ? right.length : 1, right.stride};
    const Index count = std::min({products.size(), chunk_, matrix.length, left.length, right.length, to.length});
    left.length = right.length = to.length = count;
    left.offset += rows.begin * problem_.a.rows.inner().stride;
    to.offset += rows.begin * y.rows.inner().stride;

    const bool plain = !problem_.bias && !problem_.scale;
    const bool in_output = is_row_major_float(y);
    const SmallArgs::Matrices<float> sums =
        in_output
            ? SmallArgs::Matrices<float>{reinterpret_cast<float*>(operands.data[output_operand]) + to.offset, to.stride,
                                         y.rows.inner().stride}
            : SmallArgs::Matrices<float>{reinterpret_cast<float*>(scratch + sums_at_), rows.size() * pitch_, pitch_};
    const std::byte* a = operands.data[a_operand];
    kernel_({reads_columns_
                 ? SmallArgs::Matrices<const float>{reinterpret_cast<const float*>(a) + left.offset, left.stride,
                                                    problem_.a.columns.inner().stride}
                 : as_floats(left_, a, problem_.a, left, rows.size(), depth_, scratch + left_at_, false, false),
             as_floats(right_, DenseWeight::data(operands), b, right, depth_, pitch_, scratch + right_at_, same_right,
                       rows_ >= band_unit),
             sums, count, rows.size(), depth_, columns_, reads_columns_});
    if (plain && !in_output) {
      for_each_stretch(y, to, rows.size(), [&](Index offset, Index row, Index first, Index some) {
        narrow_.kernel({sums.data + first * pitch_, pitch_, 1, operands.data[output_operand] + offset * narrow_.to_size,
                        row, y.columns.inner().stride, some, columns_});
      });
    }
    for (Index at = 0; !plain && at < count; ++at) {
      output_.scatter()({reinterpret_cast<std::byte*>(sums.data + at * sums.matrix), sums.row},
                        output_.epilogue(operands, products.begin + at, {0, columns_}, scratch + vectors_at_),
                        output_.block(operands, products.begin + at, rows, {0, columns_}));
    }
    return count;
  }

  MatmulProblem problem_;
  DenseWeight weight_;
  MatmulOutput output_;
  Converter left_;
  Converter right_;
  Converter narrow_;
  SmallKernel kernel_;
  bool reads_columns_;  // of the left side, where they lie
  Index rows_, depth_, columns_;
  Index pitch_;  // of the right side and the sums in their buffers
  Index band_;   // rows
  Index bands_;  // in one product
  Index chunk_;
  double work_;  // vector operations in one band
  Index per_task_;
  Index left_at_, right_at_, sums_at_, vectors_at_;
  ScratchNeeds needs_;
};

}  // namespace

bool reads_left_by_columns(const MatmulProblem& problem, const Kernels& kernels) {
  const Matrices& a = problem.a;
  // Narrow tiles read each line often, which is slow if many lines fall in one set of the cache.
  constexpr Index narrow_tile = 32;
  constexpr Index few_lines = 8;
  const bool thrashes = kernels.f32.max_columns <= narrow_tile && a.columns.extent() > few_lines &&
                        a.columns.inner().stride * word_size % 4096 == 0;
  return a.dtype == DType::f32 && is_plain(a) && is_column_major(a) && !thrashes;
}

std::unique_ptr<Routine> plan_small_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  return std::make_unique<SmallMatmul>(problem, kernels);
}

}  // namespace tilewright::detail
