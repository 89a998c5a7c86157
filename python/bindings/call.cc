#include "call.h"

#include <bit>
#include <utility>

#include "dlpack_array.h"
#include "numpy_array.h"
#include "torch_array.h"

namespace tilewright::python {
namespace {

constexpr std::size_t max_cached_plans = 1024;
constexpr std::size_t usual_key_bytes = 512;

bool is_sequence(nb::handle value) {
  if (PySequence_Check(value.ptr()) == 0 || nb::isinstance<nb::str>(value)) return false;
  if (PySequence_Size(value.ptr()) >= 0) return true;
  PyErr_Clear();  // an array of no axes
  return false;
}

bool tf32_allowed = false;

const Definition definition([](nb::module_& module) {
  module.def(
      "allow_tf32", [](nb::handle allowed) { tf32_allowed = Call("allow_tf32").flag("allowed", allowed); }, "allowed"_a,
      "Lets a GPU round the float32 factors of matmuls and convolutions to 11 bits, to use its tensor cores.");
  module.def("_cached_plan_count", [] { return plans().entries().size(); });
});

}  // namespace

PlanCache& plans() {
  // Never destroyed: a daemon thread may still be planning when the process exits.
  static auto* const cache = new PlanCache(max_cached_plans);
  return *cache;
}

Call::Call(const char* function) : function_(function) {
  follow_torch_threads();
  key_.reserve(usual_key_bytes);
  key_.append(function).push_back('\0');
}

ConstTensor Call::input(const char* name, nb::handle value) {
  const Constant* constant = as_constant(value);
  if (constant != nullptr && constant->gpu()) argument(name, value).check_gpu(*constant->gpu());
  Array array = constant != nullptr ? constant->array() : import_array(argument(name, value), Access::read);
  if (dry_run_ != nullptr) array.tensor = {nullptr, {array.tensor.desc().dtype, array.tensor.desc().shape}};
  if (!first_.is_valid()) {
    first_ = value;
    kind_ = array.kind;
    device_ = array.tensor.desc().device;
    if (device_ == Device::cuda) remember(cuda::current_device());
  }
  return hold(std::move(array));
}

OptionalInput Call::optional_input(const char* name, nb::handle value) {
  if (!given(value)) return {};
  const ConstTensor tensor = input(name, value);
  return {tensor.desc(), tensor};
}

bool Call::flag(const char* name, nb::handle value) {
  if (value.is_none() || PyNumber_Check(value.ptr()) == 0 || is_sequence(value)) {
    argument(name, value).fail_type("a bool");
  }
  const bool set = static_cast<bool>(nb::bool_(value));
  remember(set ? 1 : 0);
  return set;
}

bool Call::tf32() {
  key_.push_back(tf32_allowed ? '1' : '0');
  return tf32_allowed;
}

std::int64_t Call::integer(const char* name, nb::handle value) {
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) {
    PyErr_Clear();
    argument(name, value).fail_type("an integer");
  }
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) argument(name, value).fail("must fit in 64 bits, got " + to_text(index));
  remember(number);
  return number;
}

std::optional<std::int64_t> Call::optional_integer(const char* name, nb::handle value) {
  return given(value) ? std::optional(integer(name, value)) : std::nullopt;
}

double Call::real(const char* name, nb::handle value) {
  double number = 0;
  if (!nb::try_cast(value, number)) argument(name, value).fail_type("a number");
  remember(std::bit_cast<std::int64_t>(number));
  return number;
}

std::string_view Call::text(const char* name, nb::handle value) {
  if (!nb::isinstance<nb::str>(value)) argument(name, value).fail_type("a string");
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (characters == nullptr) {
    PyErr_Clear();
    argument(name, value).fail(std::string("is not valid Unicode: ") + nb::repr(value).c_str());
  }
  remember(size);
  key_.append(characters, size);
  return {characters, static_cast<std::size_t>(size)};
}

Format Call::format(const char* name, nb::handle value) {
  const std::string_view format_name = text(name, value);
  try {
    return parse_format(format_name);
  } catch (const Error& error) {
    argument(name, value).fail(std::string("is not a format (") + error.what() + ")");
  }
}

Dims Call::dims(const char* name, nb::handle value) {
  if (!is_sequence(value)) argument(name, value).fail_type("a sequence of integers");
  argument(name, value).check_rank(nb::len(value));
  Dims values;
  for (const nb::handle item : items(value)) values.push_back(integer(name, item));
  return values;
}

