// oneDNN from C++. Primitives, scratch memory and constant weights, in the format that each primitive prefers, are made
// before the timing. Where the case's layout is not oneDNN's favourite, both ways are offered: the primitive on that
// layout, and the primitive on another between two reorders.
#include <algorithm>
#include <array>
#include <dnnl.hpp>
#include <numeric>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "serve.h"

namespace {

using bench::Index;
using bench::Job;
using bench::Routes;
using dnnl::memory;
using Desc = memory::desc;
using Tag = memory::format_tag;
using Type = memory::data_type;
using Arguments = std::unordered_map<int, memory>;

const dnnl::engine& cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Type type_of(const bench::Array& array) {
  static const std::map<std::string, Type> types{{"float32", Type::f32},   {"float16", Type::f16},
                                                 {"bfloat16", Type::bf16}, {"int8", Type::s8},
                                                 {"uint8", Type::u8},      {"int32", Type::s32}};
  return types.at(array.dtype);
}

memory wrap(const bench::Array& array) { return {{array.shape, type_of(array), array.strides}, cpu(), array.data()}; }

Desc with_tag(const memory& like, Tag tag) {
  return {like.get_desc().get_dims(), like.get_desc().get_data_type(), tag};
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

/// Primitives that run one after another.
class Chain {
 public:
  void operator()() {
    for (const auto& [primitive, arguments] : steps_) {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive.get(), stream_.get(), static_cast<int>(arguments.size()), arguments.data()),
          "a primitive failed");
    }
    stream_.wait();
  }

  void add(const dnnl::primitive_desc_base& plan, Arguments arguments) {
    arguments[DNNL_ARG_SCRATCHPAD] = memory(plan.scratchpad_desc(), cpu());
    // The C interface takes the arguments as they are, where the C++ one would allocate a list on each call.
    auto& step = steps_.emplace_back(dnnl::primitive(plan.get()), std::vector<dnnl_exec_arg_t>());
    for (const auto& [role, data] : arguments) step.second.push_back({role, owned_.emplace_back(data).get()});
  }

