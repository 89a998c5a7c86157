// The objects that ONNX Runtime calls. Every call comes through guarded(), so no exception reaches it.
#include <atomic>
#include <charconv>
#include <memory>
#include <thread>

#include "claims.h"
#include "part.h"
#include "tilewright/tilewright.h"

namespace tilewright::onnx {
namespace {

constexpr const char* provider_name = "TilewrightExecutionProvider";
constexpr std::string_view option_prefix = "ep.tilewrightexecutionprovider.";

/// ONNX Runtime's, such as "1.23.2".
std::string_view release;

template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_EP_FAIL, error.what());
  } catch (...) {
    return api->CreateStatus(ORT_EP_FAIL, "Tilewright met an unknown error");
  }
}

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& text) {
  check(api->Logger_LogMessage(logger, level, ("Tilewright " + text).c_str(), ORT_FILE, __LINE__, "log"));
}

template <class T>
bool parse(const std::string& text, T& number) {
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), number);
  return fault == std::errc() && end == text.data() + text.size();
}

void set(Settings& settings, const std::string& name, const std::string& text) {
  const auto expect = [&](bool holds, const char* what) {
    if (!holds) throw Error("Tilewright's option " + name + " must be " + what + ", got '" + text + "'");
  };
  if (name == "algorithm") {
    expect(text == "auto" || text == "direct", "auto or direct");
    settings.algorithm = text == "auto" ? ConvAlgorithm::automatic : ConvAlgorithm::direct;
  } else if (name == "claim") {
    expect(text == "auto" || text == "all", "auto or all");
    settings.claims_all = text == "all";
  } else if (name == "weight_memory") {
    expect(text == "default" || parse(text, settings.weight_memory.emplace()), "default or a whole number of bytes");
  } else if (name == "threads") {
    expect(parse(text, settings.threads) && settings.threads >= 1 && settings.threads <= max_threads, "from 1 to 1024");
  } else {
    throw Error("Tilewright has no option '" + name + "'; it has algorithm, claim, threads and weight_memory");
  }
}

Settings settings_of(const OrtSessionOptions* options) {
  const std::unique_ptr<OrtKeyValuePairs, void (*)(OrtKeyValuePairs*)> entries(
      ask<OrtKeyValuePairs*>(api->GetSessionOptionsConfigEntries, options), api->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  std::size_t count = 0;
  api->GetKeyValuePairs(entries.get(), &keys, &values, &count);
  Settings settings{.threads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, max_threads)};
  for (std::size_t index = 0; index < count; ++index) {
    if (const std::string key = keys[index]; key.starts_with(option_prefix))
      set(settings, key.substr(option_prefix.size()), values[index]);
  }
  return settings;
}

std::string main_graph_name(const OrtGraph* graph) {
  const std::unique_ptr<OrtModelMetadata, void (*)(OrtModelMetadata*)> metadata(
      ask<OrtModelMetadata*>(api->Graph_GetModelMetadata, graph), api->ReleaseModelMetadata);
  auto* allocator = ask<OrtAllocator*>(api->GetAllocatorWithDefaultOptions);
  const auto free = [allocator](char* text) { allocator->Free(allocator, text); };
  return std::unique_ptr<char, decltype(free)>(ask<char*>(api->ModelMetadataGetGraphName, metadata.get(), allocator),
                                               free)
      .get();
}

/// 1.23 shows no parent, so there a body is known by its name, or by what it reads.
bool is_body(const OrtGraph* graph, const Model& model) {
  if (!release.starts_with("1.23.")) return ask<const OrtNode*>(api->Graph_GetParentNode, graph) != nullptr;
  return std::ranges::any_of(model.values, &ValueInfo::is_outer) ||
         ask<const char*>(api->Graph_GetName, graph) != main_graph_name(graph);
}

class Computation : public OrtNodeComputeInfo {
 public:
  Computation(std::unique_ptr<Part> part, WeightStore store, const OrtLogger* logger)
      : OrtNodeComputeInfo{}, part_(std::move(part)), store_(std::move(store)), logger_(logger) {
    ort_version_supported = api_version;
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = self;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return guarded([&] { static_cast<const Computation*>(self)->run(context); });
    };
  }

 private:
  void run(OrtKernelContext* context) const {
    if (const std::string plan = part_->run(context, store_); !plan.empty())
      log(logger_, ORT_LOGGING_LEVEL_VERBOSE, "planned for a new shape:\n" + plan);
  }

  std::unique_ptr<Part> part_;
  WeightStore store_;
  const OrtLogger* logger_;
};