std::optional<Dims> Call::optional_dims(const char* name, nb::handle value) {
  return given(value) ? std::optional(dims(name, value)) : std::nullopt;
}

Dims Call::per_axis(const char* name, nb::handle value, int count) {
  const bool listed = is_sequence(value);
  remember(listed ? 1 : 0);
  Dims values = listed ? dims(name, value) : Dims{integer(name, value)};
  if (values.size() != 1 && values.size() != count) {
    argument(name, value).fail("must have 1 or " + std::to_string(count) + " values, got " + to_string(values));
  }
  while (values.size() < count) values.push_back(values[0]);
  return values;
}

nb::tuple Call::items(nb::handle value) {
  nb::tuple all = is_sequence(value) ? nb::tuple(value) : nb::tuple();
  remember(static_cast<std::int64_t>(all.size()));
  return all;
}

Output Call::output(nb::handle out, const TensorDesc& fresh, nb::handle out_dtype, const char* name) {
  const DType dtype = out_dtype.is_none() ? fresh.dtype : import_dtype(argument("out_dtype", out_dtype));
  nb::object object = nb::borrow(out);
  if (out.is_none()) {
    const TensorDesc desc = TensorDesc(dtype, fresh.shape, fresh.strides).on(device_);
    if (dry_run_ != nullptr) {
      dry_run_->results.push_back(desc);
      return {hold({{nullptr, desc}}), object, kind_, false};
    }
    if (device_ == Device::cuda || kind_ == ArrayKind::torch) {
      Array array = kind_ == ArrayKind::torch ? new_torch(desc) : new_gpu_array(desc, 0, desc.element_count());
      object = array.lease;
      return {hold(std::move(array)), std::move(object), kind_, false};
    }
    object = new_numpy(desc);
  }
  Array array = import_array(argument(name, object), Access::write);
  const DType actual = array.tensor.desc().dtype;
  if (!out_dtype.is_none() && actual != dtype) {
    argument(name, out).fail("is " + std::string(name_of(actual)) + ", but out_dtype is " + std::string(name_of(dtype)),
                             Error::Kind::type);
  }
  const ArrayKind kind = array.kind;
  return {hold(std::move(array)), std::move(object), kind, !out.is_none()};
}

Weight Call::weight(const WeightedPlan& plan, nb::handle value, const ConstTensor& tensor) {
  Constant* constant = as_constant(value);
  if (constant == nullptr || plan.device() == Device::cuda) return tensor;
  // The call keeps its own share, because another thread may push this form out of the Constant during the run.
  return packed_.emplace_front(constant->packed_for(plan));
}

nb::object Call::result(const Output& output) const {
  if (output.given) {
    if (output.kind == ArrayKind::torch) mark_torch_written(output.object);
    return output.object;
  }
  if (kind_ == ArrayKind::dlpack) return dlpack_result(first_, output.object);
  return kind_ == ArrayKind::numpy ? numpy_result(output.object) : output.object;
}

std::optional<Array> Call::torch_workspace(const Plan& plan) const {
  if (device_ != Device::cuda || kind_ != ArrayKind::torch) return {};
  const auto bytes = static_cast<std::int64_t>(plan.workspace().most);
  if (bytes == 0) return {};
  try {
    return new_torch(TensorDesc(DType::u8, {bytes}).on(Device::cuda));
  } catch (const nb::python_error& error) {
    // The library's own pool then tries, and raises the MemoryError that is promised.
    if (!error.matches(PyExc_RuntimeError)) throw;
    return {};
  }
}

Tensor Call::hold(Array&& array) {
  waits_ |= array.kind == ArrayKind::dlpack && array.tensor.desc().device == Device::cuda;
  if (array.lease.is_valid()) leases_.push_front(std::move(array.lease));
  remember(array.tensor.desc());
  return array.tensor;
}

void Call::remember(std::int64_t value) { key_.append(reinterpret_cast<const char*>(&value), sizeof value); }

void Call::remember(const TensorDesc& desc) {
  key_.push_back(static_cast<char>(desc.dtype));
  key_.push_back(static_cast<char>(desc.rank()));
  key_.push_back(static_cast<char>(desc.device));
  for (const Dims* dims : {&desc.shape, &desc.strides}) {
    key_.append(reinterpret_cast<const char*>(dims->begin()), dims->size() * sizeof(std::int64_t));
  }
}

bool Call::given(nb::handle value) {
  key_.push_back(value.is_none() ? '0' : '1');
  return !value.is_none();
}

}  // namespace tilewright::python
