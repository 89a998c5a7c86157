// A group of windows goes through the whole block. Its rows are its tokens without the padding, for which one more row
// stands in the keys and values.
#include "cpu/dispatch.h"
#include "cpu/swin/routines.h"
#include "cpu/swin/tokens.h"
#include "cpu/swin/version2.h"

namespace tilewright::detail {
namespace {

enum Operand { x_operand, bias_operand, output_operand, head_scales_operand, norms_operand };
using enum BlockProblem::Position;

class FusedBlock final : public BlockRoutine {
 public:
  explicit FusedBlock(const BlockProblem& problem)
      : problem_(problem),
        windows_(problem_.attention.windows),
        attention_(layer(qkv).kernels(), problem.attention),
        widen_(layer(qkv).kernels(), problem.x.dtype, DType::f32),
        narrow_(layer(qkv).kernels(), DType::f32, problem.output.dtype),
        copy_(layer(qkv).kernels().copy(DType::f32, DType::f32)),
        channels_(problem.x.channels),
        tokens_(windows_.tokens()),
        pitch_(spread_pitch(channels_)),
        // The last head's values are read in whole vectors.
        qkv_pitch_(spread_pitch(3 * channels_ - problem.attention.head_size + attention_.padded_head_size())) {
    Index weights = 0;
    work_per_window_ = attention_.work() * static_cast<double>(problem.attention.heads);
    for (const SharedLayer& each : problem.layers) {
      weights += each->size();
      work_per_window_ += each->work() * static_cast<double>(tokens_);
    }
    // Weights that stay in cache need few rows to be worth reading, and few rows leave them the room.
    weights_stay_ = weights <= level2_cache_size() / 2;
    most_windows_ = std::max<Index>(1, (weights_stay_ ? 100 : 200) / tokens_);
    if (problem.version2) version2_.emplace(layer(qkv).kernels(), problem);
    needs_ = {buffers(1).size, buffers(most_windows_).size, 0, version2_ ? version2_->size() : 0};
  }

