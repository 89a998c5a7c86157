// Memory that shows whether it has been written to, without being read.
//
// It is a private mapping of a file that nothing can open. The first write to a page, by any means, makes Linux copy
// it, and /proc/self/pagemap tells the file's pages from such copies. That is quickest for pages that have not even
// been read, so a second mapping, the *original*, is there for reading.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "module.h"

#ifdef __linux__
#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tilewright::python {
namespace {

struct Mapping {
  std::size_t size;
  nb::object original;  ///< an array; null for an original itself
};

/// By address. The GIL guards it, and arrays may outlive static objects.
std::map<std::uintptr_t, Mapping>& mappings = *new std::map<std::uintptr_t, Mapping>;

using Twins = std::array<void*, 2>;

#ifdef __linux__
class File {
 public:
  explicit File(long number) : number(static_cast<int>(number)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (number >= 0) close(number);
  }

  const int number;  ///< negative if it could not be opened, and then every call on it fails
};

void unmap(void* start, std::size_t size) { munmap(start, size); }

/// Nothing if the system refuses.
std::optional<Twins> map_copies(const void* bytes, std::size_t size) {
  const File file(syscall(SYS_memfd_create, "tilewright", MFD_CLOEXEC));
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = write(file.number, static_cast<const std::byte*>(bytes) + done, size - done);
    if (count <= 0) return {};
    done += static_cast<std::size_t>(count);
  }
  const auto map = [&] { return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.number, 0); };
  void* first = map();
  if (first == MAP_FAILED) return {};
  if (void* second = map(); second != MAP_FAILED) return Twins{first, second};
  unmap(first, size);
  return {};
}

/// It is not kept open, because a forked child would then see its parent's pages.
class PageMap {
 public:
  [[nodiscard]] bool is_unwritten(std::uintptr_t address, std::size_t size) const {
    constexpr std::uint64_t present = 1ULL << 63, swapped = 1ULL << 62, of_a_file = 1ULL << 61;
    const auto page = static_cast<std::size_t>(getpagesize());
    std::array<std::uint64_t, 4096> entries;
    for (std::size_t at = address / page, end = (address + size - 1) / page + 1; at < end; at += entries.size()) {
      const std::size_t count = std::min(entries.size(), end - at);
      const std::size_t bytes = count * sizeof entries[0];
      const ssize_t got = pread(file_.number, entries.data(), bytes, static_cast<off_t>(at * sizeof entries[0]));
      const auto is_copy = [](std::uint64_t entry) {
        return (entry & (present | swapped)) != 0 && (entry & of_a_file) == 0;
      };
      if (got != static_cast<ssize_t>(bytes) || std::any_of(entries.begin(), entries.begin() + count, is_copy))
        return false;
    }
    return true;
  }

 private:
  File file_{open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)};
};
#else
std::optional<Twins> map_copies(const void* /*bytes*/, std::size_t /*size*/) { return {}; }
void unmap(void* /*start*/, std::size_t /*size*/) {}

struct PageMap {
  [[nodiscard]] bool is_unwritten(std::uintptr_t /*address*/, std::size_t /*size*/) const { return false; }
};
#endif

/// A sandbox or an emulator may offer a page map that says nothing.
bool writes_show() {
  const char byte = 0;
  const std::optional<Twins> twins = map_copies(&byte, 1);
  if (!twins) return false;
  void* start = (*twins)[0];
  const PageMap pages;
  const bool was_unwritten = pages.is_unwritten(reinterpret_cast<std::uintptr_t>(start), 1);
  *static_cast<volatile char*>(start) = 1;
  const bool shows = was_unwritten && !pages.is_unwritten(reinterpret_cast<std::uintptr_t>(start), 1);
  for (void* each : *twins) unmap(each, 1);
  return shows;
}

/// An array that owns the mapping.
nb::object array_of(void* start, Mapping mapping) {
  const std::size_t size = mapping.size;
  mappings.emplace(reinterpret_cast<std::uintptr_t>(start), std::move(mapping));
  const nb::capsule owner(start, [](void* first) noexcept {
    unmap(first, mappings.extract(reinterpret_cast<std::uintptr_t>(first)).mapped().size);
  });
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(start, {size}, owner));
}

nb::object sealed_copy(nb::handle value) {
  static const bool works = writes_show();
  const Array array = import_array({"_sealed_copy", "an array", value}, Access::read);
  const TensorDesc& desc = array.tensor.desc();
  const auto size = static_cast<std::size_t>(desc.element_count() * size_of(desc.dtype));
  const std::optional<Twins> twins = works ? map_copies(array.tensor.data(), size) : std::nullopt;
  return twins ? array_of((*twins)[0], {size, array_of((*twins)[1], {size, {}})}) : nb::none();
}

nb::list originals(const nb::list& addresses) {
  std::optional<PageMap> pages;
  nb::list answers;
  for (const nb::handle address : addresses) {
    const auto found = mappings.find(nb::cast<std::uintptr_t>(address));
    const bool is_copy = found != mappings.end() && found->second.original.is_valid();
    if (is_copy && !pages) pages.emplace();
    answers.append(is_copy && pages->is_unwritten(found->first, found->second.size) ? found->second.original
                                                                                    : nb::none());
  }
  return answers;
}

const Definition definition([](nb::module_& module) {
  module.def("_sealed_copy", sealed_copy,
             "The bytes of a dense array on the CPU, or None where writes would not show.");
  module.def("_originals", originals,
             "For each address, the original of the unwritten copy that starts there, or None.");
});

}  // namespace
}  // namespace tilewright::python
