#include "tilewright/format.h"

#include <array>
#include <numeric>
#include <string>

#include "core/check.h"
#include "core/format_layout.h"
#include "core/tensor_checks.h"

namespace tilewright {
namespace {

using detail::ceil_div;
using detail::checked_mul;
using detail::Index;
using detail::require;

constexpr Index row_block = 16;

/// A format is a string with one letter per stored axis. A capital is a whole logical axis, or the number of its blocks
/// if the same letter also appears in lower case, which is the position inside a block. '*' is all the leading axes.
struct Spelling {
  std::string_view name;
  std::string_view logical;
  std::string_view stored;
};

constexpr std::array<Spelling, 10> spellings{{
    {"ND", "*", "*"},
    {"NCHW", "NCHW", "NCHW"},
    {"NHWC", "NCHW", "NHWC"},
    {"NC1HWC0", "NCHW", "NCHWc"},
    {"NCDHW", "NCDHW", "NCDHW"},
    {"NDHWC", "NCDHW", "NDHWC"},
    {"NDC1HWC0", "NCDHW", "NDCHWc"},
    {"FRACTAL_Z", "NCHW", "CHWNnc"},
    {"FRACTAL_Z_3D", "NCDHW", "DCHWNnc"},
    {"FRACTAL_NZ", "*NC", "*CNnc"},
}};

const Spelling& spelling_of(Format format) {
  const auto index = static_cast<std::size_t>(format);
  require(index < spellings.size(), "unknown format ", index);
  return spellings[index];
}

struct StoredAxis {
  int logical;
  Index extent;
};

/// The unfolded stored axes of one set, outermost first.
std::vector<StoredAxis> stored_axes(const Spelling& spelling, const Dims& logical, Index c0) {
  const bool open = spelling.logical.front() == '*';
  const int letters = static_cast<int>(spelling.logical.size()) - (open ? 1 : 0);
  const int leading = logical.size() - letters;
  require(open ? leading >= 0 : leading == 0, spelling.name, " needs a logical shape of rank ", letters,
          open ? " or more" : "", ", got ", logical);
  std::vector<StoredAxis> axes;
  axes.reserve(max_rank);
  for (int axis = 0; axis < leading; ++axis) axes.push_back({axis, logical[axis]});
  for (const char letter : spelling.stored.substr(open ? 1 : 0)) {
    const bool inside = letter == 'c' || letter == 'n';
    const char capital = inside ? static_cast<char>(letter - 'a' + 'A') : letter;
    const bool blocked = spelling.stored.find(static_cast<char>(capital - 'A' + 'a')) != std::string_view::npos;
    const int axis = logical.size() - static_cast<int>(spelling.logical.size() - spelling.logical.find(capital));
    const Index block = capital == 'C' ? c0 : row_block;
    axes.push_back({axis, inside ? block : ceil_div(logical[axis], blocked ? block : 1)});
  }
  return axes;
}

/// How a logical tensor is stored, before strides come in.
struct Storage {
  Storage(Format format, const Dims& logical, Index c0, Index groups) : folds(detail::is_fractal_z(format)) {
    const Spelling& spelling = spelling_of(format);
    detail::check_desc("the logical shape", TensorDesc(DType::u8, logical));
    require(!is_blocked(format) || (c0 >= 1 && c0 <= 65536), "C0 must be from 1 to 65536, got ", c0);
    require(groups >= 1 && groups <= detail::max_elements, "groups must be from 1 to 2^48, got ", groups);
    Dims set = format == Format::FRACTAL_NZ && logical.size() == 1 ? Dims{1, logical[0]} : logical;
    if (folds && groups > 1 && logical.size() >= 2) {
      require(logical[0] % groups == 0, "groups must divide the output channels, got ", groups, " and ", logical[0]);
      const Index outputs = logical[0] / groups;
      groups_per_set =
          std::min(groups, std::lcm(c0 / std::gcd(logical[1], c0), row_block / std::gcd(outputs, row_block)));
      sets = ceil_div(groups, groups_per_set);
      set[0] = groups_per_set * outputs;
      set[1] = checked_mul(groups_per_set, logical[1]);
    }
    axes = stored_axes(spelling, set, c0);
    rank = set.size();
  }

