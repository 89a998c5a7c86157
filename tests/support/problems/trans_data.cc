#include "support/problems/trans_data.h"

#include <algorithm>
#include <string>

#include "support/compare.h"
#include "tilewright/trans_data.h"

namespace tilewright::test {
namespace {

Array bits_as_values(const TestTensor& tensor) {
  const Bits bits = tensor.bits();
  return {to_shape(tensor.desc().shape), std::vector<double>(bits.begin(), bits.end())};
}

}  // namespace

reference::Storage draw_storage(Random& random, Format format, std::int64_t groups) {
  const bool fractal = format == Format::FRACTAL_Z || format == Format::FRACTAL_Z_3D;
  return {format, random.pick({16, 16, 16, 16, 32, 8, 4, 5, 1}), fractal ? groups : 1, fractal && random.one_in(3)};
}

TransDataSpec draw_trans_data_spec(Random& random, const Shape& logical, Format from, Format to, std::int64_t groups) {
  return {logical, draw_storage(random, from, groups), draw_storage(random, to, groups),
          random.pick({DType::i8, DType::u8, DType::i8, DType::f16, DType::bf16, DType::i16, DType::u16, DType::f32,
                       DType::i32, DType::u32})};
}

Problem trans_data_problem(Random& random, const TransDataSpec& spec) {
  Problem problem(random, "trans_data");
  const std::int64_t groups = std::max(spec.from.groups, spec.to.groups);
  problem.note(std::string(name_of(spec.from.format)) + ">" + std::string(name_of(spec.to.format)));
  problem.note("shape", spec.logical);
  problem.note("groups", {groups});

  const Shape stored = reference::stored_shape(spec.from, spec.logical);
  TestTensor& input = problem.add_blank_input("input", spec.dtype, stored);
  Bits bits(reference::element_count(stored));
  for (std::uint32_t& element : bits) element = static_cast<std::uint32_t>(random.next());
  input.write_bits(bits);
  input.make_read_only();

  const Array expected = reference::pack(spec.to, reference::unpack(spec.from, bits_as_values(input), spec.logical));
  const auto judge = [expected](const TestTensor& output) { return equal(bits_as_values(output), expected); };
  TransDataConfig config{.input = input.desc(),
                         .output = problem.add_output("output", spec.dtype, expected.shape, judge),
                         .input_format = spec.from.format,
                         .output_format = spec.to.format,
                         .groups = groups};
  if ((is_blocked(spec.from.format) && is_blocked(spec.to.format)) || random.one_in(2)) {
    config.shape = to_dims(spec.logical);
  }
  problem.set_operator<TransData>(config, [](const Call& call) { return TransDataArgs{call[0], call[1]}; });
  return problem;
}

}  // namespace tilewright::test
