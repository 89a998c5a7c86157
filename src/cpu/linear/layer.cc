#include "cpu/linear/layer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "core/check.h"

namespace tilewright::detail {
namespace {

const float* or_null(const std::vector<float>& values) { return values.empty() ? nullptr : values.data(); }

std::byte* bytes_of(const ConstTensor& tensor) { return static_cast<std::byte*>(const_cast<void*>(tensor.data())); }

/// The rest of a row's last word meets zero weights, but could hold a bfloat16 NaN.
void clear_last_words(LayerInput input, Index rows, Index columns, int group) {
  if ((columns & (group - 1)) == 0) return;
  for (Index row = 0; row < rows; ++row) std::memset(input.from(row).data + columns / group * word_size, 0, word_size);
}

void normalize_into(const Preparation& preparation, NormalizeArgs& call, Index rows, LayerInput to) {
  clear_last_words(to, rows, call.columns, preparation.group);
  call.to = to.data;
  call.to_pitch = to.pitch * preparation.group;
  call.finite = to.finite;
  call.rows = rows;
  preparation.kernel(call);
}

void spoil_rows(const PackedLayer::Piece& piece, FloatRows to) {
  const Index rows = piece.rows.size();
  if (piece.finite == nullptr || std::memchr(piece.finite, 0, static_cast<std::size_t>(rows)) == nullptr) return;
  for (Index row = 0; row < rows; ++row) {
    if (!piece.finite[row]) std::fill_n(to.at(row).data, piece.columns.size(), std::numeric_limits<float>::quiet_NaN());
  }
}

const Multiplier& fastest_multiplier(const Kernels& kernels, const ConstTensor& weight) {
  const DType dtype = weight.desc().dtype;
  const bool bounded = dtype == DType::i8 && kernels.bounded_i8.multiply != nullptr && has_bounded_pairs(weight, 1);
  return bounded ? kernels.bounded_i8 : multiplier_for(kernels, dtype);
}

}  // namespace

const Multiplier& multiplier_for(const Kernels& kernels, DType weight) {
  if (weight == DType::i8) return kernels.i8;
  return weight == DType::bf16 ? kernels.bf16 : kernels.f32;
}

bool has_bounded_pairs(const ConstTensor& weight, int depth_axis) {
  const Level depth = level_at(weight.desc(), depth_axis);
  const Level outputs = level_at(weight.desc(), 1 - depth_axis);
  for (Index output = 0; output < outputs.extent; ++output) {
    const auto* values = static_cast<const std::int8_t*>(weight.data()) + output * outputs.stride;
    for (Index at = 0; at + 1 < depth.extent; at += 2) {
      if (std::abs(values[at * depth.stride] + values[(at + 1) * depth.stride]) > largest_pair_sum) return false;
    }
  }
  return true;
}

void check_calibrated(std::string_view name, Index size, const ColumnReader& reader, const std::byte* data,
                      bool scales) {
  constexpr Index chunk = 256;
  std::array<float, chunk> buffer;
  // As integers, magnitudes order as floats do, with infinity and NaN on top.
  constexpr auto infinity = std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity());
  std::int32_t any = 0;
  std::int32_t beyond = 0;
  for (Index first = 0; first < size; first += chunk) {
    const Index count = std::min(chunk, size - first);
    const float* values = reader.read_floats(data, {first, first + count}, buffer.data());
#pragma omp simd reduction(| : any, beyond)
    for (Index at = 0; at < count; ++at) {
      const std::int32_t magnitude = std::bit_cast<std::int32_t>(values[at]) & 0x7FFFFFFF;
      any |= magnitude;
      beyond |= infinity - 1 - magnitude;
    }
  }
  require(beyond >= 0, name, " must be finite, but holds a NaN or an infinity; is the model calibrated?");
  require(any != 0 || !scales, name, " must not be all zero; is the model calibrated?");
}

std::vector<float> read_vector(const Kernels& kernels, const ConstTensor& vector) {
  if (vector.data() == nullptr) return {};
  std::vector<float> values(static_cast<std::size_t>(vector.desc().shape[0]));
  const void* read =
      ColumnReader(kernels, vector.desc()).read(bytes_of(vector), {0, std::ssize(values)}, values.data());
  std::memmove(values.data(), read, values.size() * word_size);
  return values;
}

void Preparation::operator()(FloatRows from, Index rows, LayerInput to) const {
  NormalizeArgs call = args;
  call.from = from.data;
  call.from_pitch = from.pitch;
  normalize_into(*this, call, rows, to);
}

void Preparation::operator()(const float* const* from, Index rows, LayerInput to) const {
  NormalizeArgs call = args;
  call.from_rows = from;
  normalize_into(*this, call, rows, to);
}

