#include "cpu/gather.h"

#include <cstdint>

#include "tilewright/scale_word.h"

namespace tilewright::detail {

void Converter::gather(const Block& from, void* to, Index pitch) const {
  from.for_each_piece([&](Index row, Index column, const Run& down, const Run& across) {
    kernel({from.data + (down.offset + across.offset) * from_size, down.stride, across.stride,
            static_cast<std::byte*>(to) + (row * pitch + column) * to_size, pitch, 1, down.length, across.length});
  });
}

void Converter::scatter(const void* from, Index pitch, const Block& to) const {
  to.for_each_piece([&](Index row, Index column, const Run& down, const Run& across) {
    kernel({static_cast<const std::byte*>(from) + (row * pitch + column) * from_size, pitch, 1,
            to.data + (down.offset + across.offset) * to_size, down.stride, across.stride, down.length, across.length});
  });
}

FloatRows Converter::floats(const Block& from, void* buffer, Index pitch) const {
  const Run down = from.row_axis.run_at(from.rows.begin);
  const Run across = from.column_axis.run_at(from.columns.begin);
  if (from_size == word_size && down.length >= from.rows.size() && across.length >= from.columns.size() &&
      (across.stride == 1 || from.columns.size() == 1)) {
    return {reinterpret_cast<float*>(from.data) + down.offset + across.offset, down.stride};
  }
  gather(from, buffer, pitch);
  return {static_cast<float*>(buffer), pitch};
}

ColumnReader::ColumnReader(const Kernels& kernels, DType dtype, Index stride) : size_(size_of(dtype)), stride_(stride) {
  if (size_ <= word_size) copy_ = kernels.copy(dtype, is_float(dtype) ? DType::f32 : dtype);
}

const void* ColumnReader::read(const std::byte* data, Range columns, void* buffer) const {
  if (data == nullptr) return nullptr;
  const std::byte* first = data + columns.begin * stride_ * size_;
  if (size_ == word_size && stride_ == 1) return first;
  if (copy_ != nullptr) {
    copy_({first, 0, stride_, buffer, 0, 1, 1, columns.size()});
    return buffer;
  }
  const auto* words = reinterpret_cast<const std::uint64_t*>(first);
  for (Index at = 0; at < columns.size(); ++at) static_cast<float*>(buffer)[at] = scale_of_word(words[at * stride_]);
  return buffer;
}

}  // namespace tilewright::detail
