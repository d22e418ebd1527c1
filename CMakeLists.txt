cmake_minimum_required(VERSION 3.21)
project(tenon VERSION 0.1.0 DESCRIPTION "Symbolic tensors, their derivatives, and a compiler for both" LANGUAGES CXX)

option(TENON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_TOOLS "Build and install tenon-opt" ${PROJECT_IS_TOP_LEVEL})
option(TENON_WERROR "Make warnings errors" OFF)
option(TENON_FUZZ "Instrument for libFuzzer; needs Clang" OFF)
set(TENON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
  endif()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy 1.0 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(ZLIB REQUIRED)

# The flags of every target in this project. None of them reaches a user's.
function(tenon_configure target)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wconversion $<$<BOOL:${TENON_WERROR}>:-Werror>
                                           "-fmacro-prefix-map=${tenon_SOURCE_DIR}/=")
  target_compile_options(${target} PRIVATE $<$<BOOL:${TENON_FUZZ}>:-fsanitize=fuzzer-no-link>)
  if(TENON_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(${target} PUBLIC -fsanitize=${TENON_SANITIZE})
  endif()
endfunction()

# Kernels need vectors of a fixed size, and SSSE3 is not worth its build time.
set(tenon_simd_targets "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp)
file(GLOB_RECURSE graph_sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM graph_sources ${kernel_sources})

add_library(tenon ${kernel_sources} ${graph_sources})
add_library(tenon::tenon ALIAS tenon)
tenon_configure(tenon)
set_target_properties(tenon PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION})
target_compile_features(tenon PUBLIC cxx_std_20)
target_compile_definitions(tenon PRIVATE ${tenon_simd_targets})
# Neither changes a result; both let loops vectorise.
target_compile_options(tenon PRIVATE -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
# Outside the kernels, more optimisation costs build time and gains little.
list(FILTER graph_sources EXCLUDE REGEX "/src/curvature/")
set_source_files_properties(${graph_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
target_include_directories(tenon PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(tenon PRIVATE OpenMP::OpenMP_CXX hwy::hwy fmt::fmt spdlog::spdlog ZLIB::ZLIB
                                    $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

include(cmake/report_page.cmake)
tenon_embed_report_page(${PROJECT_BINARY_DIR}/generated/tenon_report_page.inc)
target_include_directories(tenon PRIVATE ${PROJECT_BINARY_DIR}/generated)

include(cmake/install.cmake)
if(TENON_BUILD_TOOLS)
  add_subdirectory(tools/tenon-opt)
endif()
if(TENON_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(TENON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
