# The execution provider for ONNX Runtime. It needs that library's headers, of 1.23 or later, and does not link it.
find_path(TILEWRIGHT_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h HINTS $ENV{CONDA_PREFIX}/include
  PATH_SUFFIXES onnxruntime onnxruntime/core/session DOC "The folder of ONNX Runtime's C headers")
if(NOT TILEWRIGHT_ONNXRUNTIME_HEADERS)
  message(STATUS "ONNX Runtime's headers were not found, so its execution provider is left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tilewright_onnxruntime MODULE ${sources})
target_include_directories(tilewright_onnxruntime SYSTEM PRIVATE ${TILEWRIGHT_ONNXRUNTIME_HEADERS})
target_compile_definitions(tilewright_onnxruntime PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
target_compile_options(tilewright_onnxruntime PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tilewright_onnxruntime PRIVATE tilewright::tilewright)
# It is never unloaded, because the threads that ran it free their buffers when they end.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tilewright_onnxruntime PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(tilewright_onnxruntime PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS tilewright_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT onnxruntime)
if(TILEWRIGHT_PYTHON)
  add_dependencies(tilewright_python tilewright_onnxruntime)
  install(TARGETS tilewright_onnxruntime LIBRARY DESTINATION tilewright COMPONENT python EXCLUDE_FROM_ALL)
endif()