  /// The number of leading axes that FRACTAL_Z formats store as one.
  [[nodiscard]] int folded_axes() const { return folds ? static_cast<int>(axes.size()) - 3 : 1; }

  /// The stored shape with the first `folded` axes, and the sets, taken as one.
  [[nodiscard]] Dims shape(int folded) const {
    Dims dims;
    int position = 0;
    for (const StoredAxis& axis : axes) {
      if (position == 0) dims.push_back(sets);
      if (position++ < folded) {
        dims[0] = checked_mul(dims[0], axis.extent);
      } else {
        dims.push_back(axis.extent);
      }
    }
    return dims;
  }

  bool folds;
  std::vector<StoredAxis> axes;
  int rank = 0;
  Index groups_per_set = 1;
  Index sets = 1;
};

}  // namespace

std::string_view name_of(Format format) { return spelling_of(format).name; }

Format parse_format(std::string_view name) {
  if (name == "NZ") return Format::FRACTAL_NZ;
  std::string known;
  for (std::size_t index = 0; index < spellings.size(); ++index) {
    if (spellings[index].name == name) return static_cast<Format>(index);
    known += detail::join(index > 0 ? ", " : "", spellings[index].name);
  }
  detail::fail("unknown format '", name, "'; the formats are ", known);
}

bool is_blocked(Format format) { return spelling_of(format).stored.back() == 'c'; }

Dims stored_shape(Format format, const Dims& logical, std::int64_t c0, std::int64_t groups) {
  const Storage storage(format, logical, c0, groups);
  return storage.shape(storage.folded_axes());
}

Dims logical_shape(Format format, const Dims& stored) {
  const Spelling& spelling = spelling_of(format);
  require(!is_blocked(format), spelling.name, " is padded, so its logical shape must be given");
  if (format == Format::ND) return stored;
  require(stored.size() == static_cast<int>(spelling.stored.size()), spelling.name, " needs rank ",
          spelling.stored.size(), ", got shape ", stored);
  Dims logical;
  for (const char letter : spelling.logical) logical.push_back(stored[static_cast<int>(spelling.stored.find(letter))]);
  return logical;
}

detail::FormatLayout detail::layout_of(std::string_view name, const TensorDesc& stored, Format format,
                                       const Dims& logical, Index groups) {
  check_desc(name, stored);
  const Storage storage(format, logical, stored.rank() > 0 ? stored.shape.back() : 1, groups);
  const int count = static_cast<int>(storage.axes.size());
  const int folded = stored.rank() == count ? 1 : storage.folded_axes();
  const Dims expected = storage.shape(folded);
  require(stored.shape == expected, name, " must have shape ", expected, " to hold ", logical, " as ", name_of(format),
          ", got ", stored.shape);

  FormatLayout layout;
  layout.axes.resize(static_cast<std::size_t>(storage.rank));
  Index leading_stride = count > 0 && stored.shape[0] > 1 ? stored.strides[0] : 0;
  for (int position = count - 1; position >= 0; --position) {
    const StoredAxis& axis = storage.axes[static_cast<std::size_t>(position)];
    const Index stride = position < folded ? leading_stride : stored.strides[position - folded + 1];
    layout.axes[static_cast<std::size_t>(axis.logical)].nest_in({axis.extent, stride});
    if (position < folded) leading_stride = checked_mul(leading_stride, axis.extent);
  }
  if (storage.rank > logical.size()) {
    // A vector is the first row of a matrix. Its padding rows follow it as a second axis.
    std::swap(layout.axes[0], layout.axes[1]);
  }
  if (groups > 1 && logical.size() >= 2) {
    layout.groups_per_set = storage.folds ? storage.groups_per_set : groups;
    layout.set_stride = leading_stride;
    layout.group_outputs = logical[0] / groups;
    layout.group_inputs = storage.folds ? logical[1] : 0;
  }
  return layout;
}

}  // namespace tilewright
