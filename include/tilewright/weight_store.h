#pragma once

#include <cstddef>
#include <memory>
#include <optional>

namespace tilewright {

namespace detail {
class Forms;
}

/// Packed weights, within a limit, for any number of Networks: the parts of one model, at all its input sizes. A weight
/// is known by its values, so the same values are never packed twice while their form is kept. Copies of a store are
/// that store, and any thread may use it.
///
/// A form that a Network holds stays. Any other makes way for one that saves more time per byte, or that has been asked
/// for twice since it was last used. A weight with no form is packed as it runs, which gives the same bits.
class WeightStore {
 public:
  /// What the default limit allows beyond the size of the plain weights.
  static constexpr std::size_t default_allowance = 300'000'000;

  /// `plain_bytes` is the size of all the weights that it is to serve, which tells each Network its share.
  explicit WeightStore(std::size_t plain_bytes, std::optional<std::size_t> limit = {});

  [[nodiscard]] std::size_t plain_bytes() const;
  [[nodiscard]] std::size_t limit() const;
  /// Of the forms that it holds now.
  [[nodiscard]] std::size_t size_bytes() const;
  /// How many forms it has made.
  [[nodiscard]] std::size_t packings() const;
  /// Drops every form that no Network holds.
  void release() const;

  /// For the library's own use.
  [[nodiscard]] detail::Forms& forms() const { return *forms_; }

 private:
  std::shared_ptr<detail::Forms> forms_;
};

}  // namespace tilewright
