tilewright_add_test(ascendc ascendc_conv3d_test.cc ascendc_trans_data_test.cc)
target_link_libraries(ascendc_test PRIVATE tilewright::ascendc)

tilewright_add_test(cker cker_test.cc)
target_link_libraries(cker_test PRIVATE tilewright::cker)

# These files spend their time in the libraries, so optimising them would only slow the build.
set_source_files_properties(acl_fork_test.cc acl_limits_test.cc acl_operators_test.cc acl_calls.cc acl_memory_test.cc
  ascendc_conv3d_test.cc ascendc_trans_data_test.cc cker_test.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(cker_host_runtime_test host_runtime/layer_test.cc)
target_include_directories(cker_host_runtime_test BEFORE PRIVATE host_runtime)
target_link_libraries(cker_host_runtime_test PRIVATE tilewright::cker)
add_test(NAME cker_host_runtime COMMAND cker_host_runtime_test)

if(NOT TARGET tilewright_acl)
  return()
endif()

add_library(acl_test_support STATIC acl_support.cc)
target_link_libraries(acl_test_support PUBLIC tilewright::acl tilewright_test_support)

# ../sanitize.sh builds this one twice more, so it links no more than it needs.
add_executable(acl_runtime_test acl_runtime_test.cc acl_streams_test.cc)
target_link_libraries(acl_runtime_test PRIVATE acl_test_support GTest::gtest_main)
target_compile_options(acl_runtime_test PRIVATE -O0)
add_test(NAME acl_runtime COMMAND acl_runtime_test --gtest_brief=1)
set_tests_properties(acl_runtime PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# ../cuda runs these on a GPU too.
add_library(acl_operator_tests OBJECT acl_calls.cc acl_operators_test.cc)
target_link_libraries(acl_operator_tests PRIVATE acl_test_support)

tilewright_add_test(acl_operators acl_fork_test.cc acl_limits_test.cc acl_memory_test.cc
  $<TARGET_OBJECTS:acl_operator_tests>)
target_link_libraries(acl_operators_test PRIVATE acl_test_support)

separate_arguments(c_flags NATIVE_COMMAND "${CMAKE_C_FLAGS}")
add_test(NAME compat_interfaces COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/interfaces.sh ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND}
  ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER} ${CMAKE_INSTALL_LIBDIR} ${c_flags})

add_executable(compat_overhead EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/compat_overhead.cc)
target_link_libraries(compat_overhead PRIVATE tilewright::acl tilewright::ascendc tilewright::cker tilewright_reference)
