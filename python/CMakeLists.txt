find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.c bindings/*.cc)
nanobind_add_module(tilewright_python NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(tilewright_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(tilewright_python PRIVATE tilewright::tilewright Python::NumPy)
if(on_linux)
  # A wheel has its own C++ library, which must not be mixed up with the one that PyTorch loads.
  target_link_options(tilewright_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

# Only `cmake --install --component python` installs it, so that a C++ installation holds no Python module.
install(TARGETS tilewright_python LIBRARY DESTINATION tilewright COMPONENT python EXCLUDE_FROM_ALL)
