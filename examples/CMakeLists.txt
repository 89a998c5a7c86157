# This directory is part of Tilewright's build, and also a project of its own that uses an installed Tilewright:
#
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-examples && ctest --test-dir build-examples
cmake_minimum_required(VERSION 3.21)
project(tilewright_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tilewright REQUIRED)
  enable_testing()
elseif(TILEWRIGHT_COMPAT)
  add_subdirectory(compat)
endif()

foreach(name batch_matmul conv3d conv_transpose3d matmul swin_attention_quant swin_block swin_ln_qkv_quant
             trans_data transpose_batch_matmul unet unet_block)
  add_executable(${name}_example ${name}.cc)
  target_link_libraries(${name}_example PRIVATE tilewright::tilewright)
  if(PROJECT_IS_TOP_LEVEL OR TILEWRIGHT_TESTS)
    add_test(NAME ${name}_example COMMAND ${name}_example)
  endif()
endforeach()

# It needs a GPU, so it is no test.
if(TARGET CUDA::cudart)
  add_executable(cuda_example cuda.cc)
  target_link_libraries(cuda_example PRIVATE tilewright::tilewright CUDA::cudart)
endif()
