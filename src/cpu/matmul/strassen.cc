// Strassen's method: seven products of half the size in place of eight, once or twice over. The sums of the operands'
// parts are made as they are gathered, and each product is added to its parts of the output as it is scattered, so no
// part is ever stored (Huang, Smith, Henry and van de Geijn, 2016).
#include <vector>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/engine.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;
using Matrices = MatmulProblem::Matrices;

constexpr Index strip = 48;
constexpr Index band = 16;  // of lines that are summed before they are transposed or cut into panels
constexpr Index most_depth = 1024;
constexpr Index most_columns = 1024;
constexpr Index scattered_columns = 256;
constexpr Index line_pitch = spread_pitch(std::max(most_depth, most_columns));
constexpr Index sums_pitch = spread_pitch(scattered_columns);

/// With shorter sides than these, a level's sums cost more than it saves.
constexpr std::array<Index, 2> usual_least_sides{2048, 3072};
std::array<Index, 2> least_sides = usual_least_sides;
/// An output takes an addition for each most_depth of each product, and so must not take many.
constexpr Index deepest = 16 * most_depth;

/// One of the equal parts of a matrix. Those at the end are padded with zeros.
struct Part {
  Index row;
  Index column;
  float sign;
  bool is_first = false;  // of the products that go to this part of the output
};

struct Product {
  std::vector<Part> a, b, output;
};

