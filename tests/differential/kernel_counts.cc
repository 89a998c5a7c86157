// Structured bindings take the table apart, so a new kernel does not compile until it is counted here.
#include "differential/kernel_counts.h"

#include <array>
#include <atomic>
#include <functional>
#include <utility>
#include <vector>

#include "cpu/dispatch.h"

namespace tilewright::test {
namespace {

using enum DType;

std::map<std::string, std::atomic<std::int64_t>> counts;

/// Turns closures into plain function pointers, which is what the table holds.
template <class Result, class... Args>
class Thunks {
 public:
  using Pointer = Result (*)(Args...);

  static Pointer of(std::function<Result(Args...)> body) {
    bodies.push_back(std::move(body));
    return pointers(std::make_index_sequence<48>()).at(bodies.size() - 1);
  }

 private:
  template <std::size_t index>
  static Result call(Args... args) {
    return bodies[index](args...);
  }
  template <std::size_t... index>
  static std::array<Pointer, sizeof...(index)> pointers(std::index_sequence<index...>) {
    return {call<index>...};
  }

  static inline std::vector<std::function<Result(Args...)>> bodies;
};

template <class Result, class... Args>
void count(const std::string& name, Result (*&kernel)(Args...)) {
  static std::map<Result (*)(Args...), Result (*)(Args...)> counted;
  if (kernel == nullptr) return;
  if (!counted.contains(kernel)) {
    counted[kernel] = Thunks<Result, Args...>::of([kernel, &runs = counts[name]](Args... args) {
      runs.fetch_add(1, std::memory_order_relaxed);
      return kernel(args...);
    });
  }
  kernel = counted[kernel];
}

void count(const std::string& name, detail::Multiplier& multiplier) {
  auto& [left_type, right_type, rounded_type, group, max_columns, multiply, interleave, write_header, spin] =
      multiplier;
  count(name + " multiply", multiply);
  count(name + " interleave", interleave);
  count(name + " header", write_header);
}

void count(const std::string& name, detail::ThinKernels& kernels) {
  auto& [across, along] = kernels;
  count(name + " across", across);
  count(name + " along", along);
}

void count(const std::string& name, detail::PlaneTransforms& kernels) {
  auto& [forward, backward, weigh] = kernels;
  count(name + " weigh", weigh);
  count(name + " forward", forward);
  count(name + " backward", backward);
}

void count(const std::string& name, detail::WinogradKernels& kernels) {
  auto& [mix, interpolate, mix_slices, multiply, side_2, side_4] = kernels;
  count(name + " mix", mix);
  count(name + " interpolate", interpolate);
  count(name + " mix slices", mix_slices);
  count(name + " multiply", multiply);
  count(name + " 2x2", side_2);
  count(name + " 4x4", side_4);
}

/// For an entry that chooses a kernel by types. Those for `expected` are listed even if no plan asks for them.
template <class Kernel, class... Types>
void count_choices(const std::string& name, Kernel (*&choose)(Types...),
                   const std::vector<std::array<DType, sizeof...(Types)>>& expected) {
  const auto counting = [name, choose](Types... types) {
    Kernel kernel = choose(types...);
    count((name + ... + (" " + std::string(name_of(types)))), kernel);
    return kernel;
  };
  for (const auto& types : expected) std::apply(counting, types);
  choose = Thunks<Kernel, Types...>::of(counting);
}

void count(const std::string& name, detail::Kernels& kernels) {
  auto& [isa, lanes, floats, pairs, bytes, bounded_bytes, half_panels, copy, stream, split_columns, join_columns,
         finish, requantize, normalize, softmax, small, thin, moments, blend, combine, signed_sum, add_weighted,
         winners, contenders, depthwise, depthwise_slice, planar, winograd] = kernels;
  count(name + " float32", floats);
  count(name + " bfloat16", pairs);
  count(name + " int8", bytes);
  count(name + " bounded int8", bounded_bytes);
  count(name + " half panels", half_panels);
  count_choices(
      name + " copy", copy,
      {{i8, i8}, {f16, f16}, {f32, f32}, {f16, f32}, {bf16, f32}, {f32, f16}, {f32, bf16}, {i8, bytes.left_type}});
  count_choices(name + " finish", finish, {{f32}, {f16}, {bf16}, {i8}, {i32}});
  count_choices(name + " requantize", requantize, {{bytes.left_type}});
  count_choices(name + " normalize", normalize, {{f32}, {pairs.left_type}, {bytes.left_type}});
  count_choices(name + " thin", thin, {{f32}, {f16}, {bf16}});
  count(name + " stream", stream);
  count(name + " split_columns", split_columns);
  count(name + " join_columns", join_columns);
  count(name + " softmax", softmax);
  count(name + " small", small);
  count(name + " moments", moments);
  count(name + " blend", blend);
  count(name + " combine", combine);
  count(name + " signed_sum", signed_sum);
  count(name + " add_weighted", add_weighted);
  count(name + " winners", winners);
  count(name + " contenders", contenders);
  count(name + " depthwise", depthwise);
  count(name + " depthwise slice", depthwise_slice);
  count(name + " planar", planar);
  count(name + " winograd", winograd);
}

}  // namespace

void count_kernels() {
  for (const Isa isa : available_isas()) {
    count(std::string(name_of(isa)), const_cast<detail::Kernels&>(detail::kernels_for(isa)));
  }
}

std::map<std::string, std::int64_t> kernel_counts() { return {counts.begin(), counts.end()}; }

}  // namespace tilewright::test
