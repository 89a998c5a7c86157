# Stands in for CMake's module, which would have to run the target's Python. TARGET_PYTHON is a folder in which that is
# installed, of TARGET_PYTHON_VERSION, and TARGET_NUMPY has the target's NumPy. Python_EXECUTABLE is this machine's.
set(Python_FOUND TRUE)
set(Python_INTERPRETER_ID Python)
set(Python_VERSION ${TARGET_PYTHON_VERSION})
string(REPLACE . "" digits ${Python_VERSION})
set(Python_INCLUDE_DIRS ${TARGET_PYTHON}/include $<$<NOT:$<BOOL:${WIN32}>>:${TARGET_PYTHON}/include/python${Python_VERSION}>)

add_executable(Python::Interpreter IMPORTED)
set_target_properties(Python::Interpreter PROPERTIES IMPORTED_LOCATION ${Python_EXECUTABLE})
foreach(part Module SABIModule NumPy)
  add_library(Python::${part} INTERFACE IMPORTED)
endforeach()
target_include_directories(Python::NumPy INTERFACE ${TARGET_NUMPY}/numpy/_core/include)
if(WIN32)
  target_link_libraries(Python::Module INTERFACE ${TARGET_PYTHON}/libs/python${digits}.lib)
  target_link_libraries(Python::SABIModule INTERFACE ${TARGET_PYTHON}/libs/python3.lib)
endif()

# Every Python imports a module with the plain suffix. The wheel's own name says which one it is for.
set(SKBUILD_SOABI "")
set(SKBUILD_SOSABI "")
if(WIN32)
  set(NB_SUFFIX .pyd)
else()
  set(NB_SUFFIX .so)
endif()

add_compile_options(--include=stdio.h) # nanobind expects it from Python.h, whose stable ABI leaves it out.

if(APPLE)
  # Zig's linker cannot read nanobind's list of Python's symbols. tests/wheels/check.sh sees that no others are missing.
  cmake_language(DEFER CALL set_target_properties tilewright_python PROPERTIES LINK_OPTIONS "-Wl,-dead_strip;-Wl,-x;-Wl,-S")
endif()