void Preparation::pad(float* zeros, Index rows, LayerInput to) const {
  Preparation plain = *this;
  plain.args.gamma = nullptr;
  plain({zeros, 0}, rows, to);
}

PackedLayer::PackedLayer(const Kernels& kernels, const LayerTensors& tensors, const Threads& threads)
    : kernels_(kernels),
      dtype_(tensors.weight.desc().dtype),
      inputs_(tensors.weight.desc().shape[1]),
      outputs_(tensors.weight.desc().shape[0]),
      panels_(kernels, fastest_multiplier(kernels, tensors.weight),
              {dtype_, {}, axis_of(tensors.weight.desc(), 1), axis_of(tensors.weight.desc(), 0)}),
      bias_(read_vector(kernels, tensors.bias)),
      gamma_(read_vector(kernels, tensors.norm.gamma)),
      beta_(read_vector(kernels, tensors.norm.beta)),
      quant_scale_(read_vector(kernels, tensors.quant_scale)),
      quant_offset_(read_vector(kernels, tensors.quant_offset)),
      dequant_scale_(read_vector(kernels, tensors.dequant_scale)),
      prepare_{kernels.normalize(panels_.multiplier().left_type),
               panels_.multiplier().group,
               {.gamma = or_null(gamma_),
                .beta = or_null(beta_),
                .quant_scale = or_null(quant_scale_),
                .quant_offset = or_null(quant_offset_),
                .eps = static_cast<float>(tensors.norm.eps),
                .columns = inputs_}},
      finish_(kernels.finish(DType::f32)),
      finish_as_input_((is_int8() ? kernels.requantize : kernels.finish)(panels_.multiplier().left_type)),
      packed_(allocate(static_cast<std::size_t>(panels_.size()))) {
  panels_.pack(bytes_of(tensors.weight), packed_.get(), threads);
}

double PackedLayer::work() const {
  return static_cast<double>(ceil_div(inputs_, prepare_.group) + 8) * static_cast<double>(outputs_) / kernels_.lanes;
}

LayerInput PackedLayer::prepare(const Crew& crew, FloatRows from, Index rows, LayerInput buffer) const {
  if (!has_norm() && prepare_.group == 1) return {reinterpret_cast<std::byte*>(from.data), from.pitch, nullptr};
  const LayerInput to{buffer.data, pitch(), is_int8() ? buffer.finite : nullptr};
  crew.each_stretch(rows, 8 * ceil_div(inputs_, kernels_.lanes),
                    [&](Range part) { prepare_(from.at(part.begin), part.size(), to.from(part.begin)); });
  return to;
}

ConstTensor PackedLayer::view(LayerInput input, Index rows) const {
  return {input.data, {panels_.multiplier().left_type, {rows, inputs_}, {input.pitch * prepare_.group, 1}}};
}

void PackedLayer::prefetch(Index block, Index panel, PrefetchList& list) const {
  panels_.prefetch({packed_.get(), nullptr, nullptr}, 0, block, piece_of({0, outputs_}, panels_.width(), panel), 0, 1,
                   list);
}

