# The aclnn, Ascend C and cker front ends. Their headers are installed under one include root.
option(TILEWRIGHT_ACL_LINK_NAMES "Also install the aclnn front end as libascendcl, libnnopbase and libopapi" OFF)

set(compat_include_dir ${CMAKE_INSTALL_INCLUDEDIR}/tilewright/compat)

# Makes tilewright_<name> known as tilewright::<name>, here and once installed, with the headers in <name>/include.
function(tilewright_export_front_end name)
  add_library(tilewright::${name} ALIAS tilewright_${name})
  set_target_properties(tilewright_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(tilewright_${name} INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${name}/include> $<INSTALL_INTERFACE:${compat_include_dir}>)
  install(TARGETS tilewright_${name} EXPORT tilewright-targets COMPONENT ${name})
  install(DIRECTORY ${name}/include/ DESTINATION ${compat_include_dir} COMPONENT ${name})
endfunction()

add_library(tilewright_ascendc INTERFACE)
target_link_libraries(tilewright_ascendc INTERFACE tilewright::tilewright)
tilewright_export_front_end(ascendc)

add_library(tilewright_cker INTERFACE)
target_link_libraries(tilewright_cker INTERFACE tilewright::tilewright)
tilewright_export_front_end(cker)

# The library that it stands in for exists only there.
if(NOT on_linux)
  return()
endif()
add_library(tilewright_acl SHARED
  acl/arrays.cc acl/data_type.cc acl/device.cc acl/event.cc acl/executor.cc acl/fork.cc acl/memory.cc acl/operand.cc
  acl/status.cc acl/stream.cc acl/tensor.cc acl/vendor_limits.cc
  acl/ops/convolution.cc acl/ops/matmul.cc acl/ops/swin_attention_score_quant.cc acl/ops/swin_ln_qkv_quant.cc
  acl/ops/trans_quant_param.cc acl/ops/transpose_batch_matmul.cc)
target_include_directories(tilewright_acl PRIVATE acl/include ${PROJECT_SOURCE_DIR})
target_compile_options(tilewright_acl PRIVATE ${fuzzer_coverage})
target_link_libraries(tilewright_acl PRIVATE tilewright::tilewright Threads::Threads)
set_source_files_properties(acl/device.cc PROPERTIES COMPILE_DEFINITIONS
  "VERSION_MAJOR=${PROJECT_VERSION_MAJOR};VERSION_MINOR=${PROJECT_VERSION_MINOR};VERSION_PATCH=${PROJECT_VERSION_PATCH}")
# Only the C names are exported. The library is never unloaded, because the default stream's thread outlives dlclose.
set(acl_exports ${CMAKE_CURRENT_SOURCE_DIR}/acl/exports.map)
target_link_options(tilewright_acl PRIVATE LINKER:--version-script=${acl_exports} LINKER:-z,nodelete)
set_target_properties(tilewright_acl PROPERTIES LINK_DEPENDS ${acl_exports} INSTALL_RPATH $ORIGIN)
tilewright_export_front_end(acl)

# These names would shadow the vendor's libraries, so they are installed only on request. As links to one file they
# share one set of streams and handles.
if(NOT TILEWRIGHT_ACL_LINK_NAMES)
  set(only_on_request EXCLUDE_FROM_ALL)
endif()
foreach(name ascendcl nnopbase opapi)
  set(link ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  file(CREATE_LINK libtilewright_acl.so ${link} SYMBOLIC)
  install(FILES ${link} TYPE LIB COMPONENT acl-link-names ${only_on_request})
endforeach()
