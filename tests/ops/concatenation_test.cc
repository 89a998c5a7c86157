// Operators that write into slices of one tensor's channels, as the two halves of a U-Net's skip connection do.
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/formats.h"
#include "reference/norm.h"
#include "support/compare.h"
#include "support/differential.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using std::int64_t;

/// A tensor whose channels are filled one slice after another.
class Joined {
 public:
  Joined(DType dtype, Format format, const Shape& shape)
      : format_(format), shape_(shape), whole_(TensorDesc(dtype, to_dims(reference::stored_shape({format}, shape)))) {}

  /// In NDC1HWC0 a slice starts at a multiple of 16.
  [[nodiscard]] Tensor slice(Range channels) const {
    const int axis = format_ == Format::NCDHW ? 1 : format_ == Format::NDHWC ? 4 : 2;
    const int64_t block = is_blocked(format_) ? 16 : 1;
    TensorDesc desc = whole_.desc();
    desc.shape[axis] = (channels.size() + block - 1) / block;
    const int64_t offset = channels.begin / block * desc.strides[axis] * size_of(desc.dtype);
    return {static_cast<std::byte*>(whole_.data()) + offset, desc};
  }

  /// Logical values. Those that were never written are NaN.
  [[nodiscard]] Array read(Range channels) const {
    const Array all = reference::unpack({format_}, whole_.read(), shape_);
    Array part({shape_[0], channels.size(), shape_[2], shape_[3], shape_[4]});
    Shape index(5);
    for (double& value : part.values) {
      value = all.at({index[0], channels.begin + index[1], index[2], index[3], index[4]});
      reference::advance(index, part.shape);
    }
    return part;
  }

 private:
  Format format_;
  Shape shape_;
  TestTensor whole_;
};

void check_slices(Random& random, Format format, DType dtype, Isa isa) {
  const auto draw_size = [&] { return is_blocked(format) ? 16 : random.integer(2, 19); };
  const auto after = [](Range slice, int64_t size) { return Range{slice.end, slice.end + size}; };
  // Each operator reads the slice that the one before it wrote. The first and the last slice are left alone.
  const Range first{0, draw_size()}, up = after(first, draw_size()), norm = after(up, up.size());
  const Range winograd = after(norm, draw_size()), direct = after(winograd, draw_size());
  const Range last = after(direct, draw_size());
  const Joined joined(dtype, format, {2, last.end, 4, 6, 10});
  const Array untouched_first = joined.read(first), untouched_last = joined.read(last);

  const TestTensor x(dtype, random.reals({2, 5, 2, 3, 5})), up_weight(dtype, random.reals({5, up.size(), 2, 2, 2}));
  ConvTranspose3d({.input = x.desc(),
                   .weight = up_weight.desc(),
                   .output = joined.slice(up).desc(),
                   .stride = 2,
                   .output_format = format,
                   .isa = isa})
      .run({.input = x.view(), .weight = up_weight.view(), .output = joined.slice(up)});

  GroupNorm({.input = joined.slice(up).desc(),
             .output = joined.slice(norm).desc(),
             .input_format = format,
             .output_format = format,
             .shape = Dims{2, up.size(), 4, 6, 10},
             .isa = isa})
      .run({.input = joined.slice(up), .output = joined.slice(norm)});

  const auto convolve = [&](Range from, Range to, ConvAlgorithm algorithm) {
    const TestTensor w(dtype, random.reals({to.size(), from.size(), 3, 3, 3}));
    Conv3d({.input = joined.slice(from).desc(),
            .weight = w.desc(),
            .output = joined.slice(to).desc(),
            .padding = 1,
            .input_format = format,
            .output_format = format,
            .algorithm = algorithm,
            .isa = isa})
        .run({.input = joined.slice(from), .weight = w.view(), .output = joined.slice(to)});
    return reference::conv3d(joined.read(from), w.read(), {}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}});
  };
  const Array by_winograd = convolve(norm, winograd, ConvAlgorithm::winograd);
  const Array by_direct = convolve(winograd, direct, ConvAlgorithm::direct);

  const Array raised = joined.read(up);
  const double bound = tolerance(dtype);
  EXPECT_TRUE(close(raised, reference::conv_transpose3d(x.read(), up_weight.read(), {}, {.stride = {2, 2, 2}}), bound));
  EXPECT_TRUE(
      close(joined.read(norm), reference::normalize(raised, reference::statistics(raised, up.size()), 1e-5), bound));
  EXPECT_TRUE(close(joined.read(winograd), by_winograd, bound));
  EXPECT_TRUE(close(joined.read(direct), by_direct, bound));
  EXPECT_TRUE(equal(joined.read(first), untouched_first));
  EXPECT_TRUE(equal(joined.read(last), untouched_last));
}

TEST(Concatenation, OperatorsReadAndWriteSlicesOfOneTensor) {
  for_each_seed(1, [](Random& random) {
    for (const Format format : {Format::NCDHW, Format::NDHWC, Format::NDC1HWC0}) {
      const Trace trace{std::string(name_of(format))};
      for_each_isa([&](Isa isa) { check_slices(random, format, random.float_type(), isa); });
    }
  });
}

}  // namespace
}  // namespace tilewright::test
