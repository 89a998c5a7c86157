#pragma once

#include "reference/array.h"

namespace tilewright::reference {

/// Each shape has one value per axis of the map. An empty shift is none.
struct Windows {
  Shape size{};
  Shape window{};
  Shape shift{};
  bool roll_first = false;
};

/// [windows of one map, tokens]: each token's position in the map, or -1 for padding.
Array token_sources(const Windows& windows);

/// [windows of one map, tokens]: numbers that are equal for tokens that may attend to each other.
Array token_regions(const Windows& windows);

}  // namespace tilewright::reference
