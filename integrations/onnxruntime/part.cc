#include "part.h"

namespace tilewright::onnx {
namespace {

constexpr std::size_t most_plans = 8;

Threads threads_of(const OrtKernelContext* context, int count) {
  return Threads(count, [context](int tasks, const std::function<void(int)>& task) {
    const auto call = [](void* given, std::size_t index) {
      (*static_cast<const std::function<void(int)>*>(given))(static_cast<int>(index));
    };
    check(api->KernelContext_ParallelFor(context, call, static_cast<std::size_t>(tasks), 0,
                                         const_cast<std::function<void(int)>*>(&task)));
  });
}

bool lacks_forms(const std::optional<Network>& network) {
  return network && std::ranges::any_of(network->steps(), [](const NetworkStep& step) {
           return step.operation.starts_with("conv") && step.packed_bytes == 0;
         });
}

}  // namespace

Part::Part(const OrtGraph* graph, const OrtNode* fused, const Settings& settings)
    : model_(read_model(graph, true)), settings_(settings) {
  std::map<std::string, ValueId> ids;
  for (ValueId id = 0; id < model_.values.size(); ++id) ids[model_.values[id].name] = id;
  for (const OrtValueInfo* input : list<OrtValueInfo>(fused, api->Node_GetNumInputs, api->Node_GetInputs)) {
    const ValueId id = ids.at(name_of(input));
    const ValueInfo& value = model_.values[id];
    inputs_.push_back(value.is_constant || value.type == ValueInfo::Type::other ? absent : id);
  }
  for (const OrtValueInfo* output : list<OrtValueInfo>(fused, api->Node_GetNumOutputs, api->Node_GetOutputs)) {
    outputs_.push_back(ids.at(name_of(output)));
    model_.values[outputs_.back()].is_output = true;
  }
  find_idioms(model_);
  // What was found in the whole graph must be found in this part of it.
  for (const Node& node : model_.nodes) require(has_rule(model_, node), "a claimed node has no rule");
}

std::size_t Part::weight_bytes() const {
  std::size_t bytes = 0;
  for (const ValueInfo& value : model_.values) {
    if (value.is_constant && value.shape->size() > 1) bytes += value.count() * sizeof(float);
  }
  return bytes;
}

std::shared_ptr<const Part::Plan> Part::make_plan(const Key& key, const WeightStore& store,
                                                  const Threads& threads) const {
  const auto plan = std::make_shared<Plan>(Plan{key, {model_, settings_.algorithm}});
  Translation& t = plan->translation;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index] == absent) continue;
    const auto& [shape, values] = key[index];
    holds_floats(inputs_[index]) ? t.add_input(inputs_[index], shape)
                                 : t.add_input(inputs_[index], Known{shape, values});
  }
  for (const Node& node : model_.nodes) t.add(node);
  for (const ValueId output : outputs_) {
    if (holds_floats(output)) t.graph.output(t.value_of(output));
    plan->outputs.push_back(holds_floats(output) ? Known{t.shape_of(t.value_of(output))} : t.known_of(output));
  }
  if (std::ranges::any_of(outputs_, [&](ValueId id) { return holds_floats(id); }))
    plan->network.emplace(t.graph, NetworkOptions{.store = store, .borrows = true, .threads = threads});
  return plan;
}

std::string Part::run(OrtKernelContext* context, const WeightStore& store) const {
  Key key(inputs_.size());
  std::vector<ConstTensor> inputs;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index] == absent) continue;
    const auto* value = ask<const OrtValue*>(api->KernelContext_GetInput, context, index);
    const void* data = ask<const void*>(api->GetTensorData, value);
    const Integers& shape = key[index].first = shape_of(value);
    if (holds_floats(inputs_[index])) {
      inputs.emplace_back(data, TensorDesc(DType::f32, Dims(shape)));
    } else {
      const auto* first = static_cast<const std::int64_t*>(data);
      key[index].second.assign(first, first + product_of(shape));
    }
  }

  const Threads threads = threads_of(context, settings_.threads);
  std::string description;
  std::shared_ptr<const Plan> plan;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = std::ranges::find(plans_, key, &Plan::key); found != plans_.end()) {
      std::rotate(found, found + 1, plans_.end());
    } else {
      if (plans_.size() == most_plans) plans_.erase(plans_.begin());
      plans_.push_back(make_plan(key, store, threads));
      // A network holds its packed weights in the store, where the new one may need their room.
      if (plans_.size() > 1 && store.limit() > 0 && lacks_forms(plans_.back()->network)) {
        plans_.clear();
        plans_.push_back(make_plan(key, store, threads));
      }
      if (plans_.back()->network) description = plans_.back()->network->describe();
    }
    plan = plans_.back();
  }

  std::vector<Tensor> outputs;
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    const Known& known = plan->outputs[index];
    auto* value = ask<OrtValue*>(api->KernelContext_GetOutput, context, index, known.shape.data(), known.shape.size());
    void* data = ask<void*>(api->GetTensorMutableData, value);
    if (holds_floats(outputs_[index])) outputs.emplace_back(data, TensorDesc(DType::f32, Dims(known.shape)));
    std::ranges::copy(known.values, static_cast<std::int64_t*>(data));
  }
  if (plan->network) plan->network->run(inputs, outputs, threads);
  return description;
}

}  // namespace tilewright::onnx
