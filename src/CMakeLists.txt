file(GLOB sources CONFIGURE_DEPENDS core/*.cc core/platform/*.cc cpu/*.cc cpu/*/*.cc ops/*.cc graph/*.cc)
add_library(tilewright STATIC ${sources})
add_library(tilewright::tilewright ALIAS tilewright)
target_include_directories(tilewright
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_compile_features(tilewright PUBLIC cxx_std_20)
target_compile_definitions(tilewright PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
target_compile_options(tilewright PRIVATE -ffp-contract=off -fopenmp-simd $<$<CONFIG:Release>:-O2>
  $<${on_linux}:-fno-semantic-interposition>)
target_compile_options(tilewright PRIVATE ${fuzzer_coverage})
target_link_libraries(tilewright PRIVATE ${thread_libraries})

if(TILEWRIGHT_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(tilewright PRIVATE cuda/absent.cc)
endif()

# Only these files get an instruction set's flags. They are optimised in every build type, because they rely on
# inlining and unrolling to keep vectors in registers.
set(kernel_options -O2 -fno-math-errno ${sanitized_kernel_options})
function(tilewright_add_kernels file)
  target_sources(tilewright PRIVATE cpu/kernels/${file})
  set_source_files_properties(cpu/kernels/${file} PROPERTIES COMPILE_OPTIONS "${kernel_options};${ARGN}"
    SKIP_PRECOMPILE_HEADERS ON)
endfunction()

if(NOT APPLE AND NOT DEFINED neon_dot_option)
  set(neon_dot_option -march=armv8.2-a+dotprod)
endif()
tilewright_add_kernels(portable/kernels.cc)
if(TILEWRIGHT_SANITIZE STREQUAL thread)
  # ThreadSanitizer sees no access wider than 16 bytes.
  set_source_files_properties(cpu/dispatch.cc PROPERTIES COMPILE_DEFINITIONS TILEWRIGHT_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  tilewright_add_kernels(avx2/kernels.cc ${avx2})
  tilewright_add_kernels(avx2/vnni.cc ${avx2} -mavxvnni)
  tilewright_add_kernels(avx512/kernels.cc ${avx512})
  tilewright_add_kernels(avx512/vnni.cc ${avx512} -mavx512vnni)
  tilewright_add_kernels(avx512/bf16.cc ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  tilewright_add_kernels(neon/kernels.cc)
  tilewright_add_kernels(neon/dot.cc ${neon_dot_option})
endif()
