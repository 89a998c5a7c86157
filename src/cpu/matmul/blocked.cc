#include <cstring>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;

constexpr Index strip = 48;  // a multiple of most register tiles' heights, and of the transposes'
constexpr Index most_rows = 22 * strip;
constexpr Index most_shared_bytes = 4 << 20;

/// Beyond these, a panel that is read in place is read too often, or falls in too few cache sets, to beat packing it.
constexpr Index most_rows_in_place = 2 * strip;
constexpr Index widest_in_place = 512;

/// A few rows more than a strip are not worth a second one.
constexpr Index tallest_strip = strip + strip / 4;
Index strip_for(Index rows) { return rows <= tallest_strip ? tallest_strip : strip; }

/// Each block of columns reads the left side again. For many rows, that costs more than taking each panel from the
/// level 3 cache once a strip, unless panels are so wide that the first tile would have to wait for them.
Index columns_for(TaskShape whole, const Panels& panels) {
  constexpr Index widest_block = 1024;
  constexpr Index widest_distant_panel = 16;
  if (whole.rows < 4 * strip || panels.multiplier().max_columns > widest_distant_panel) return panels.cached_columns();
  return even_piece(whole.columns, widest_block, panels.width());
}

class BlockedMatmul final : public Routine {
 public:
  BlockedMatmul(const MatmulProblem& problem, const Kernels& kernels)
      : problem_(problem),
        panels_(kernels, multiplier_for(kernels, problem.a.dtype, problem.b.dtype),
                {problem.b.dtype, problem.b.batch, problem.b.rows, problem.b.columns}),
        left_(kernels, problem.a.dtype, panels_.multiplier().left_type),
        output_(problem_, kernels),
        whole_{problem.a.rows.extent(), problem.b.columns.extent()},
        most_{most_rows, columns_for(whole_, panels_)},
        left_pitch_(spread_pitch(panels_.block_steps())),
        left_in_place_(can_read_left_in_place()),
        sums_in_output_(problem.output.dtype == problem.sums_type() && is_row_major(problem.output)),
        rounds_in_kernel_(problem.output.dtype == panels_.multiplier().rounded_type && !sums_in_output_ &&
                          is_row_major(problem.output) && !problem.bias && !problem.scale &&
                          !panels_.long_sum().has_laps()),
        dequantizes_(problem.a.dtype == DType::i8 && problem.scale && is_row_major(problem.output) &&
                     (problem.output.dtype == DType::f32 || problem.output.dtype == DType::f16) &&
                     whole_.columns % kernels.lanes == 0),
        work_(static_cast<double>(whole_.rows + 4) * static_cast<double>(panels_.blocks() * panels_.block_steps() + 4) *
              static_cast<double>(ceil_div(whole_.columns, kernels.lanes))) {
    const Index pitch = panels_.pitch_in_place();
    if (whole_.rows <= most_rows_in_place && std::abs(pitch) <= widest_in_place) weight_pitch_ = pitch;
    const Index strip_steps = std::min(strip, whole_.rows) * panels_.block_steps();
    // Listing what comes next takes a few hundred cycles.
    if (strip_steps * most_.columns / kernels.lanes > 4096) {
      caches_filled_ =
          static_cast<double>(problem.a.batch.extent()) * static_cast<double>(whole_.rows + whole_.columns) *
          static_cast<double>(problem.a.columns.extent() * left_.from_size) / static_cast<double>(level2_cache_size());
    }
    tile_lanes_ = kernels.lanes * kernels.lanes * 3 / 2;
    const bool shares = problem.b.batch.extent() == 1 && panels_.size() <= most_shared_bytes;
    needs_ = {buffers({strip, panels_.width()}).size, buffers(most_).size,
              shares ? round_up(panels_.size(), cache_line) : 0};
  }

