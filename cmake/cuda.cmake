if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
if(NOT cuda_std_20 IN_LIST CMAKE_CUDA_COMPILE_FEATURES AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  # nvcc has had C++20 since version 12, but CMake up to 3.25.1 does not know its flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
find_package(CUDAToolkit 12 REQUIRED)
# cuDNN is installed apart from the toolkit. CUDNN_ROOT names a directory that holds its include/ and lib/.
set(cudnn_hints ${CUDNN_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${cudnn_hints} PATH_SUFFIXES include REQUIRED)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64 REQUIRED)

set(cuda_link_flags "-L${CUDAToolkit_LIBRARY_DIR} -lcudart -lcublasLt ${CUDNN_LIBRARY}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
