find_package(GTest)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    URL https://deb.debian.org/debian/pool/main/g/googletest/googletest_1.12.1.orig.tar.gz
    URL_HASH SHA256=81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
  FetchContent_MakeAvailable(googletest)
endif()

# The oracle sees the library's enums, but does not link it.
file(GLOB reference_sources CONFIGURE_DEPENDS reference/*.cc)
list(FILTER reference_sources EXCLUDE REGEX "_test.cc$")
add_library(tilewright_reference STATIC ${reference_sources})
target_include_directories(tilewright_reference PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tilewright_reference PUBLIC cxx_std_20)
# A fused multiply-add would move a position that SciPy puts exactly between two voxels.
target_compile_options(tilewright_reference PRIVATE -O2 -ffp-contract=off)

add_library(tilewright_test_support STATIC
  support/compare.cc support/guarded_buffer.cc support/random.cc support/test_tensor.cc)
target_link_libraries(tilewright_test_support PUBLIC tilewright::tilewright tilewright_reference GTest::gtest)
target_compile_options(tilewright_test_support PRIVATE -O2)

# Random problems for every operator, and the harness that runs them.
file(GLOB problem_sources CONFIGURE_DEPENDS support/problems/*.cc)
add_library(tilewright_test_problems STATIC ${problem_sources}
  support/differential.cc support/expected.cc support/problem.cc support/refusal.cc support/winograd_tiles.cc)
target_link_libraries(tilewright_test_problems PUBLIC tilewright_test_support)
if(NOT TILEWRIGHT_SANITIZE)
  target_compile_options(tilewright_test_problems PUBLIC -O1)
endif()

# One program and one ctest entry. Idle OpenMP threads sleep, because the tests start more threads than there are cores.
function(tilewright_add_test name)
  add_executable(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE tilewright_test_problems GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

tilewright_add_test(core
  core/dtype_test.cc core/fingerprint_test.cc core/format_test.cc core/packing_key_test.cc core/plan_test.cc
  core/scale_word_test.cc core/tensor_test.cc reference/reference_test.cc)
tilewright_add_test(threads core/threads_test.cc)
target_link_libraries(threads_test PRIVATE ${thread_libraries})
tilewright_add_test(pool core/pool_test.cc)
target_include_directories(pool_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(on_linux)
  tilewright_add_test(process core/process_test.cc)
  tilewright_add_test(cpu_quota core/cpu_quota_test.cc)
  target_include_directories(cpu_quota_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
endif()
tilewright_add_test(allocation core/allocation_test.cc)
target_include_directories(allocation_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
tilewright_add_test(machine core/machine_test.cc)
tilewright_add_test(matmul ops/matmul_test.cc ops/batch_matmul_test.cc ops/transpose_batch_matmul_test.cc)
target_include_directories(matmul_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
tilewright_add_test(trans_data ops/trans_data_test.cc)
target_include_directories(trans_data_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
tilewright_add_test(conv3d ops/conv3d_test.cc)
tilewright_add_test(conv3d_routes ops/conv3d_routes_test.cc)
tilewright_add_test(conv3d_winograd ops/conv3d_winograd_test.cc)
tilewright_add_test(conv3d_accuracy ops/conv3d_accuracy_test.cc)
tilewright_add_test(conv3d_fused ops/conv3d_fused_test.cc ops/concatenation_test.cc)
tilewright_add_test(conv3d_tile ops/conv3d_tile_test.cc)
tilewright_add_test(conv_transpose3d ops/conv_transpose3d_test.cc)
tilewright_add_test(group_norm ops/group_norm_test.cc ops/activation_test.cc)
tilewright_add_test(layers ops/layers_test.cc)
tilewright_add_test(scan ops/scan_test.cc)
tilewright_add_test(graph graph/network_test.cc graph/weight_store_test.cc)
tilewright_add_test(swin ops/swin_ln_qkv_quant_test.cc ops/window_attention_test.cc ops/swin_attention_quant_test.cc)
tilewright_add_test(swin_block ops/linear_test.cc ops/swin_block_test.cc ops/calibration_test.cc)
tilewright_add_test(differential differential/differential_test.cc differential/draws.cc differential/kernel_counts.cc)
target_include_directories(differential_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
tilewright_add_test(long_sums ops/long_sums_test.cc)
tilewright_add_test(hard_cases ops/hard_cases_test.cc)

# emulate.sh runs this one. The linker takes its kernels in place of the library's portable ones.
add_executable(wide_test EXCLUDE_FROM_ALL wide/kernels.cc differential/differential_test.cc differential/draws.cc
  differential/kernel_counts.cc ops/conv3d_routes_test.cc ops/conv3d_winograd_test.cc ops/conv3d_fused_test.cc
  graph/network_test.cc)
target_link_libraries(wide_test PRIVATE tilewright_test_problems GTest::gtest_main)
target_include_directories(wide_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_source_files_properties(wide/kernels.cc PROPERTIES COMPILE_OPTIONS "-Og;-Wno-psabi;-ffp-contract=off;-fopenmp-simd"
  SKIP_PRECOMPILE_HEADERS ON)

# `make soak` runs this one. It needs 9 GB.
add_executable(huge_tensors_test EXCLUDE_FROM_ALL soak/huge_tensor.cc soak/huge_tensors_test.cc)
target_link_libraries(huge_tensors_test PRIVATE tilewright_test_problems GTest::gtest_main)

add_subdirectory(fuzz)
# The sanitizers cannot follow the switches of stack that run GPU kernels on the host.
if(on_linux AND NOT TILEWRIGHT_SANITIZE)
  add_subdirectory(cuda)
endif()
if(TILEWRIGHT_COMPAT)
  add_subdirectory(compat)
endif()