  [[nodiscard]] std::string_view name() const override { return "blocked"; }
  [[nodiscard]] std::string tiles() const override {
    return join(
        std::min(most_.rows, whole_.rows), " rows x ", std::min(most_.columns, whole_.columns), " columns, summed ",
        std::min(problem_.a.columns.extent(), panels_.block_steps() * panels_.multiplier().group), " deep at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index batch = problem_.a.batch.extent();
    const int wanted = workers_for(work_ * static_cast<double>(batch), threads);
    const bool repacks = operands.packed == nullptr && batch * whole_.rows > wanted * most_rows;
    const Scratch scratch(workspace, needs_, wanted, repacks);
    const std::byte* packed = packed_for_run(panels_, operands, operands.data[b_operand], scratch, threads);
    const TaskShape shape = shared_out(fitting(scratch.share), batch, scratch.workers);
    const Buffers map = buffers(shape);
    const Index down = ceil_div(whole_.rows, shape.rows);
    const Index across = ceil_div(whole_.columns, shape.columns);
    // Small products go several to a task.
    const Index together =
        down * across == 1 ? 1 + static_cast<Index>(least_work_per_thread / 2 / (work_ + 100)) : Index{1};
    const bool prefetches = caches_filled_ > scratch.workers;
    const Index parts = batch * down * across;
    const auto part_of = [&](Index index) {
      const Quotient column = divide(index, across);
      const Quotient row = divide(column.whole, down);
      return Part{row.whole, piece_of({0, whole_.rows}, shape.rows, row.rest),
                  piece_of({0, whole_.columns}, shape.columns, column.rest)};
    };
    for_each_task(threads, scratch.workers, ceil_div(parts, together), [&](Index task, int worker) {
      const PanelSource source{packed, operands.data[b_operand], scratch.of(worker) + map.panels, weight_pitch_};
      const Range some = piece_of({0, parts}, together, task);
      for (Index index = some.begin; index < some.end; ++index) {
        compute(operands, source, part_of(index),
                prefetches ? std::optional(part_of(std::min(index + 1, parts - 1))) : std::nullopt, scratch.of(worker),
                map);
      }
    });
  }

 private:
  struct Buffers {
    Index left, panels, sums, sums_pitch, totals, vectors, places, size;
  };

  struct Part {
    Index product;
    Range rows;
    Range columns;
  };

  [[nodiscard]] bool can_read_left_in_place() const {
    const MatmulProblem::Matrices& a = problem_.a;
    const Index group = panels_.multiplier().group;
    const Index pitch = a.rows.inner().stride;
    // Rows that fall in one cache set are worth copying if narrow panels read them again and again.
    constexpr Index narrow_panel = 32;
    const bool collides =
        rows_collide(pitch * left_.from_size) && whole_.columns > panels_.width() && panels_.width() <= narrow_panel;
    return a.dtype == panels_.multiplier().left_type && a.rows.is_plain() && a.columns.inner().stride == 1 &&
           a.columns.extent() > 0 && a.columns.extent() % group == 0 && (whole_.rows == 1 || pitch % group == 0) &&
           !collides;
  }

  [[nodiscard]] Buffers buffers(TaskShape shape) const {
    ScratchMap map;
    const Index pitch = spread_pitch(shape.columns);
    const Index sums_rows =
        sums_in_output_ ? 0 : (panels_.blocks() > 1 ? std::max(shape.rows, tallest_strip) : tallest_strip);
    return {.left = map.add(tallest_strip * left_pitch_ * word_size),
            .panels = map.add(panels_.block_size(shape.columns)),
            .sums = map.add(sums_rows * pitch * word_size),
            .sums_pitch = pitch,
            .totals = map.add(panels_.long_sum().totals_size(shape.rows * shape.columns)),
            .vectors = map.add(2 * shape.columns * word_size),
            .places = map.add(dequantizes_ ? shape.columns / panels_.lanes() * Index{sizeof(std::byte*)} : 0),
            .size = map.size()};
  }

  [[nodiscard]] TaskShape fitting(Index bytes) const {
    TaskShape shape = most_;
    while (bytes < needs_.most_per_worker && buffers(shape).size > bytes) {
      if (shape.columns > panels_.width()) {
        shape.columns -= panels_.width();
      } else {
        shape.rows -= strip;
      }
    }
    return shape;
  }

  [[nodiscard]] TaskShape shared_out(TaskShape most, Index batch, int workers) const {
    const Index row_unit = whole_.rows > 2 * strip ? strip / 2 : strip / 6;
    TaskShape shape = share_out(most, whole_, {row_unit, panels_.width()}, batch, workers);
    // A narrow last block of columns would leave its worker idle. Then each worker takes rows of every block instead,
    // or single panels if the rows are few.
    const bool is_uneven = 8 * round_up(whole_.columns, shape.columns) > 9 * panels_.padded(whole_.columns);
    if (whole_.columns > shape.columns && is_uneven) {
      if (whole_.rows >= workers * strip) {
        shape.rows = share_out({shape.rows, 1}, {whole_.rows, 1}, {row_unit, 1}, batch, workers).rows;
      } else if (workers > 1 && batch == 1 && left_in_place_) {
        shape.columns = panels_.width();
      }
    }
    constexpr Index tile_rows = 6;
    shape.rows = std::min(shape.rows, round_up(even_piece(whole_.rows, shape.rows), tile_rows));
    return shape;
  }

  LeftRows gather(const Block& rows, Index steps, std::byte* buffer) const {
    const Index group = panels_.multiplier().group;
    if (left_in_place_) {
      const Run down = rows.row_axis.run_at(rows.rows.begin);
      return {.data = rows.data + (down.offset + rows.columns.begin) * left_.from_size,
              .pitch = down.stride * left_.from_size / word_size,
              .steps = steps};
    }
    if (steps * group != rows.columns.size()) {
      for (Index row = 0; row < rows.rows.size(); ++row) {
        std::memset(buffer + (row * left_pitch_ + steps - 1) * word_size, 0, word_size);
      }
    }
    left_.gather(rows, buffer, left_pitch_ * group);
    return {.data = buffer, .pitch = left_pitch_, .steps = steps};
  }

  /// While one strip is multiplied: the next strip, and a share of the next block's right side.
  void list_coming(const Operands& operands, const PanelSource& source, const Part& part, const Part& next_part,
                   Range rows, Index block, PrefetchList& coming) const {
    const bool last_block = block + 1 == panels_.blocks();
    const Part& then = last_block ? next_part : part;
    const Index then_block = last_block ? 0 : block + 1;
    const auto add_strip = [&](const Part& of, Index first, Index which) {
      const Range some = piece_of({of.rows.begin + first, of.rows.end}, strip_for(of.rows.size()), 0);
      coming.add(block_of(problem_.a, operands.data[a_operand], of.product, some, panels_.depth_of(which)),
                 left_.from_size);
    };
    coming.clear();
    if (last_block && !sums_in_output_ && !rounds_in_kernel_) {
      coming.add(output_.block(operands, part.product, shifted(rows, part.rows.begin), part.columns),
                 size_of(problem_.output.dtype));
    }
    rows.end < part.rows.size() ? add_strip(part, rows.end, block) : add_strip(then, 0, then_block);
    // Fetched much sooner, it would push the present block out of the cache.
    constexpr Index sharers = 2;
    const Index strips = ceil_div(part.rows.size(), strip_for(part.rows.size()));
    const Index shares = std::min(strips, sharers);
    if (const Index share = rows.begin / strip - (strips - shares); share >= 0) {
      panels_.prefetch(source, problem_.b_matrix.offset(then.product), then_block, then.columns, share, shares, coming);
    }
    coming.spread_over(rows.size() * panels_.steps(block) * part.columns.size() / tile_lanes_);
  }

  /// Without `next_part`, nothing is prefetched.
  void compute(const Operands& operands, const PanelSource& source, const Part& part,
               const std::optional<Part>& next_part, std::byte* scratch, const Buffers& map) const {
    const Block left =
        block_of(problem_.a, operands.data[a_operand], part.product, part.rows, {0, problem_.a.columns.extent()});
    const Block output = output_.block(operands, part.product, part.rows, part.columns);
    const Epilogue epilogue = output_.epilogue(operands, part.product, part.columns, scratch + map.vectors);
    const Index pitch = output.row_axis.inner().stride;
    const Sums sums = sums_in_output_ ? Sums{output.data, pitch}.at(part.rows.begin, output.columns.begin)
                                      : Sums{scratch + map.sums, map.sums_pitch};
    Dequantizing direct{};
    if (dequantizes_) {
      const Index size = size_of(problem_.output.dtype);
      direct = dequantizing_rows(
          epilogue, problem_.output.dtype, output.data + (part.rows.begin * pitch + output.columns.begin) * size, pitch,
          part.columns.size(), panels_.lanes(), reinterpret_cast<std::byte**>(scratch + map.places));
    }
    PrefetchList coming;
    run_product(
        {.panels = panels_,
         .source = source,
         .matrix = problem_.b_matrix.offset(part.product),
         .columns = part.columns,
         .rows = part.rows.size(),
         .strip = strip_for(part.rows.size()),
         .sums = sums,
         .sums_hold_all_rows = sums_in_output_ || panels_.blocks() > 1,
         .totals = scratch + map.totals,
         .lookahead = next_part ? coming.spread_over(0) : nullptr,
         .rounded = rounds_in_kernel_
                        ? reinterpret_cast<std::uint16_t*>(output.data) + part.rows.begin * pitch + output.columns.begin
                        : nullptr,
         .rounded_pitch = pitch,
         .dequantizing = dequantizes_ ? &direct : nullptr},
        [&](Range rows, Index block) {
          if (next_part) list_coming(operands, source, part, *next_part, rows, block, coming);
          return gather(left.part(rows, panels_.depth_of(block)), panels_.steps(block), scratch + map.left);
        },
        [&](Range rows, Sums done) {
          output_.scatter()(done, epilogue, output.part(rows, {0, part.columns.size()}));
        });
  }

  MatmulProblem problem_;
  MatrixPanels panels_;
  Converter left_;
  MatmulOutput output_;
  TaskShape whole_;
  TaskShape most_;
  Index left_pitch_;
  bool left_in_place_;
  bool sums_in_output_;
  bool rounds_in_kernel_;
  bool dequantizes_;  // in the kernel too
  double work_;       // vector operations in one product
  Index weight_pitch_ = 0;
  double caches_filled_ = 0;  // by the inputs, if prefetching them could pay
  Index tile_lanes_;          // multiplies in one step of a full register tile
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_blocked_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  return std::make_unique<BlockedMatmul>(problem, kernels);
}

}  // namespace tilewright::detail