/// One session's.
class Provider : public OrtEp {
 public:
  Provider(const Settings& settings, const OrtLogger* logger) : OrtEp{}, settings_(settings), logger_(logger) {
    ort_version_supported = api_version;
    GetName = [](const OrtEp*) noexcept { return provider_name; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* info) noexcept {
      return guarded([&] { static_cast<const Provider*>(self)->claim(graph, info); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                 OrtNodeComputeInfo** infos, OrtNode**) noexcept {
      return guarded([&] { static_cast<Provider*>(self)->compile({graphs, count}, fused, infos); });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos, std::size_t count) noexcept {
      for (OrtNodeComputeInfo* info : std::span(infos, count)) delete static_cast<Computation*>(info);
    };
    ++living;
  }
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;
  ~Provider() {
    if (--living == 0) release_arenas();
  }

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* info) const {
    const std::vector<const OrtNode*> nodes = list<OrtNode>(graph, api->Graph_GetNumNodes, api->Graph_GetNodes);
    Model model = read_model(graph, false);
    if (is_body(graph, model))
      return log(logger_, ORT_LOGGING_LEVEL_INFO,
                 "leaves the body of an If, a Loop or a Scan, with any convolutions in it");
    // 1.23 gives the parts of a second round the names of the first's.
    if (store_ && release.starts_with("1.23.")) return;
    find_idioms(model);
    const Claims claims = choose_parts(model, settings_.claims_all);
    if (release == "1.23.0" && !claims.parts.empty() && claims.parts[0].size() < model.nodes.size()) {
      return log(logger_, ORT_LOGGING_LEVEL_WARNING,
                 "leaves this model, because ONNX Runtime 1.23.0 cannot run one in several parts. Later releases can");
    }
    std::size_t claimed = 0;
    for (const std::vector<std::size_t>& part : claims.parts) {
      std::vector<const OrtNode*> members;
      for (const std::size_t index : part) {
        for (const std::size_t source : model.nodes[index].sources) members.push_back(nodes[source]);
      }
      const OrtNodeFusionOptions options{api_version, true};
      check(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(info, members.data(), members.size(), &options));
      claimed += members.size();
    }
    for (std::size_t index = 0; index < model.nodes.size(); ++index) {
      const Node& node = model.nodes[index];
      if (claims.reasons[index].empty()) continue;
      log(logger_, node.operation.starts_with("Conv") ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_VERBOSE,
          "leaves " + node.operation + " '" + node.name + "', because " + claims.reasons[index]);
    }
    log(logger_, ORT_LOGGING_LEVEL_INFO,
        "claims " + std::to_string(claimed) + " of " + std::to_string(nodes.size()) + " nodes, in " +
            std::to_string(claims.parts.size()) + (claims.parts.size() == 1 ? " part" : " parts"));
  }

  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused, OrtNodeComputeInfo** infos) {
    std::vector<std::unique_ptr<Part>> parts;
    std::size_t weight_bytes = 0;
    for (std::size_t index = 0; index < graphs.size(); ++index)
      weight_bytes +=
          parts.emplace_back(std::make_unique<Part>(graphs[index], fused[index], settings_))->weight_bytes();
    if (!store_) store_.emplace(weight_bytes, settings_.weight_memory);
    std::vector<std::unique_ptr<Computation>> made;
    made.reserve(parts.size());
    for (std::unique_ptr<Part>& part : parts)
      made.push_back(std::make_unique<Computation>(std::move(part), *store_, logger_));
    for (std::unique_ptr<Computation>& each : made) *infos++ = each.release();
  }

  static inline std::atomic<int> living = 0;

  Settings settings_;
  const OrtLogger* logger_;
  std::optional<WeightStore> store_;  // from the first round of compiling on
};

OrtStatus* offer_the_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, std::size_t count,
                         OrtEpDevice** offered, std::size_t room, std::size_t* offers) noexcept {
  *offers = 0;
  for (const OrtHardwareDevice* device : std::span(devices, count)) {
    if (room == 0 || api->HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    OrtStatus* status = api->GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, offered);
    *offers = status == nullptr ? 1 : 0;
    return status;
  }
  return nullptr;
}

OrtEpFactory* new_factory() {
  auto* factory = new OrtEpFactory{};
  factory->ort_version_supported = api_version;
  factory->GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory->GetVendor = [](const OrtEpFactory*) noexcept { return "Tilewright"; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept { return TILEWRIGHT_VERSION; };
  factory->GetSupportedDevices = offer_the_cpu;
  factory->CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, std::size_t,
                         const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** made) noexcept {
    return guarded([&] { *made = std::make_unique<Provider>(settings_of(options), logger).release(); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  // Tensors lie in the CPU's memory, which ONNX Runtime allocates and copies itself.
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace tilewright::onnx

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names
#ifdef _WIN32
#define TILEWRIGHT_EXPORT extern "C" __declspec(dllexport)
#else
#define TILEWRIGHT_EXPORT extern "C" __attribute__((visibility("default")))
#endif

TILEWRIGHT_EXPORT OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                               const OrtLogger* /*logger*/, OrtEpFactory** factories, std::size_t room,
                                               std::size_t* count) {
  using namespace tilewright::onnx;
  const OrtApi* table = base->GetApi(api_version);
  if (table == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "Tilewright needs ONNX Runtime 1.23 or later");
  api = table;
  release = base->GetVersionString();
  return guarded([&] {
    require(room > 0, "there is no room for Tilewright's factory");
    factories[0] = new_factory();
    *count = 1;
  });
}

TILEWRIGHT_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
