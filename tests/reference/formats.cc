#include "reference/formats.h"

#include <algorithm>
#include <numeric>

namespace tilewright::reference {
namespace {

using std::int64_t;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Five values from four or five, with `depth` standing in for a missing one.
struct Ncdhw {
  Ncdhw(const Shape& v, int64_t depth)
      : n(v[0]), c(v[1]), d(v.size() == 5 ? v[2] : depth), h(v[v.size() - 2]), w(v.back()) {}

  int64_t n, c, d, h, w;
};

/// The block-diagonal tiles of a weight, each shared by `e` groups.
struct Tiles {
  Tiles(const Storage& storage, const Ncdhw& weight) : ng(weight.n / storage.groups) {
    if (weight.c > 0 && ng > 0) {
      e = std::min(storage.groups, std::lcm(std::lcm(weight.c, storage.c0) / weight.c, std::lcm(ng, int64_t{16}) / ng));
    }
    count = ceil_div(storage.groups, e);
    c1 = ceil_div(e * weight.c, storage.c0);
    n1 = ceil_div(e * ng, 16);
  }

  int64_t ng, e = 1, count, c1, n1;
};

Shape nz_shape(int64_t c0, Shape logical) {
  if (logical.size() == 1) logical.insert(logical.begin(), 1);
  const int64_t k = logical.back(), r = logical[logical.size() - 2];
  logical.resize(logical.size() - 2);
  logical.insert(logical.end(), {ceil_div(k, c0), ceil_div(r, 16), 16, c0});
  return logical;
}

/// The row-major position among the first `axes` axes.
int64_t leading_offset(const Shape& shape, const Shape& index, int axes) {
  int64_t offset = 0;
  for (int axis = 0; axis < axes; ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

int64_t nz_offset(int64_t c0, const Shape& logical, const Shape& index) {
  const int rank = static_cast<int>(logical.size());
  const int64_t rows = rank == 1 ? 1 : logical[rank - 2], r = rank == 1 ? 0 : index[rank - 2], k = index.back();
  const int64_t b = leading_offset(logical, index, rank - 2);
  return ((b * ceil_div(logical.back(), c0) + k / c0) * ceil_div(rows, 16) * 16 + r) * c0 + k % c0;
}

}  // namespace

Shape stored_shape(const Storage& storage, const Shape& logical) {
  const int64_t c0 = storage.c0;
  if (storage.format == Format::FRACTAL_NZ) return nz_shape(c0, logical);
  if (storage.format == Format::ND) return logical;
  const Ncdhw s(logical, 1);
  switch (storage.format) {
    case Format::NHWC:
      return {s.n, s.h, s.w, s.c};
    case Format::NDHWC:
      return {s.n, s.d, s.h, s.w, s.c};
    case Format::NC1HWC0:
      return {s.n, ceil_div(s.c, c0), s.h, s.w, c0};
    case Format::NDC1HWC0:
      return {s.n, s.d, ceil_div(s.c, c0), s.h, s.w, c0};
    case Format::FRACTAL_Z:
    case Format::FRACTAL_Z_3D: {
      const Tiles t(storage, s);
      if (!storage.unfolded) return {t.count * s.d * t.c1 * s.h * s.w, t.n1, 16, c0};
      if (storage.format == Format::FRACTAL_Z) return {t.count * t.c1, s.h, s.w, t.n1, 16, c0};
      return {t.count * s.d, t.c1, s.h, s.w, t.n1, 16, c0};
    }
    default:
      return logical;
  }
}

int64_t stored_offset(const Storage& storage, const Shape& logical, const Shape& index) {
  const int64_t c0 = storage.c0;
  if (storage.format == Format::FRACTAL_NZ) return nz_offset(c0, logical, index);
  if (storage.format == Format::ND) return leading_offset(logical, index, static_cast<int>(logical.size()));
  const Ncdhw s(logical, 1), i(index, 0);
  switch (storage.format) {
    case Format::NHWC:
    case Format::NDHWC:
      return (((i.n * s.d + i.d) * s.h + i.h) * s.w + i.w) * s.c + i.c;
    case Format::NC1HWC0:
    case Format::NDC1HWC0:
      return ((((i.n * s.d + i.d) * ceil_div(s.c, c0) + i.c / c0) * s.h + i.h) * s.w + i.w) * c0 + i.c % c0;
    case Format::FRACTAL_Z:
    case Format::FRACTAL_Z_3D: {
      const Tiles t(storage, s);
      const int64_t g = i.n / t.ng, ci = g % t.e * s.c + i.c, co = g % t.e * t.ng + i.n % t.ng;
      return ((((g / t.e * s.d + i.d) * t.c1 + ci / c0) * s.h + i.h) * s.w + i.w) * (16 * t.n1 * c0) + co * c0 +
             ci % c0;
    }
    default:
      return (((i.n * s.c + i.c) * s.d + i.d) * s.h + i.h) * s.w + i.w;
  }
}

Array pack(const Storage& storage, const Array& logical, double padding) {
  Array stored(stored_shape(storage, logical.shape), padding);
  Shape index(logical.shape.size());
  for (const double value : logical.values) {
    stored[stored_offset(storage, logical.shape, index)] = value;
    advance(index, logical.shape);
  }
  return stored;
}

Array unpack(const Storage& storage, const Array& stored, const Shape& logical) {
  Array result(logical);
  Shape index(logical.size());
  for (double& value : result.values) {
    value = stored[stored_offset(storage, logical, index)];
    advance(index, logical);
  }
  return result;
}

}  // namespace tilewright::reference
