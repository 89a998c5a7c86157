#include "runtime.h"

namespace tilewright::onnx {
namespace {

template <class T>
std::vector<T> items_of(const OrtOpAttr* attribute, OrtOpAttrType type) {
  std::size_t bytes = 0;
  // With no room it fails, and says how much it needs.
  if (OrtStatus* status = api->ReadOpAttr(attribute, type, nullptr, 0, &bytes)) api->ReleaseStatus(status);
  std::vector<T> items(bytes / sizeof(T));
  if (bytes > 0) check(api->ReadOpAttr(attribute, type, items.data(), bytes, &bytes));
  return items;
}

Attribute read_attribute(const OrtOpAttr* attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  // It has no name for some types, such as a sparse tensor, which no rule reads.
  if (OrtStatus* status = api->OpAttr_GetType(attribute, &type)) api->ReleaseStatus(status);
  if (type == ORT_OP_ATTR_INT) return items_of<std::int64_t>(attribute, type).at(0);
  if (type == ORT_OP_ATTR_FLOAT) return items_of<float>(attribute, type).at(0);
  if (type == ORT_OP_ATTR_INTS) return items_of<std::int64_t>(attribute, type);
  if (type != ORT_OP_ATTR_STRING) return {};
  std::vector<char> letters = items_of<char>(attribute, type);
  letters.push_back('\0');
  return std::string(letters.data());
}

void read_constant(const OrtValueInfo* given, bool copies, ValueInfo& value) {
  const auto* tensor = ask<const OrtValue*>(api->ValueInfo_GetInitializerValue, given);
  if (tensor == nullptr) return;
  value.is_constant = true;
  value.shape = shape_of(tensor);
  const auto* data = static_cast<const std::byte*>(ask<const void*>(api->GetTensorData, tensor));
  const std::size_t size = value.type == ValueInfo::Type::floats ? sizeof(float) : sizeof(std::int64_t);
  const auto copy = copies ? std::make_shared<std::vector<std::byte>>(data, data + value.count() * size) : nullptr;
  value.data = {copy, copies ? copy->data() : data};
}

/// Null unless it is known to be a tensor.
const OrtTensorTypeAndShapeInfo* tensor_info_of(const OrtValueInfo* value) {
  const OrtTypeInfo* type = nullptr;
  if (OrtStatus* status = api->GetValueInfoTypeInfo(value, &type)) api->ReleaseStatus(status);
  if (type == nullptr || ask<ONNXType>(api->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return nullptr;
  return ask<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type);
}

ValueInfo read_value(const OrtValueInfo* given, bool copies) {
  ValueInfo value{.name = name_of(given),
                  .is_outer = ask<bool>(api->ValueInfo_IsFromOuterScope, given),
                  .is_output = ask<bool>(api->ValueInfo_IsGraphOutput, given)};
  const OrtTensorTypeAndShapeInfo* info = tensor_info_of(given);
  if (info == nullptr) return value;
  const auto element = ask<ONNXTensorElementDataType>(api->GetTensorElementType, info);
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) value.type = ValueInfo::Type::floats;
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) value.type = ValueInfo::Type::integers;
  // A scalar cannot be told from a tensor of unknown rank.
  if (Integers shape = shape_of(info); !shape.empty()) value.shape = std::move(shape);
  if (value.type != ValueInfo::Type::other && ask<bool>(api->ValueInfo_IsConstantInitializer, given))
    read_constant(given, copies, value);
  return value;
}

}  // namespace

Model read_model(const OrtGraph* graph, bool copies) {
  Model model;
  std::map<std::string, ValueId> ids;
  const auto add = [&](const std::vector<const OrtValueInfo*>& values, std::vector<ValueId>& to) {
    for (const OrtValueInfo* value : values) {
      if (value == nullptr) {
        to.push_back(absent);
        continue;
      }
      const auto [found, is_new] = ids.emplace(name_of(value), model.values.size());
      if (is_new) model.values.push_back(read_value(value, copies));
      to.push_back(found->second);
    }
  };
  for (const OrtNode* given : list<OrtNode>(graph, api->Graph_GetNumNodes, api->Graph_GetNodes)) {
    const std::string domain = ask<const char*>(api->Node_GetDomain, given);
    Node node{.operation = (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") +
                           ask<const char*>(api->Node_GetOperatorType, given),
              .name = ask<const char*>(api->Node_GetName, given),
              .version = ask<int>(api->Node_GetSinceVersion, given),
              .sources = {model.nodes.size()}};
    add(list<OrtValueInfo>(given, api->Node_GetNumInputs, api->Node_GetInputs), node.inputs);
    add(list<OrtValueInfo>(given, api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs), node.inputs);
    add(list<OrtValueInfo>(given, api->Node_GetNumOutputs, api->Node_GetOutputs), node.outputs);
    for (const OrtOpAttr* each : list<OrtOpAttr>(given, api->Node_GetNumAttributes, api->Node_GetAttributes))
      node.attributes[ask<const char*>(api->OpAttr_GetName, each)] = read_attribute(each);
    if (node.name.empty() && !node.outputs.empty() && node.outputs[0] != absent)
      node.name = model.values[node.outputs[0]].name;
    model.nodes.push_back(std::move(node));
  }
  return model;
}

}  // namespace tilewright::onnx