std::vector<Product> products_for(int levels) {
  const std::vector<Product> seven{
      {{{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}},
      {{{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}, {{1, 0, 1}, {1, 1, -1}}},
      {{{0, 0, 1}}, {{0, 1, 1}, {1, 1, -1}}, {{0, 1, 1}, {1, 1, 1}}},
      {{{1, 1, 1}}, {{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {1, 0, 1}}},
      {{{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}, {{0, 0, -1}, {0, 1, 1}}},
      {{{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}},
      {{{0, 1, 1}, {1, 1, -1}}, {{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}},
  };
  const auto nested = [](const std::vector<Part>& outer, const std::vector<Part>& inner) {
    std::vector<Part> parts;
    for (const Part& large : outer) {
      for (const Part& small : inner)
        parts.push_back({2 * large.row + small.row, 2 * large.column + small.column, large.sign * small.sign});
    }
    return parts;
  };
  std::vector<Product> products = seven;
  for (int level = 1; level < levels; ++level) {
    for (const Product& outer : std::exchange(products, {})) {
      for (const Product& inner : seven)
        products.push_back({nested(outer.a, inner.a), nested(outer.b, inner.b), nested(outer.output, inner.output)});
    }
  }
  std::vector<bool> written(std::size_t{1} << 2 * levels);
  for (Product& product : products) {
    for (Part& part : product.output) {
      const auto index = static_cast<std::size_t>((part.row << levels) + part.column);
      part.is_first = !written[index];
      written[index] = true;
    }
  }
  return products;
}

bool has_dense_lines(const Matrices& matrices) {
  return matrices.dtype == DType::f32 && is_plain(matrices) &&
         (matrices.rows.inner().stride == 1 || matrices.columns.inner().stride == 1);
}

/// One matrix in parts, as dense *lines*: its rows, or else its columns.
class Parted {
 public:
  Parted(const Matrices& layout, std::byte* data, Index offset, int levels)
      : data_(reinterpret_cast<float*>(data) + offset), by_rows_(layout.columns.inner().stride == 1) {
    const Axis& lines = by_rows_ ? layout.rows : layout.columns;
    pitch_ = lines.inner().stride;
    whole_ = {lines.extent(), (by_rows_ ? layout.columns : layout.rows).extent()};
    part_ = {ceil_div(whole_.rows, Index{1} << levels), ceil_div(whole_.columns, Index{1} << levels)};
  }

  [[nodiscard]] bool by_rows() const { return by_rows_; }

  /// What lies within the matrix.
  struct Piece {
    FloatRows first;
    Index lines;
    Index length;
  };
  [[nodiscard]] Piece piece(const Part& part, Range rows, Range columns) const {
    const Range lines =
        overlap(shifted(by_rows_ ? rows : columns, (by_rows_ ? part.row : part.column) * part_.rows), {0, whole_.rows});
    const Range along = overlap(shifted(by_rows_ ? columns : rows, (by_rows_ ? part.column : part.row) * part_.columns),
                                {0, whole_.columns});
    if (lines.size() == 0 || along.size() == 0) return {{data_, pitch_}, 0, 0};
    return {FloatRows{data_, pitch_}.at(lines.begin, along.begin), lines.size(), along.size()};
  }

  void prefetch(const std::vector<Part>& parts, Range rows, Range columns, PrefetchList& list) const {
    for (const Part& part : parts) {
      const Piece some = piece(part, rows, columns);
      for (Index line = 0; line < some.lines; ++line)
        list.add(reinterpret_cast<const std::byte*>(some.first.at(line).data), some.length * word_size);
    }
  }

  /// Writes a block of the sum of some parts, line by line.
  void sum(SignedSumKernel kernel, const std::vector<Part>& parts, Range rows, Range columns, FloatRows to) const {
    const TaskShape all = by_rows_ ? TaskShape{rows.size(), columns.size()} : TaskShape{columns.size(), rows.size()};
    // Parts end at different places, so the block is cut wherever one does.
    for (Index line = 0, last_line = 0; line < all.rows; line = last_line) {
      last_line = all.rows;
      for (Index at = 0, end = 0; at < all.columns; at = end) {
        end = all.columns;
        SignedSumArgs args{.to = to.at(line, at).data, .to_pitch = to.pitch};
        for (const Part& part : parts) {
          const Piece some = piece(part, rows, columns);
          if (line >= some.lines || at >= some.length) continue;
          args.terms[args.count++] = {some.first.at(line, at).data, pitch_, part.sign};
          last_line = std::min(last_line, some.lines);
          end = std::min(end, some.length);
        }
        args.rows = last_line - line;
        args.columns = end - at;
        kernel(args);
      }
    }
  }

 private:
  float* data_;
  bool by_rows_;
  Index pitch_;
  TaskShape whole_;  // lines and their length
  TaskShape part_;
};

class StrassenMatmul final : public Routine {
 public:
  StrassenMatmul(const MatmulProblem& problem, const Kernels& kernels, int levels)
      : problem_(problem),
        kernels_(kernels),
        levels_(levels),
        products_(products_for(levels)),
        weight_(problem_.b, kernels, false),
        output_(problem_, kernels),
        copy_(kernels.copy(DType::f32, DType::f32)),
        width_(kernels.f32.max_columns),
        rows_(ceil_div(problem.a.rows.extent(), Index{1} << levels)),
        depth_(ceil_div(problem.a.columns.extent(), Index{1} << levels)),
        columns_(ceil_div(problem.b.columns.extent(), Index{1} << levels)),
        block_depth_(even_piece(depth_, most_depth, band)) {
    ScratchMap map;
    left_at_ = map.add(strip * line_pitch * word_size);
    lines_at_ = map.add(band * line_pitch * word_size);
    sums_at_ = map.add(strip * sums_pitch * word_size);
    needs_ = {map.size(), map.size(), block_depth_ * most_columns * word_size, block_depth_ * width_ * word_size};
  }

  [[nodiscard]] std::string_view name() const override { return "strassen"; }
  [[nodiscard]] std::string tiles() const override {
    return join(products_.size(), " products of ", rows_, " rows x ", columns_, " columns, summed ", block_depth_,
                " deep at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &weight_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const double work = static_cast<double>(rows_) * static_cast<double>(block_depth_ * most_columns) / kernels_.lanes;
    const Scratch scratch(workspace, needs_, workers_for(work, threads), true);
    const Index across = scratch.shared != nullptr ? even_piece(columns_, most_columns, width_) : width_;
    const Matrices& b = weight_.layout(operands);
    for (Index item = 0; item < problem_.a.batch.extent(); ++item) {
      const Run run{{problem_.a, operands.data[a_operand], problem_.a.batch.offset(item), levels_},
                    {b, DenseWeight::data(operands), b.batch.offset(problem_.b_matrix.offset(item)), levels_},
                    {problem_.output, operands.data[output_operand], problem_.output.batch.offset(item), levels_},
                    reinterpret_cast<float*>(scratch.shared != nullptr ? scratch.shared : scratch.common),
                    scratch,
                    threads};
      for (const Product& product : products_) {
        for (Index column = 0; column < ceil_div(columns_, across); ++column) {
          for (Index block = 0; block < ceil_div(depth_, block_depth_); ++block) {
            const Round round{product, piece_of({0, depth_}, block_depth_, block),
                              piece_of({0, columns_}, across, column)};
            pack(run, round);
            multiply(run, round);
          }
        }
      }
      if (problem_.bias || problem_.scale) finish(operands, item, run);
    }
  }

 private:
  struct Run {
    Parted a, b, output;
    float* panels;
    const Scratch& scratch;
    const Threads& threads;
  };

  /// All workers share the panels of one block of a product's right side.
  struct Round {
    const Product& product;
    Range depth;
    Range columns;
  };

  static FloatRows buffer(std::byte* scratch, Index offset, Index pitch) {
    return {reinterpret_cast<float*>(scratch + offset), pitch};
  }

  /// Where a column of the round's, counted from its first, lies among the panels.
  [[nodiscard]] FloatRows panel_at(const Run& run, const Round& round, Index column) const {
    const Quotient panel = divide(column, width_);
    return {run.panels + panel.whole * width_ * round.depth.size() + panel.rest, width_};
  }

  void pack(const Run& run, const Round& round) const {
    const Index spare = round_up(round.columns.size(), kernels_.lanes) - round.columns.size();
    const float zero = 0;
    if (spare > 0)
      copy_({&zero, 0, 0, panel_at(run, round, round.columns.size()).data, width_, 1, round.depth.size(), spare});
    const bool by_rows = run.b.by_rows();
    const Index bands = ceil_div((by_rows ? round.depth : round.columns).size(), band);
    for_each_task(run.threads, run.scratch.workers, bands, [&](Index task, int worker) {
      const Range depth = by_rows ? piece_of(round.depth, band, task) : round.depth;
      const Range columns = by_rows ? round.columns : piece_of(round.columns, band, task);
      const FloatRows lines = buffer(run.scratch.of(worker), lines_at_, line_pitch);
      run.b.sum(kernels_.signed_sum, round.product.b, depth, columns, lines);
      const Index down = by_rows ? line_pitch : 1;
      const Index across = by_rows ? 1 : line_pitch;
      for (Index at = 0, count = 0; at < columns.size(); at += count) {
        const Index column = columns.begin - round.columns.begin + at;
        count = std::min(width_ - column % width_, columns.size() - at);
        copy_({lines.data + at * across, down, across,
               panel_at(run, round, column).at(depth.begin - round.depth.begin).data, width_, 1, depth.size(), count});
      }
    });
  }

  FloatRows gather(const Run& run, const Round& round, Range rows, std::byte* scratch) const {
    const FloatRows left = buffer(scratch, left_at_, line_pitch);
    if (run.a.by_rows()) {
      run.a.sum(kernels_.signed_sum, round.product.a, rows, round.depth, left);
      return left;
    }
    const FloatRows lines = buffer(scratch, lines_at_, strip);
    for (Index block = 0; block < ceil_div(round.depth.size(), 4 * band); ++block) {
      const Range depth = piece_of(round.depth, 4 * band, block);
      run.a.sum(kernels_.signed_sum, round.product.a, rows, depth, lines);
      copy_({lines.data, 1, lines.pitch, left.at(0, block * 4 * band).data, left.pitch, 1, rows.size(), depth.size()});
    }
    return left;
  }

  void scatter(const Run& run, const Round& round, Range rows, Range columns, FloatRows sums) const {
    for (const Part& part : round.product.output) {
      const Parted::Piece to = run.output.piece(part, rows, columns);
      kernels_.signed_sum({.terms = {{sums.data, sums.pitch, part.sign}, {to.first.data, to.first.pitch, 1}},
                           .count = part.is_first && round.depth.begin == 0 ? 1 : 2,
                           .to = to.first.data,
                           .to_pitch = to.first.pitch,
                           .rows = to.lines,
                           .columns = to.length});
    }
  }

  void multiply(const Run& run, const Round& round) const {
    const TaskShape whole{rows_, round.columns.size()};
    const TaskShape shape =
        share_out({strip, whole.columns}, whole, {strip, scattered_columns}, 1, run.scratch.workers);
    const Index down = ceil_div(rows_, shape.rows);
    const Index tasks = down * ceil_div(whole.columns, shape.columns);
    for_each_task(run.threads, run.scratch.workers, tasks, [&](Index task, int worker) {
      const Quotient at = divide(task, down);
      const Range rows = piece_of({0, rows_}, shape.rows, at.rest);
      const Range own = piece_of(round.columns, shape.columns, at.whole);
      const FloatRows left = gather(run, round, rows, run.scratch.of(worker));
      const FloatRows sums = buffer(run.scratch.of(worker), sums_at_, sums_pitch);
      const Index pieces = ceil_div(own.size(), scattered_columns);
      PrefetchList coming;
      for (Index piece = 0; piece < pieces; ++piece) {
        const Range columns = piece_of(own, scattered_columns, piece);
        const Range next = overlap(shifted(rows, rows.size()), {0, rows_});
        coming.clear();
        run.a.prefetch(round.product.a, next, piece_of(round.depth, ceil_div(round.depth.size(), pieces), piece),
                       coming);
        run.output.prefetch(round.product.output, rows, columns, coming);
        Lookahead* lookahead =
            coming.spread_over(ceil_div(rows.size(), 6) * ceil_div(columns.size(), width_) * round.depth.size());
        for (Index column = 0; column < columns.size(); column += width_) {
          kernels_.f32.multiply({.left = {.data = left.data, .pitch = left.pitch, .steps = round.depth.size()},
                                 .panel = panel_at(run, round, columns.begin - round.columns.begin + column).data,
                                 .panel_pitch = width_,
                                 .sums = sums.at(0, column).data,
                                 .sums_pitch = sums.pitch,
                                 .rows = rows.size(),
                                 .columns = std::min(width_, columns.size() - column),
                                 .accumulate = false,
                                 .distant_sums = false,
                                 .lookahead = lookahead});
        }
        scatter(run, round, rows, columns, sums);
      }
    });
  }

  /// The bias and the scale, once all products are in the output.
  void finish(const Operands& operands, Index item, const Run& run) const {
    const Range all_rows{0, problem_.output.rows.extent()};
    const Range all_columns{0, problem_.output.columns.extent()};
    for_each_task(run.threads, run.scratch.workers, ceil_div(all_rows.size(), strip), [&](Index task, int worker) {
      for (Index piece = 0; piece < ceil_div(all_columns.size(), most_columns); ++piece) {
        const Range columns = piece_of(all_columns, most_columns, piece);
        const Block block = output_.block(operands, item, piece_of(all_rows, strip, task), columns);
        const Sums sums = Sums{block.data, block.row_axis.inner().stride}.at(block.rows.begin, columns.begin);
        output_.scatter()(sums, output_.epilogue(operands, item, columns, run.scratch.of(worker)), block);
      }
    });
  }

  MatmulProblem problem_;
  const Kernels& kernels_;
  int levels_;
  std::vector<Product> products_;
  DenseWeight weight_;
  MatmulOutput output_;
  CopyKernel copy_;
  Index width_;
  Index rows_, depth_, columns_;  // of one product
  Index block_depth_;
  Index left_at_, lines_at_, sums_at_;
  ScratchNeeds needs_;
};

}  // namespace

void split_small_products(bool on) { least_sides = on ? std::array<Index, 2>{1, 9} : usual_least_sides; }

std::unique_ptr<Routine> plan_strassen_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  const Index depth = problem.a.columns.extent();
  const Index side = std::min({problem.a.rows.extent(), depth, problem.b.columns.extent()});
  const auto levels = static_cast<int>(std::ranges::count_if(least_sides, [&](Index least) { return side >= least; }));
  const bool suits = levels > 0 && depth <= deepest && has_dense_lines(problem.a) && has_dense_lines(problem.b) &&
                     has_dense_lines(problem.output) && problem.output.columns.inner().stride == 1 &&
                     problem.output.columns.extent() == problem.b.columns.extent();
  return suits ? std::make_unique<StrassenMatmul>(problem, kernels, levels) : nullptr;
}

}  // namespace tilewright::detail
