#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/plan_impl.h"
#include "tilewright/cuda.h"

namespace tilewright {
namespace detail {
namespace {

Index address_of(const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

bool meet(Range a, Range b) { return overlap(a, b).size() > 0; }

}  // namespace

Parameter weight_parameter(std::string_view name, const TensorDesc& desc, const Dims& axes) {
  // An axis of one index can stand anywhere.
  Dims order;
  for (const Index axis : axes) {
    if (desc.shape[static_cast<int>(axis)] != 1) order.push_back(axis);
  }
  return {name, desc, Parameter::weight, join("axes ", order)};
}

Parameter weight_parameter(std::string_view name, const TensorDesc& desc, Format format, const Dims& logical,
                           Index groups) {
  return {name, desc, Parameter::weight, join(name_of(format), " of ", logical, " in ", groups, " groups")};
}

Device device_of(const std::vector<Parameter>& parameters) {
  const Parameter& first = parameters.front();
  for (const Parameter& other : parameters) {
    if (!other.desc || other.desc->device == first.desc->device) continue;
    fail(first.name, " and ", other.name, " must be on one device, got ", *first.desc, " and ", *other.desc);
  }
  return first.desc->device;
}

PlanImpl::PlanImpl(std::string_view name, Isa isa, std::vector<Parameter> parameters, std::unique_ptr<Routine> routine)
    : name_(name),
      isa_(isa),
      device_(device_of(parameters)),
      parameters_(std::move(parameters)),
      routine_(std::move(routine)),
      needs_(routine_->needs()) {
  require(device_ == routine_->device(), "this operator does not run on a GPU, so its tensors must be on the CPU");
  spans_.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    spans_.push_back(parameter.desc ? byte_span(*parameter.desc) : Range{});
    if (parameter.role == Parameter::output) has_output_ |= spans_.back().size() > 0;
    if (parameter.role != Parameter::weight) continue;
    // A GPU's packed form is a copy of the stored tensor, which is right for any reading.
    packing_key_ = device_ == Device::cuda
                       ? join(*parameter.desc, " ", cuda::current_device())
                       : join(parameter.desc->shape, " read as ", parameter.reading, ", ", routine_->packing()->key());
  }
}

std::byte* PlanImpl::check_tensor(std::size_t position, const ConstTensor& tensor) const {
  const Parameter& parameter = parameters_[position];
  if (!parameter.desc) {
    require(tensor.data() == nullptr, parameter.name, " was given, but the plan has none");
    return nullptr;
  }
  const bool empty = spans_[position].size() == 0;
  require(empty || tensor.data() != nullptr, parameter.name, " is missing: its data is null");
  if (!same_view(tensor.desc(), *parameter.desc)) {
    throw Error(join(parameter.name, " must be as planned, ", *parameter.desc, ", got ", tensor.desc()),
                tensor.desc().dtype == parameter.desc->dtype ? Error::Kind::value : Error::Kind::type);
  }
  // Routines take null to mean left out, so an empty tensor gets an address. It is never read.
  alignas(cache_line) static std::byte nowhere;
  if (tensor.data() == nullptr) return &nowhere;
  if (!empty) check_address(parameter.name, tensor);
  return static_cast<std::byte*>(const_cast<void*>(tensor.data()));
}

void PlanImpl::check_overlaps(const Operands& operands, Workspace workspace, std::optional<Range> written) const {
  const auto bytes_of = [&](std::size_t position) {
    if (operands.data[position] == nullptr) return Range{};
    const bool narrowed = written && parameters_[position].role == Parameter::output;
    return shifted(narrowed ? *written : spans_[position], address_of(operands.data[position]));
  };
  const Range scratch = shifted({0, static_cast<Index>(workspace.size())}, address_of(workspace.data()));
  for (std::size_t first = 0; first < parameters_.size(); ++first) {
    const Parameter& parameter = parameters_[first];
    require(needs_.empty() || !meet(bytes_of(first), scratch), "the workspace must not overlap ", parameter.name);
    if (parameter.role != Parameter::output) continue;
    for (std::size_t second = 0; second < parameters_.size(); ++second) {
      if (second == first || !meet(bytes_of(first), bytes_of(second))) continue;
      const Parameter& other = parameters_[second];
      if (other.role == Parameter::read_in_place && operands.data[second] == operands.data[first] &&
          same_view(*parameter.desc, *other.desc)) {
        continue;
      }
      require(interleaved(*parameter.desc, *other.desc, operands.data[second] - operands.data[first]), parameter.name,
              " must not overlap ", other.name);
    }
  }
}

Operands PlanImpl::check(Arguments arguments, Workspace workspace, std::optional<Range> written) const {
  Operands operands;
  std::size_t position = 0;
  for (const Argument& argument : arguments) {
    if (argument.packed == nullptr) {
      operands.data[position] = check_tensor(position, argument.tensor);
    } else {
      const PackedData* packed = argument.packed->data_.get();
      require(packed != nullptr, "the packed ", parameters_[position].name, " has been moved from");
      require(packed->key == packing_key_, parameters_[position].name, " was packed for another plan: this one needs '",
              packing_key_, "', got '", packed->key, "'");
      if (device_ == Device::cuda) {
        operands.data[position] = packed->bytes.get() - spans_[position].begin;
      } else {
        operands.packed = packed->bytes.get();
      }
    }
    ++position;
  }
  check_overlaps(operands, workspace, written);
  for (position = 0; position < arguments.size(); ++position) {
    const Parameter& parameter = parameters_[position];
    if (parameter.role == Parameter::scale && spans_[position].size() > 0)
      check_scale_words(parameter.name, arguments[position].tensor);
  }
  return operands;
}

void PlanImpl::run(Arguments arguments, Workspace workspace, const Threads& threads) const {
  named(name_, [&] {
    const Operands operands = check(arguments, workspace);
    if (has_output_) routine_->run(operands, workspace, threads);
  });
}

PackedWeight PlanImpl::pack(const ConstTensor& weight, const Threads& threads) const {
  return named(name_, [&] {
    const auto parameter = std::ranges::find(parameters_, Parameter::weight, &Parameter::role);
    const auto position = static_cast<std::size_t>(parameter - parameters_.begin());
    std::byte* data = check_tensor(position, weight);
    if (device_ == Device::cuda) {
      // The GPU's routines read a weight as it lies, so its packed form is a copy.
      const auto size = static_cast<std::size_t>(spans_[position].size());
      auto packed = std::make_shared<PackedData>(PackedData{packing_key_, cuda::allocate(size), size});
      cuda::copy(packed->bytes.get(), data + spans_[position].begin, size, threads.stream());
      return PackedWeight(std::move(packed));
    }
    const Packing& packing = *routine_->packing();
    const auto size = static_cast<std::size_t>(packing.size());
    auto packed =
        std::make_shared<PackedData>(PackedData{packing_key_, {allocate(size).release(), FreeAligned()}, size});
    if (spans_[position].size() > 0) {
      packing.pack(data, packed->bytes.get(), threads);
    } else {
      // An empty batch with a stride of 0 would otherwise be read as one broadcast matrix.
      std::fill_n(packed->bytes.get(), size, std::byte{});
    }
    return PackedWeight(std::move(packed));
  });
}

}  // namespace detail

const std::string& PackedWeight::key() const { return data_->key; }
std::size_t PackedWeight::size_bytes() const { return data_->size; }

WorkspaceSize Plan::workspace(const Threads& threads) const { return facts().workspace(threads); }
Isa Plan::isa() const { return facts().isa(); }
Device Plan::device() const { return facts().device(); }
std::string_view Plan::algorithm() const { return facts().algorithm(); }
std::string Plan::tiles() const { return facts().tiles(); }
const detail::PlanImpl& Plan::impl() const { return static_cast<const detail::PlanImpl&>(facts()); }

PackedWeight WeightedPlan::pack(const ConstTensor& weight, const Threads& threads) const {
  return impl().pack(weight, threads);
}

const std::string& WeightedPlan::packing_key() const { return impl().packing_key(); }

std::size_t WeightedPlan::packed_bytes() const {
  const detail::Packing* packing = impl().routine().packing();
  return packing != nullptr ? static_cast<std::size_t>(packing->size()) : 0;
}

WorkspaceSize WeightedPlan::workspace_when_packed(const Threads& threads) const {
  detail::ScratchNeeds needs = impl().routine().needs();
  needs.shared = 0;
  return needs.total(threads.count());
}

}  // namespace tilewright