  [[nodiscard]] std::string_view name() const override { return "fused"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const BlockProblem& problem() const override { return problem_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    observe(operands, workspace, threads, {});
  }

  void observe(const Operands& operands, Workspace workspace, const Threads& threads,
               const Observer& observer) const override {
    const Index windows = problem_.x.batch * windows_.per_map();
    const Scratch scratch(workspace, needs_, workers_for(work_per_window_ * static_cast<double>(windows), threads),
                          false);
    if (version2_)
      version2_->read(operands.data[head_scales_operand], operands.data[norms_operand],
                      reinterpret_cast<float*>(scratch.common));
    Index most = most_windows_;
    while (buffers(most).size > scratch.share) --most;
    const Buffers map = buffers(most);
    for_each_group(threads, scratch, windows, 1, most, static_cast<bool>(observer), [&](const Crew& crew, Range group) {
      compute({operands, crew, group, map, observer});
    });
  }

 private:
  struct Buffers {
    Index keys, values;                                    // each worker's own, after the attention's scratch
    Index first_rows, x, left, finite, mixed, wide, size;  // the group's
  };

  struct Group {
    template <class T = std::byte>
    [[nodiscard]] T* at(Index offset) const {
      return reinterpret_cast<T*>(crew.scratch.of(crew.first) + offset);
    }
    /// Of window `index` of the group; one past the last gives the number of rows.
    [[nodiscard]] Index first_row(Index index) const { return at<Index>(map.first_rows)[index]; }

    [[nodiscard]] const float* vectors() const { return reinterpret_cast<const float*>(crew.scratch.common); }

    const Operands& operands;
    const Crew& crew;
    Range windows;
    const Buffers& map;
    const Observer& observer;
  };

  [[nodiscard]] const PackedLayer& layer(BlockProblem::Position position) const { return *problem_.layers[position]; }

  [[nodiscard]] Buffers buffers(Index windows) const {
    const Index rows = windows * tokens_ + 1;
    const auto of_rows = [&](Index pitch) { return checked_mul(rows, pitch * word_size); };
    ScratchMap map;
    Index own = attention_.scratch_size();
    for (const SharedLayer& each : problem_.layers) own = std::max(own, each->scratch_size(rows));
    map.add(own);
    return {.keys = map.add(tokens_ * attention_.padded_head_size() * word_size),
            .values = map.add(tokens_ * attention_.padded_head_size() * word_size),
            .first_rows = map.add((windows + 1) * Index{sizeof(Index)}),
            .x = map.add(of_rows(pitch_)),
            .left = map.add(of_rows(std::max({layer(qkv).pitch(), layer(projection).pitch(), layer(first).pitch()}))),
            .finite = map.add(rows),
            .mixed = map.add(of_rows(pitch_)),
            .wide = map.add(of_rows(std::max(qkv_pitch_, layer(second).pitch()))),  // q, k and v, then hidden values
            .size = map.size()};
  }

  /// Calls visit(run, row) for the runs of window `index` of the group. Padding has no rows.
  template <class Visit>
  void for_each_run(const Group& group, Index index, const Visit& visit) const {
    Index row = group.first_row(index);
    windows_.for_each_run(windows_.tokens_of(shifted({index, index + 1}, group.windows.begin)),
                          [&](const TokenRun& run) {
                            visit(run, row);
                            if (!run.padding) row += run.count;
                          });
  }

  Index count_rows(const Group& group) const {
    auto* first_rows = group.at<Index>(group.map.first_rows);
    first_rows[0] = 0;
    for (Index index = 0; index < group.windows.size(); ++index) {
      for_each_run(group, index, [&](const TokenRun& run, Index row) {
        first_rows[index + 1] = row + (run.padding ? 0 : run.count);
      });
    }
    return first_rows[group.windows.size()];
  }

  void project_to_qkv(const Group& group, FloatRows x, Index rows, FloatRows to) const {
    const LayerInput input = prepare(group, qkv, x, rows);
    const bool padded = rows < group.windows.size() * tokens_;
    if (padded) {
      std::fill_n(x.at(rows).data, channels_, 0);
      layer(qkv).preparation().pad(x.at(rows).data, 1, input.from(rows));
    }
    layer(qkv).multiply_into(group.crew, input, rows + (padded ? 1 : 0), {&layer(projection)}, to, false);
    if (!version2_) return;
    group.crew.each(problem_.attention.heads, [&](Index head, std::byte*) {
      version2_->scale_head(group.vectors(), to, rows + (padded ? 1 : 0), head);
    });
  }

  /// One head's keys or values for every token of a window, padding included.
  FloatRows spread(const Group& group, Index index, FloatRows from, std::byte* buffer) const {
    const FloatRows to{reinterpret_cast<float*>(buffer), attention_.padded_head_size()};
    const Index padding_row = group.first_row(group.windows.size());
    for_each_run(group, index, [&](const TokenRun& run, Index row) {
      copy_({from.at(run.padding ? padding_row : row).data, run.padding ? 0 : from.pitch, 1, to.at(run.token).data,
             to.pitch, 1, run.count, to.pitch});
    });
    return to;
  }

  void attend(const Group& group, FloatRows projected, FloatRows to) const {
    const Index all_heads = problem_.attention.heads;
    const Index head_size = problem_.attention.head_size;
    const Index each = attention_.heads_per_task(group.windows.size(), all_heads, group.crew.workers);
    const Index across = ceil_div(all_heads, each);
    group.crew.each(group.windows.size() * across, [&](Index task, std::byte* own) {
      const auto [index, part] = divide(task, across);
      const Index row = group.first_row(index);
      const Attention::Window window = attention_.open(group.windows.begin + index, true, own);
      const Range heads = piece_of({0, all_heads}, each, part);
      for (Index head = heads.begin; head < heads.end; ++head) {
        const auto per_token = [&, index = index](Index column, Index buffer) {
          const FloatRows all = projected.at(0, column + head * head_size);
          return window.queries == tokens_ ? all.at(row) : spread(group, index, all, own + buffer);
        };
        attention_.attend(window, group.operands.data[bias_operand], head, projected.at(row, head * head_size),
                          per_token(channels_, group.map.keys), per_token(2 * channels_, group.map.values),
                          to.at(row, head * head_size));
      }
    });
  }

  LayerInput prepare(const Group& group, BlockProblem::Position position, FloatRows from, Index rows) const {
    const LayerInput buffer{group.at(group.map.left), 0, group.at<bool>(group.map.finite)};
    return shown(group, position, layer(position).prepare(group.crew, from, rows, buffer), rows);
  }

  LayerInput shown(const Group& group, BlockProblem::Position position, LayerInput input, Index rows) const {
    if (group.observer) group.observer(position, layer(position).view(input, rows));
    return input;
  }

  void add_to(FloatRows x, const Group& group, BlockProblem::Position position, LayerInput input, Index rows) const {
    const PackedLayer& next = layer(position == second ? qkv : first);
    // A norm needs whole rows, which wait in the buffer that the layer does not read.
    const FloatRows branch = position == second ? FloatRows{group.at<float>(group.map.mixed), pitch_}
                                                : FloatRows{group.at<float>(group.map.wide), qkv_pitch_};
    layer(position).multiply_into(group.crew, input, rows, {&next}, version2_ ? branch : x, !version2_);
    if (!version2_) return;
    constexpr Index band = 16;
    group.crew.each(ceil_div(rows, band), [&](Index index, std::byte*) {
      const Range some = piece_of({0, rows}, band, index);
      version2_->add_branch(group.vectors(), position == second ? 1 : 0, branch.at(some.begin), some.size(),
                            x.at(some.begin));
    });
  }

  /// Lists where this group will be written, and what the worker will most likely read next.
  PrefetchList* list_maps(const Group& group, PrefetchList& list) const {
    if (group.crew.workers > 1 || !weights_stay_) return nullptr;
    const Range following =
        overlap(shifted(group.windows, group.windows.size()), {0, problem_.x.batch * windows_.per_map()});
    windows_.for_each_run(windows_.tokens_of(group.windows), [&](const TokenRun& run) {
      prefetch_tokens(problem_.output, group.operands.data[output_operand], run, list);
    });
    windows_.for_each_run(windows_.tokens_of(following), [&](const TokenRun& run) {
      prefetch_tokens(problem_.x, group.operands.data[x_operand], run, list);
    });
    return &list;
  }

  void compute(const Group& group) const {
    const Index rows = count_rows(group);
    const FloatRows x{group.at<float>(group.map.x), pitch_};
    const FloatRows projected{group.at<float>(group.map.wide), qkv_pitch_};
    const FloatRows mixed{group.at<float>(group.map.mixed), pitch_};
    const auto each_real_run = [&](const auto& visit) {
      group.crew.each(group.windows.size(), [&](Index index, std::byte*) {
        for_each_run(group, index, [&](const TokenRun& run, Index row) {
          if (!run.padding) visit(run, x.at(row).data);
        });
      });
    };

    each_real_run([&](const TokenRun& run, float* to) {
      gather_tokens(problem_.x, widen_, group.operands.data[x_operand], run, to, pitch_);
    });
    project_to_qkv(group, x, rows, projected);
    attend(group, projected, mixed);
    add_to(x, group, projection, prepare(group, projection, mixed, rows), rows);
    PrefetchList list;
    const LayerInput hidden = layer(first).feed(group.crew, prepare(group, first, x, rows), rows, problem_.activation,
                                                layer(second), group.at(group.map.wide), list_maps(group, list));
    add_to(x, group, second, shown(group, second, hidden, rows), rows);
    each_real_run([&](const TokenRun& run, const float* from) {
      scatter_tokens(problem_.output, narrow_, from, pitch_, run, {0, channels_}, group.operands.data[output_operand]);
    });
  }

  BlockProblem problem_;
  const Windows& windows_;
  Attention attention_;
  std::optional<Version2Norms> version2_;
  Converter widen_;
  Converter narrow_;
  CopyKernel copy_;
  Index channels_;
  Index tokens_;
  Index pitch_;
  Index qkv_pitch_;
  double work_per_window_;
  bool weights_stay_;
  Index most_windows_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<BlockRoutine> plan_block(const BlockProblem& problem) { return std::make_unique<FusedBlock>(problem); }

}  // namespace tilewright::detail