  void reorder(const memory& from, const memory& to) {
    add(dnnl::reorder::primitive_desc(from, to, attributes()), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  /// `data` in the layout `wanted`, through a reorder on each run if it lies otherwise.
  memory input(const memory& data, const Desc& wanted) {
    if (data.get_desc() == wanted) return data;
    memory copy(wanted, cpu());
    reorder(data, copy);
    return copy;
  }

  /// Adds a primitive whose result must end up in `y`.
  void add_into(const dnnl::primitive_desc_base& plan, Arguments arguments, const memory& y) {
    const memory result = plan.dst_desc(0) == y.get_desc() ? y : memory(plan.dst_desc(0), cpu());
    arguments[DNNL_ARG_DST] = result;
    add(plan, arguments);
    if (result != y) reorder(result, y);
  }

 private:
  dnnl::stream stream_{cpu()};
  std::vector<std::pair<dnnl::primitive, std::vector<dnnl_exec_arg_t>>> steps_;
  std::vector<memory> owned_;
};

/// `data` in the layout `wanted`, reordered once, now.
memory constant(const memory& data, const Desc& wanted) {
  Chain once;
  memory result = once.input(data, wanted);
  once();
  return result;
}

/// Whether a plan is worth timing: it exists, is not the slow reference code, and differs from those in `seen`.
bool admit(const dnnl::primitive_desc_base& plan, std::vector<std::array<Desc, 3>>& seen) {
  if (!plan || std::string(plan.impl_info_str()).starts_with("ref")) return false;
  const std::array layouts{plan.src_desc(0), plan.weights_desc(0), plan.dst_desc(0)};
  if (std::find(seen.begin(), seen.end(), layouts) != seen.end()) return false;
  seen.push_back(layouts);
  return true;
}

Routes conv3d(const Job& job) {
  const memory x = wrap(job["x"]), bias = wrap(job["bias"]), y = wrap(job["y"]);
  memory::dims filter = job["weight"].shape;
  if (const Index groups = job.integer("groups"); groups > 1) {
    filter[0] /= groups;
    filter.insert(filter.begin(), groups);
  }
  const Desc plain(filter, type_of(job["weight"]), filter.size() == 6 ? Tag::goidhw : Tag::oidhw);
  const memory weight(plain, cpu(), job["weight"].data());
  const Tag blocked = dnnl::get_effective_cpu_isa() == dnnl::cpu_isa::avx2 ? Tag::nCdhw8c : Tag::nCdhw16c;
  const std::vector<std::tuple<std::string, Desc, Desc>> choices{
      {"in place", x.get_desc(), y.get_desc()},
      {"via its choice", with_tag(x, Tag::any), with_tag(y, Tag::any)},
      {"via channels last", with_tag(x, Tag::ndhwc), with_tag(y, Tag::ndhwc)},
      {"via blocks", with_tag(x, blocked), with_tag(y, blocked)},
      {"via planes to blocks", with_tag(x, Tag::ncdhw), with_tag(y, blocked)}};
  const bench::Indices padding = job.integers("padding");
  const bench::Indices gaps(3, job.integer("dilation") - 1);
  Routes routes;
  std::vector<std::array<Desc, 3>> seen;
  for (const auto& [name, source, target] : choices) {
    const dnnl::convolution_forward::primitive_desc plan(cpu(), dnnl::prop_kind::forward_inference,
                                                         dnnl::algorithm::convolution_auto, source,
                                                         with_tag(weight, Tag::any), bias.get_desc(), target,
                                                         job.integers("stride"), gaps, padding, padding, attributes(),
                                                         /*allow_empty=*/true);
    if (!admit(plan, seen)) continue;
    Chain chain;
    chain.add_into(plan,
                   {{DNNL_ARG_SRC, chain.input(x, plan.src_desc())},
                    {DNNL_ARG_WEIGHTS, constant(weight, plan.weights_desc())},
                    {DNNL_ARG_BIAS, bias}},
                   y);
    routes.push_back({name + ", " + plan.impl_info_str(), chain});
  }
  return routes;
}

Routes matmul(const Job& job) {
  if (job.has("scale")) throw bench::Unsupported("no scale per batch item and column");
  const memory a = wrap(job["a"]), b = wrap(job["b"]), y = wrap(job["y"]);
  const bool packed = job.integer("packed") != 0;
  const Tag rows = job["a"].shape.size() == 2 ? Tag::ab : Tag::abc;
  Routes routes;
  std::vector<std::array<Desc, 3>> seen;
  for (const bool in_place : {true, false}) {
    const auto layout = [&](const memory& data) { return in_place ? data.get_desc() : with_tag(data, rows); };
    const dnnl::matmul::primitive_desc plan(cpu(), layout(a), packed ? with_tag(b, Tag::any) : layout(b), layout(y),
                                            attributes(), /*allow_empty=*/true);
    if (!admit(plan, seen)) continue;
    Chain chain;
    const memory right = packed ? constant(b, plan.weights_desc()) : chain.input(b, plan.weights_desc());
    chain.add_into(plan, {{DNNL_ARG_SRC, chain.input(a, plan.src_desc())}, {DNNL_ARG_WEIGHTS, right}}, y);
    routes.push_back({std::string(in_place ? "in place, " : "via rows, ") + plan.impl_info_str(), chain});
  }
  return routes;
}

Routes trans_data(const Job& job) {
  const bool packs = job.integer("packs") != 0;
  const bench::Array &plain = job[packs ? "x" : "y"], &stored = job[packs ? "y" : "x"];
  const std::string& format = job.options.at(packs ? "target" : "source");
  const bench::Indices& s = plain.shape;
  const Type type = type_of(plain);
  Desc logical(s, type, Tag::ncdhw), formatted(s, type, Tag::ndhwc);
  Index parts = 1;
  if (format == "NZ") {
    logical = {{s[0] * s[1] * s[2], s[3], s[4]}, type, Tag::abc};
    formatted = {logical.get_dims(), type, Tag::aCB16b16c};
  } else if (format == "NDC1HWC0") {
    // No tag has this order, but one batch item is a stack of channel-blocked planes.
    parts = s[0];
    logical = {{s[2], s[1], s[3] * s[4]}, type, Tag::bac};
    formatted = {logical.get_dims(), type, Tag::aBc16b};
  }
  Chain chain;
  for (Index part = 0; part < parts; ++part) {
    const memory a(logical, cpu(), plain.data() + plain.bytes / parts * part);
    const memory b(formatted, cpu(), stored.data() + stored.bytes / parts * part);
    chain.reorder(packs ? a : b, packs ? b : a);
  }
  return {{"reorder", chain}};
}

/// LayerNorm with the quantisation folded into its scale and shift, the product, and a reorder into heads. The windows
/// are cut by that reorder, or first by one of their own. The levels are made unsigned, and the bias makes up for it.
Chain ln_qkv_chain(const Job& job, bool cut_first) {
  const auto floats = [&](const char* name) { return reinterpret_cast<const float*>(job[name].data()); };
  const auto vector = [](Index size, const auto& value) {
    memory result({{size}, Type::f32, Tag::a}, cpu());
    for (Index i = 0; i < size; ++i) static_cast<float*>(result.get_data_handle())[i] = value(i);
    return result;
  };
  const bench::Indices &x = job["x"].shape, &y = job["y"].shape;
  const Index channels = x[3], columns = 3 * channels, tokens = x[0] * x[1] * x[2], side = job.integer("window");
  constexpr int zero = 128;
  const memory gamma = vector(channels, [&](Index i) { return floats("gamma")[i] * floats("quant_scale")[i]; });
  const memory beta = vector(channels, [&](Index i) {
    return floats("beta")[i] * floats("quant_scale")[i] + floats("quant_offset")[i] + static_cast<float>(zero);
  });
  const memory bias = vector(columns, [&](Index i) {
    const auto* row = reinterpret_cast<const std::int8_t*>(job["weight"].data()) + i * channels;
    const int start = reinterpret_cast<const std::int32_t*>(job["bias"].data())[i];
    return static_cast<float>(start - zero * std::accumulate(row, row + channels, 0)) * floats("dequant_scale")[i];
  });

  Chain chain;
  const memory input({{tokens, channels}, Type::f32, Tag::ab}, cpu(), job["x"].data());
  memory levels({{tokens, channels}, Type::u8, Tag::ab}, cpu());
  const auto flags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;
  chain.add(
      dnnl::layer_normalization_forward::primitive_desc(cpu(), dnnl::prop_kind::forward_inference, input.get_desc(),
                                                        levels.get_desc(), 1e-5F, flags, attributes()),
      {{DNNL_ARG_SRC, input}, {DNNL_ARG_SCALE, gamma}, {DNNL_ARG_SHIFT, beta}, {DNNL_ARG_DST, levels}});
  const Index strips = x[0] * x[1] / side, across = x[2] / side;
  if (cut_first) {
    const memory windows(levels.get_desc(), cpu());
    const memory::dims cut{strips, side, across, side * channels};
    chain.reorder({{cut, Type::u8, Tag::abcd}, cpu(), levels.get_data_handle()},
                  {{cut, Type::u8, Tag::acbd}, cpu(), windows.get_data_handle()});
    levels = windows;
  }

  const memory weight({{channels, columns}, Type::s8, Tag::ba}, cpu(), job["weight"].data());
  const memory product({{tokens, columns}, Type::f32, Tag::ab}, cpu());
  dnnl::primitive_attr scaled = attributes();
  scaled.set_scales_mask(DNNL_ARG_WEIGHTS, 1 << 1);
  const dnnl::matmul::primitive_desc plan(cpu(), levels.get_desc(), with_tag(weight, Tag::any),
                                          {{1, columns}, Type::f32, Tag::ab}, product.get_desc(), scaled);
  chain.add(plan, {{DNNL_ARG_SRC, levels},
                   {DNNL_ARG_WEIGHTS, constant(weight, plan.weights_desc())},
                   {DNNL_ARG_BIAS, bias},
                   {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, wrap(job["dequant_scale"])},
                   {DNNL_ARG_DST, product}});

  const memory::dims split{3, strips, across, y[2], side, side, y[4]};
  const Index row = side * columns;
  const memory::dims from{
      channels, across * side * row, cut_first ? side * row : row, y[4], cut_first ? row : across * row, columns, 1};
  chain.reorder({{split, Type::f32, from}, cpu(), product.get_data_handle()},
                {{split, Type::f32, Tag::abcdefg}, cpu(), job["y"].data()});
  return chain;
}

Routes ln_qkv(const Job& job) {
  return {{"four primitives", ln_qkv_chain(job, true)}, {"three primitives", ln_qkv_chain(job, false)}};
}

}  // namespace

int main() {
  const dnnl::version_t& version = *dnnl::version();
  bench::serve(
      {std::to_string(version.major) + "." + std::to_string(version.minor) + "." + std::to_string(version.patch),
       {{"conv3d", conv3d}, {"matmul", matmul}, {"trans_data", trans_data}, {"ln_qkv", ln_qkv}}});
}
