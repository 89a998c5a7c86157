if(TILEWRIGHT_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  set(fuzzer_coverage -fsanitize=fuzzer-no-link)
  # Kernels are unrolled so far that every further check multiplies the time to compile them.
  set(sanitized_kernel_options -O1 -g0 -fno-sanitize=undefined,fuzzer-no-link -fno-sanitize-address-use-after-scope
    -mllvm -asan-instrumentation-with-call-threshold=0)
elseif(TILEWRIGHT_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
  set(sanitized_kernel_options -O1 -g0)
else()
  message(FATAL_ERROR "TILEWRIGHT_SANITIZE must be address or thread, got ${TILEWRIGHT_SANITIZE}")
endif()
add_compile_options(${sanitizers} -gline-tables-only)
add_link_options(${sanitizers})
