# A project of its own, which needs ONNX Runtime and nothing of Tilewright but the provider's file:
#
#   cmake -S examples/onnxruntime -B build-example -DCMAKE_PREFIX_PATH=ONNXRUNTIME_PREFIX && cmake --build build-example
#   build-example/run_model libtilewright_onnxruntime.so model.onnx
cmake_minimum_required(VERSION 3.21)
project(run_model LANGUAGES CXX)

find_path(headers onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(library onnxruntime REQUIRED)
add_executable(run_model run_model.cc)
target_compile_features(run_model PRIVATE cxx_std_17)
target_include_directories(run_model SYSTEM PRIVATE ${headers})
target_link_libraries(run_model PRIVATE ${library})
