#include "cpu/linear/linear.h"

#include "cpu/linear/layer.h"

namespace tilewright::detail {
namespace {

enum Operand { x_operand, residual_operand, output_operand };

constexpr Index least_rows = 24;
constexpr Index most_rows = 216;

/// A tensor as a matrix of rows by channels.
struct RowMatrix {
  explicit RowMatrix(const TensorDesc& desc) : rows(rows_of(desc)), channels(axis_of(desc, desc.rank() - 1)) {}

  Axis rows;
  Axis channels;
};

class LinearRoutine final : public Routine {
 public:
  explicit LinearRoutine(const LinearProblem& problem)
      : problem_(problem),
        front_(problem.first ? *problem.first : *problem.last),
        last_(*problem.last),
        x_(problem.x),
        residual_(problem.residual.value_or(problem.output)),
        output_(problem.output),
        widen_(last_.kernels(), problem.x.dtype, DType::f32),
        widen_residual_(last_.kernels(), problem.residual.value_or(problem.output).dtype, DType::f32),
        narrow_(last_.kernels(), DType::f32, problem.output.dtype),
        pitch_(spread_pitch(front_.inputs())),
        writes_directly_(problem.output.dtype == DType::f32 && output_.rows.is_plain() &&
                         output_.channels.inner().stride == 1 && !problem.residual &&
                         (problem.first || problem.activation.kind == Activation::Kind::none)),
        needs_{buffers(least_rows).size, buffers(most_rows).size} {}

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index rows = x_.rows.extent();
    const double work = last_.work() + (problem_.first ? front_.work() : 0);
    // Few rows take as long as reading the weight does.
    const Scratch scratch(workspace, needs_, workers_for(work * static_cast<double>(rows + 4), threads), false);
    Index most = most_rows;
    while (buffers(most).size > scratch.share) most -= least_rows;
    const Buffers map = buffers(most);
    for_each_group(threads, scratch, rows, std::min(most, 2 * least_rows), most, false,
                   [&](const Crew& crew, Range group) { compute(operands, crew, group, map); });
  }

 private:
  struct Buffers {
    Index addend, x, left, finite, hidden, size;
  };

  [[nodiscard]] Buffers buffers(Index rows) const {
    ScratchMap map;
    map.add(std::max(front_.scratch_size(rows), last_.scratch_size(rows)));
    return {.addend = map.add(PackedLayer::sums_size(rows)),
            .x = map.add(rows * pitch_ * word_size),
            .left = map.add(rows * front_.pitch() * word_size),
            .finite = map.add(rows),
            .hidden = map.add(problem_.first ? rows * last_.pitch() * word_size : 0),
            .size = map.size()};
  }

  void compute(const Operands& operands, const Crew& crew, Range group, const Buffers& map) const {
    std::byte* shared = crew.scratch.of(crew.first);
    const Index rows = group.size();
    const FloatRows x{reinterpret_cast<float*>(shared + map.x), pitch_};
    const Block source{operands.data[x_operand], x_.rows, x_.channels, group, {0, front_.inputs()}};
    crew.each_stretch(rows, ceil_div(front_.inputs(), 4), [&](Range part) {
      widen_.gather(source.part(part, source.columns), x.at(part.begin).data, x.pitch);
    });
    LayerInput input =
        front_.prepare(crew, x, rows, {shared + map.left, 0, reinterpret_cast<bool*>(shared + map.finite)});
    if (problem_.first)
      input = front_.feed(crew, input, rows, problem_.activation, last_, shared + map.hidden, nullptr);

    if (writes_directly_) {
      const FloatRows to{reinterpret_cast<float*>(operands.data[output_operand]), output_.rows.inner().stride};
      return last_.multiply_into(crew, input, rows, {}, to.at(group.begin), false);
    }
    last_.multiply(crew, input, rows, {}, [&](const PackedLayer::Piece& piece) {
      const Range place = shifted(piece.rows, group.begin);
      FloatRows addend{nullptr, widest_panel};
      if (problem_.residual) {
        addend.data = reinterpret_cast<float*>(piece.own + map.addend);
        widen_residual_.gather(
            {operands.data[residual_operand], residual_.rows, residual_.channels, place, piece.columns}, addend.data,
            addend.pitch);
      }
      last_.finish(piece, problem_.first ? Activation() : problem_.activation, addend,
                   {piece.sums.floats(), piece.sums.pitch});
      narrow_.scatter(piece.sums.data, piece.sums.pitch,
                      {operands.data[output_operand], output_.rows, output_.channels, place, piece.columns});
    });
  }

  LinearProblem problem_;
  const PackedLayer& front_;
  const PackedLayer& last_;
  RowMatrix x_;
  RowMatrix residual_;
  RowMatrix output_;
  Converter widen_;
  Converter widen_residual_;
  Converter narrow_;
  Index pitch_;
  bool writes_directly_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_linear(const LinearProblem& problem) { return std::make_unique<LinearRoutine>(problem); }

}  // namespace tilewright::detail
