# Reading the standard headers is most of the time that a source file takes to compile.
set(standard_headers <algorithm> <array> <cmath> <functional> <memory> <optional> <span> <sstream> <string> <vector>)
target_precompile_headers(tilewright PRIVATE ${standard_headers})
if(TARGET tilewright_acl)
  target_precompile_headers(tilewright_acl PRIVATE ${standard_headers} <mutex>)
endif()
if(TILEWRIGHT_TESTS)
  target_precompile_headers(tilewright_reference PRIVATE ${standard_headers})
  target_precompile_headers(tilewright_test_problems PRIVATE ${standard_headers} <gtest/gtest.h>)
  # The programs share that header, so they must be compiled as it is.
  set_target_properties(tilewright_test_problems PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  get_directory_property(programs DIRECTORY tests BUILDSYSTEM_TARGETS)
  list(FILTER programs INCLUDE REGEX "_test$")
  list(REMOVE_ITEM programs threads_test)  # it has OpenMP's flag
  foreach(program ${programs})
    set_target_properties(${program} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_precompile_headers(${program} REUSE_FROM tilewright_test_problems)
  endforeach()
endif()
