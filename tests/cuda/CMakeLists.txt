# The back end's own source, compiled for the host. Its objects come before the library on a link line, and so take the
# place of whichever back end that has.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(host_gpu OBJECT ${kernels} ${PROJECT_SOURCE_DIR}/src/cuda/conv3d.cc ${PROJECT_SOURCE_DIR}/src/cuda/matmul.cc
  ${PROJECT_SOURCE_DIR}/src/cuda/trans_data.cc host/libraries.cc host/primitives.cc host/runtime.cc)
target_include_directories(host_gpu PRIVATE host ${PROJECT_SOURCE_DIR}/src)
target_compile_options(host_gpu PRIVATE -O1)
target_link_libraries(host_gpu PUBLIC tilewright_test_support)

add_library(gpu_tests OBJECT operators_test.cc)
target_link_libraries(gpu_tests PRIVATE tilewright_test_problems)
target_compile_options(gpu_tests PRIVATE -O0)

tilewright_add_test(cuda_host cudnn_versions_test.cc $<TARGET_OBJECTS:gpu_tests> $<TARGET_OBJECTS:host_gpu>)
set_tests_properties(cuda_host PROPERTIES COST 100)  # the longest test starts first
# The same tests on the library's own back end. They skip where it has no GPU.
tilewright_add_test(cuda $<TARGET_OBJECTS:gpu_tests> no_gpu_test.cc)

if(TILEWRIGHT_COMPAT)
  tilewright_add_test(cuda_acl acl_test.cc $<TARGET_OBJECTS:acl_operator_tests> $<TARGET_OBJECTS:acl_test_support>
    $<TARGET_OBJECTS:tilewright_acl> $<TARGET_OBJECTS:host_gpu>)
  set_property(TEST cuda_acl APPEND PROPERTY ENVIRONMENT TILEWRIGHT_ACL_DEVICE=cuda)
  target_include_directories(cuda_acl_test PRIVATE ${PROJECT_SOURCE_DIR}/compat/acl/include)
endif()

if(TILEWRIGHT_PYTHON)
  add_library(host_gpu_python MODULE $<TARGET_OBJECTS:tilewright_python> $<TARGET_OBJECTS:host_gpu>)
  set_target_properties(host_gpu_python PROPERTIES PREFIX "" OUTPUT_NAME _core)
  target_link_libraries(host_gpu_python PRIVATE tilewright_test_support nanobind-static)
  add_test(NAME cuda_python COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider
    ${CMAKE_CURRENT_SOURCE_DIR}/test_dlpack.py)
  set_tests_properties(cuda_python PROPERTIES ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR})
endif()
