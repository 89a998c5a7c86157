#pragma once

#include <optional>
#include <vector>

#include "call.h"
#include "tilewright/graph.h"

namespace tilewright::python {

/// A Graph, and the arrays that its nodes point into.
struct OwningGraph {
  /// None gives a tensor that is left out. Unless the graph borrows, the result is a snapshot.
  ConstTensor keep(Call& call, const char* name, nb::handle value);

  bool borrows = false;
  Graph graph{};
  std::vector<nb::object> arrays{};
  bool has_inputs = false;
  bool channels_last = false;  ///< whether the first input is
};

// These add the method of that name, which shares its arguments with a function.
void define_layer(nb::class_<OwningGraph>& graph);
void define_swin_block(nb::class_<OwningGraph>& graph);

}  // namespace tilewright::python
