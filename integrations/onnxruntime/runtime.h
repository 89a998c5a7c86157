// Calling ONNX Runtime, through the table that it hands over.
#pragma once

#include <onnxruntime_c_api.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "model.h"

namespace tilewright::onnx {

/// Nothing newer is used, so that one library serves 1.23 and all later releases, whichever headers built it.
inline constexpr std::uint32_t api_version = 23;

/// Set before anything else is called.
inline const OrtApi* api = nullptr;

inline void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, api->ReleaseStatus);
  throw std::runtime_error(api->GetErrorMessage(status));
}

/// The result of a function that gives it through its last argument.
template <class Result, class Function, class... Args>
Result ask(Function function, Args... args) {
  Result result{};
  check(function(args..., &result));
  return result;
}

/// The items of a list, from the pair of functions that count and fetch them.
template <class Item, class Owner, class Count, class Fetch>
std::vector<const Item*> list(const Owner* owner, Count count, Fetch fetch) {
  std::vector<const Item*> items(ask<std::size_t>(count, owner));
  if (!items.empty()) check(fetch(owner, items.data(), items.size()));
  return items;
}

inline std::string name_of(const OrtValueInfo* value) { return ask<const char*>(api->GetValueInfoName, value); }

inline Integers shape_of(const OrtTensorTypeAndShapeInfo* info) {
  Integers shape(ask<std::size_t>(api->GetDimensionsCount, info));
  check(api->GetDimensions(info, shape.data(), shape.size()));
  return shape;
}

inline Integers shape_of(const OrtValue* value) {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> info(
      ask<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, value), api->ReleaseTensorTypeAndShapeInfo);
  return shape_of(info.get());
}

/// Its nodes are numbered as Graph_GetNodes lists them. Without `copies`, its constants last only as long as the graph.
Model read_model(const OrtGraph* graph, bool copies);

}  // namespace tilewright::onnx
