#include "cpu/swin/routines.h"
#include "cpu/swin/tokens.h"

namespace tilewright::detail {
namespace {

enum Operand { q_operand, k_operand, v_operand, bias_operand, output_operand };

/// A task collects this many channels of its results before it writes them to the map.
constexpr Index most_channels = 128;

class WindowAttentionRoutine final : public Routine {
 public:
  WindowAttentionRoutine(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv, const MapLayout& output,
                         const Kernels& kernels)
      : problem_(problem),
        qkv_(qkv),
        output_(output),
        attention_(kernels, problem),
        widen_{Converter(kernels, qkv[0].dtype, DType::f32), Converter(kernels, qkv[1].dtype, DType::f32),
               Converter(kernels, qkv[2].dtype, DType::f32)},
        narrow_(kernels, DType::f32, output.dtype),
        tokens_(problem.windows.tokens()),
        most_heads_(std::clamp<Index>(most_channels / problem.head_size, 1, problem.heads)),
        results_pitch_(spread_pitch(most_heads_ * problem.head_size)) {
    ScratchMap map;
    map.add(attention_.scratch_size());
    for (Index& offset : staged_) offset = map.add(checked_mul(tokens_, attention_.padded_head_size() * word_size));
    results_ = map.add(checked_mul(tokens_, results_pitch_ * word_size));
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index windows = qkv_[0].shape[0];
    const double work = attention_.work() * static_cast<double>(windows * problem_.heads);
    const Scratch scratch(workspace, needs_, workers_for(work, threads), false);
    const Index heads = attention_.heads_per_task(windows, most_heads_, scratch.workers);
    const Index across = ceil_div(problem_.heads, heads);
    for_each_task(threads, scratch.workers, windows * across, [&](Index task, int worker) {
      const Quotient at = divide(task, across);
      compute(operands, at.whole, piece_of({0, problem_.heads}, heads, at.rest), scratch.of(worker));
    });
  }

 private:
  [[nodiscard]] std::byte* matrix(const Operands& operands, std::size_t which, Index window, Index head) const {
    const Dims& strides = qkv_[which].strides;
    return operands.data[which] + (window * strides[0] + head * strides[1]) * widen_[which].from_size;
  }

  FloatRows rows(const Operands& operands, Operand which, Index window, Index head, std::byte* scratch) const {
    const Dims& strides = qkv_[which].strides;
    std::byte* from = matrix(operands, which, window, head);
    const Index pitch = attention_.padded_head_size();
    if (qkv_[which].dtype == DType::f32 && strides[3] == 1 && (which != v_operand || pitch == problem_.head_size)) {
      return {reinterpret_cast<float*>(from), strides[2]};
    }
    auto* to = reinterpret_cast<float*>(scratch + staged_[which]);
    if (which == v_operand && pitch != problem_.head_size) std::fill_n(to, tokens_ * pitch, 0);
    widen_[which].kernel({from, strides[2], strides[3], to, pitch, 1, tokens_, problem_.head_size});
    return {to, pitch};
  }

  Lookahead* prefetch_after(const Operands& operands, Index window, Index head, PrefetchList& list) const {
    const Quotient next = divide(window * problem_.heads + head + 1, problem_.heads);
    list.clear();
    for (std::size_t which = 0; which < qkv_.size() && next.whole < qkv_[0].shape[0]; ++which) {
      std::array levels{level_at(qkv_[which], 2), level_at(qkv_[which], 3)};
      list.add(matrix(operands, which, next.whole, next.rest), widen_[which].from_size, levels);
    }
    return list.spread_over(static_cast<Index>(attention_.work()) / 40);
  }

  void compute(const Operands& operands, Index window, Range heads, std::byte* scratch) const {
    const Index head_size = problem_.head_size;
    const FloatRows results{reinterpret_cast<float*>(scratch + results_), results_pitch_};
    const Attention::Window opened = attention_.open(window, false, scratch);
    PrefetchList list;
    for (Index head = heads.begin; head < heads.end; ++head) {
      attention_.attend(opened, operands.data[bias_operand], head, rows(operands, q_operand, window, head, scratch),
                        rows(operands, k_operand, window, head, scratch),
                        rows(operands, v_operand, window, head, scratch),
                        results.at(0, (head - heads.begin) * head_size), prefetch_after(operands, window, head, list));
    }
    problem_.windows.for_each_run(problem_.windows.tokens_of({window, window + 1}), [&](const TokenRun& run) {
      if (run.padding) return;
      scatter_tokens(output_, narrow_, results.at(run.token).data, results.pitch, run,
                     {heads.begin * head_size, heads.end * head_size}, operands.data[output_operand]);
    });
  }

  AttentionProblem problem_;
  std::array<TensorDesc, 3> qkv_;
  MapLayout output_;
  Attention attention_;
  std::array<Converter, 3> widen_;
  Converter narrow_;
  Index tokens_;
  Index most_heads_;
  Index results_pitch_;
  std::array<Index, 3> staged_{};
  Index results_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_window_attention(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv,
                                               const MapLayout& output, const Kernels& kernels) {
  return std::make_unique<WindowAttentionRoutine>(problem, qkv, output, kernels);
}

}  // namespace tilewright::detail
