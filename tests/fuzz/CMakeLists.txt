# These link only with TILEWRIGHT_SANITIZE=address. ../sanitize.sh builds and runs them.
add_library(fuzz_configs STATIC EXCLUDE_FROM_ALL configs.cc)
target_include_directories(fuzz_configs PUBLIC ..)
target_link_libraries(fuzz_configs PUBLIC tilewright::tilewright)
target_link_options(fuzz_configs INTERFACE -fsanitize=fuzzer)
target_compile_options(fuzz_configs PUBLIC ${fuzzer_coverage})

add_executable(plan_fuzzer EXCLUDE_FROM_ALL plan_fuzzer.cc)
target_link_libraries(plan_fuzzer PRIVATE fuzz_configs)

if(TARGET tilewright_acl)
  add_executable(aclnn_fuzzer EXCLUDE_FROM_ALL aclnn_fuzzer.cc)
  target_link_libraries(aclnn_fuzzer PRIVATE fuzz_configs tilewright::acl)
endif()