// Each panel is used on all the rows at once, so the weight is read once per group while the next panel is on its way.
void PackedLayer::multiply_pieces(const Crew& crew, LayerInput input, Index rows, Next next,
                                  const Destination* destination, const std::function<void(const Piece&)>& take) const {
  constexpr Index tile_rows = 6;
  constexpr Index most_strip = 9 * tile_rows;
  constexpr Index unit = 4 * tile_rows;
  const Index panels = ceil_div(outputs_, panels_.width());
  const TaskShape shape = share_out({round_up(rows, unit), 1}, {rows, panels}, {unit, 1}, 1, crew.workers);
  const Index down = ceil_div(rows, shape.rows);
  const bool blocked = panels_.blocks() > 1;
  const auto steps_for = [&](Index some_rows, Index steps) { return ceil_div(some_rows, tile_rows) * steps; };
  Lookahead* const other =
      next.list != nullptr ? next.list->spread_over(steps_for(rows, panels * panels_.blocks() * panels_.block_steps()))
                           : nullptr;

  crew.each(panels * down, [&](Index task, std::byte* own) {
    const Quotient at = divide(task, down);
    const Range part = piece_of({0, rows}, shape.rows, at.rest);
    const Range columns = piece_of({0, outputs_}, panels_.width(), at.whole);
    const LayerInput left = input.from(part.begin);
    std::array<std::byte*, most_vectors> vectors{};
    Dequantizing direct{};
    Finishing finishing{};
    if (destination != nullptr) {
      const FloatRows corner = destination->rows.at(part.begin, columns.begin);
      const Epilogue last = epilogue(columns.begin, destination->activation);
      if (is_int8()) {
        direct = dequantizing_rows(last, DType::f32, reinterpret_cast<std::byte*>(corner.data), corner.pitch,
                                   columns.size(), kernels_.lanes, vectors.data());
        direct.adds = destination->adds;
      } else {
        finishing = {last, destination->adds ? corner.data : nullptr, corner.data, corner.pitch};
      }
    }
    PrefetchList list;
    run_product(
        {.panels = panels_,
         .source = {packed_.get(), nullptr, nullptr},
         .matrix = 0,
         .columns = columns,
         .rows = part.size(),
         .strip = blocked || destination != nullptr ? part.size() : even_piece(part.size(), most_strip, tile_rows),
         .sums = {own, widest_panel},
         .sums_hold_all_rows = blocked,
         .totals = own + sums_size(rows),
         .lookahead = other != nullptr ? other : list.spread_over(0),
         .dequantizing = direct.vectors != nullptr ? &direct : nullptr,
         .finishing = finishing.to != nullptr ? &finishing : nullptr},
        [&](Range strip, Index block) {
          const Index steps = panels_.steps(block);
          if (strip.begin == 0 && other == nullptr) {
            list.clear();
            if (block + 1 < panels_.blocks()) {
              prefetch(block + 1, at.whole, list);
            } else if (at.whole + 1 < panels) {
              prefetch(0, at.whole + 1, list);
            } else if (next.layer != nullptr) {
              next.layer->prefetch(0, 0, list);
            }
            list.spread_over(steps_for(part.size(), steps));
          }
          return LeftRows{.data = left.from(strip.begin).data + block * panels_.block_steps() * word_size,
                          .pitch = left.pitch,
                          .steps = steps};
        },
        [&](Range strip, Sums sums) {
          take({shifted(strip, part.begin), columns, sums, left.from(strip.begin).finite, own});
        });
    if (destination != nullptr) take({part, columns, {}, left.finite, own});
  });
}

Epilogue PackedLayer::epilogue(Index column, const Activation& activation) const {
  return Epilogue{or_null(bias_), or_null(dequant_scale_), nullptr, activation}.from(column);
}

FinishArgs PackedLayer::finish_args(const Piece& piece, const Activation& activation) const {
  return {piece.sums.data,   piece.sums.pitch,
          is_int8(),         epilogue(piece.columns.begin, activation),
          nullptr,           0,
          nullptr,           0,
          piece.rows.size(), piece.columns.size()};
}

void PackedLayer::finish(const Piece& piece, const Activation& activation, FloatRows addend, FloatRows to) const {
  FinishArgs args = finish_args(piece, activation);
  args.addend = addend.data;
  args.addend_pitch = addend.pitch;
  args.to = to.data;
  args.to_pitch = to.pitch;
  finish_(args);
  spoil_rows(piece, to);
}

void PackedLayer::multiply_into(const Crew& crew, LayerInput input, Index rows, Next next, FloatRows to,
                                bool adds) const {
  const Destination destination{to, adds};
  const bool is_direct = can_finish();
  const auto take = [&](const Piece& piece) {
    const FloatRows corner = to.at(piece.rows.begin, piece.columns.begin);
    is_direct ? spoil_rows(piece, corner) : finish(piece, {}, adds ? corner : FloatRows{}, corner);
  };
  multiply_pieces(crew, input, rows, next, is_direct ? &destination : nullptr, std::cref(take));
}

LayerInput PackedLayer::feed(const Crew& crew, LayerInput input, Index rows, const Activation& activation,
                             const PackedLayer& second, std::byte* buffer, PrefetchList* list) const {
  const LayerInput hidden{buffer, second.pitch(), input.finite};
  const int group = second.prepare_.group;
  if (group == 1 && !is_int8() && can_finish()) {
    const Destination destination{{reinterpret_cast<float*>(buffer), hidden.pitch}, false, activation};
    multiply_pieces(crew, input, rows, {&second, list}, &destination, [](const Piece&) {});
    return hidden;
  }
  clear_last_words(hidden, rows, outputs_, group);
  multiply(crew, input, rows, {&second, list}, [&](const Piece& piece) {
    FinishArgs args = finish_args(piece, activation);
    args.to = hidden.from(piece.rows.begin).data + piece.columns.begin * word_size / group;
    args.to_pitch = hidden.pitch * group;
    if (second.is_int8()) {
      args.quant_scale = second.quant_scale_.data() + piece.columns.begin;
      args.quant_offset = second.quant_offset_.data() + piece.columns.begin;
    }
    second.finish_as_input_(args);
  });
  return hidden;
}

}  // namespace tilewright::detail
