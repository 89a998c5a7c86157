// Runs a model of one float32 input on ONNX Runtime, with and without Tilewright, and compares the results.
#include <onnxruntime_cxx_api.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

void add_tilewright(Ort::Env& env, const char* library, Ort::SessionOptions& options) {
  const std::string name = "TilewrightExecutionProvider";
  const std::unordered_map<std::string, std::string> settings{{"algorithm", "auto"}};
  env.RegisterExecutionProviderLibrary(name.c_str(), std::filesystem::absolute(library));
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (device.EpName() == name) options.AppendExecutionProvider_V2(env, {device}, settings);
  }
}

std::vector<float> run(Ort::Session session, const char* title) {
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  std::vector<int64_t> shape = type.GetTensorTypeAndShapeInfo().GetShape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : 64;
  }
  Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  const size_t count = input.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t at = 0; at < count; ++at) input.GetTensorMutableData<float>()[at] = std::sin(static_cast<float>(at));

  const std::string names[] = {session.GetInputNames()[0], session.GetOutputNames()[0]};
  const char* from = names[0].c_str();
  const char* to = names[1].c_str();
  session.Run({}, &from, &input, 1, &to, 1);  // The first run packs the weights.
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Ort::Value> outputs = session.Run({}, &from, &input, 1, &to, 1);
  std::printf("%s: %.1f ms\n", title,
              std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  const float* first = outputs[0].GetTensorData<float>();
  return {first, first + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) {
    std::fprintf(stderr, "usage: run_model libtilewright_onnxruntime.so MODEL.onnx\n");
    return 2;
  }
  Ort::Env env;
  Ort::SessionOptions options;
  const std::vector<float> expected = run({env, arguments[2], options}, "ONNX Runtime");
  add_tilewright(env, arguments[1], options);
  const std::vector<float> got = run({env, arguments[2], options}, "with Tilewright");

  double error = 0, norm = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    error += std::pow(got.at(at) - expected[at], 2);
    norm += std::pow(expected[at], 2);
  }
  std::printf("relative difference %.1e\n", std::sqrt(error / norm));
  return std::sqrt(error) <= 1e-4 * std::sqrt(norm) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
