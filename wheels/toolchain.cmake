# Cross-compiles with Zig's Clang. It links its own C++ library statically, and has the headers and stubs of each
# system's C library. Set ZIG to the program and ZIG_TARGET to a target such as x86_64-windows-gnu.
# For macOS, also set LLD to ld64.lld.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
if(ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
elseif(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_VERSION 21)
  if(LLD)
    cmake_path(REPLACE_FILENAME ZIG lib/libc/darwin/libSystem.tbd OUTPUT_VARIABLE stubs)
    file(READ ${stubs} symbols)
    string(REPLACE arm64e.x1- arm64e- symbols "${symbols}") # LLD does not know that variant.
    file(WRITE ${CMAKE_BINARY_DIR}/system/libSystem.tbd "${symbols}")
    set(CMAKE_CXX_LINKER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/link_macos.sh ${LLD} ${CMAKE_BINARY_DIR}/system)
  endif()
  # Zig makes no bundles, and dlopen takes a dynamic library as well.
  set(CMAKE_MODULE_LINKER_FLAGS "-shared -Wl,-undefined,dynamic_lookup" CACHE STRING "" FORCE)
else()
  set(CMAKE_SYSTEM_NAME Linux)
  set(neon_dot_option -mcpu=generic+v8_2a+dotprod) # Zig names a CPU's features in its own way.
endif()

# CMake wants each tool to be one program. Without -O2, Zig would build its libraries again for CMake's trials.
function(use_zig variable name)
  set(program ${CMAKE_BINARY_DIR}/zig-${name})
  if(NOT DEFINED CACHE{${variable}})
    list(JOIN ARGN " " options)
    file(WRITE ${program} "#!/bin/sh\nexec '${ZIG}' ${name} ${options} \"$@\"\n")
    file(CHMOD ${program} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    set(${variable} ${program} CACHE FILEPATH "")
  endif()
endfunction()
use_zig(CMAKE_C_COMPILER cc -target ${ZIG_TARGET} -g0 -O2 -fno-sanitize=undefined)
use_zig(CMAKE_CXX_COMPILER c++ -target ${ZIG_TARGET} -g0 -O2 -fno-sanitize=undefined)
use_zig(CMAKE_AR ar)
use_zig(CMAKE_RANLIB ranlib)
use_zig(CMAKE_RC_COMPILER rc)

set(CMAKE_INSTALL_NAME_TOOL true CACHE FILEPATH "Nothing that is installed has a search path to change")
set(CMAKE_STRIP "" CACHE FILEPATH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
