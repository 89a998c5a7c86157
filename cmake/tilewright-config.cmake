include(CMakeFindDependencyMacro)
# A C program needs only the aclnn front end, which is a shared library with OpenMP linked in.
if(CMAKE_CXX_COMPILER_LOADED)
  find_dependency(OpenMP COMPONENTS CXX)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/tilewright-targets.cmake)
