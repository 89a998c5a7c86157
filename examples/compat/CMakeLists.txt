# One program per front end. This directory is part of Tilewright's build, and also a project of its own:
#
#   cmake -S examples/compat -B build-compat -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-compat && ctest --test-dir build-compat
cmake_minimum_required(VERSION 3.21)
project(tilewright_compat_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tilewright REQUIRED)
  enable_testing()
endif()

function(add_example source)
  cmake_path(GET source STEM name)
  add_executable(${name}_example ${source})
  target_link_libraries(${name}_example PRIVATE ${ARGN})
  if(PROJECT_IS_TOP_LEVEL OR TILEWRIGHT_TESTS)
    add_test(NAME ${name}_example COMMAND ${name}_example)
  endif()
endfunction()

set(CMAKE_C_STANDARD 99)
if(TARGET tilewright::acl)
  add_example(aclnn.c tilewright::acl m)
endif()
add_example(ascendc_conv3d.cc tilewright::ascendc)
add_example(ascendc_trans_data.cc tilewright::ascendc)
add_example(cker.cc tilewright::cker)
