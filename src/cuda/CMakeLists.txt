add_library(tilewright_cuda OBJECT
  box_copy.cu conv3d.cc convert.cu ln_qkv.cu matmul.cc norm.cu tensor_attention.cu thin_conv.cu trans_data.cc
  window_attention.cu nvidia/convolution.cc nvidia/gemm.cc nvidia/runtime.cc)
target_include_directories(tilewright_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include .. nvidia)
target_include_directories(tilewright_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_compile_features(tilewright_cuda PRIVATE cxx_std_20 cuda_std_20)
# Kernels call the constexpr members of the layouts.
set(cuda_options --expt-relaxed-constexpr -Xptxas=--warn-on-spills $<$<BOOL:${TILEWRIGHT_WERROR}>:--Werror=all-warnings>)
target_compile_options(tilewright_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

target_sources(tilewright PRIVATE $<TARGET_OBJECTS:tilewright_cuda>)
target_link_libraries(tilewright PRIVATE CUDA::cudart CUDA::cublasLt ${CUDNN_LIBRARY})
