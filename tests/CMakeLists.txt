find_package(GTest)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    URL https://deb.debian.org/debian/pool/main/g/googletest/googletest_1.12.1.orig.tar.gz
    URL_HASH SHA256=81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
  FetchContent_MakeAvailable(googletest)
endif()

# The oracle sees the library's enums, but does not link it.
add_library(tilewright_reference STATIC
  reference/array.cc reference/conv3d.cc reference/formats.cc reference/matmul.cc reference/numbers.cc
  reference/swin.cc)
target_include_directories(tilewright_reference PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tilewright_reference PUBLIC cxx_std_20)
target_compile_options(tilewright_reference PRIVATE -O2)

add_library(tilewright_test_support STATIC
  support/compare.cc support/guarded_buffer.cc support/random.cc support/test_tensor.cc)
target_link_libraries(tilewright_test_support PUBLIC tilewright::tilewright tilewright_reference GTest::gtest)
target_compile_options(tilewright_test_support PRIVATE -O2)

if(TILEWRIGHT_COMPAT)
  add_subdirectory(compat)
endif()
