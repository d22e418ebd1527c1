# A user's project. It finds an installed Tenon, or with -DTENON_GIT=URL fetches one.
cmake_minimum_required(VERSION 3.21)
project(uses_tenon LANGUAGES CXX)

function(read_settings result)
  get_directory_property(options COMPILE_OPTIONS)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  set(${result} "${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE} ${CMAKE_CXX_STANDARD} \
${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_EXPORT_COMPILE_COMMANDS} ${BUILD_SHARED_LIBS} ${options} ${definitions}" PARENT_SCOPE)
endfunction()

read_settings(before)
if(TENON_GIT)
  include(FetchContent)
  FetchContent_Declare(tenon GIT_REPOSITORY ${TENON_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(tenon)
else()
  find_package(tenon REQUIRED)
endif()
read_settings(after)
if(NOT after STREQUAL before)
  message(FATAL_ERROR "Tenon changed this project's settings from '${before}' to '${after}'")
endif()
if(TARGET tenon_tests OR TARGET mlp OR TARGET tenon-opt)
  message(FATAL_ERROR "Tenon added its tests, examples or tools to this project")
endif()

add_executable(uses_tenon main.cpp)
target_link_libraries(uses_tenon PRIVATE tenon::tenon)

if(USES_ONNX)
  add_executable(uses_onnx onnx.cpp)
  target_link_libraries(uses_onnx PRIVATE tenon::onnx)
endif()

if(USES_MPI)
  add_executable(uses_mpi mpi.cpp)
  target_link_libraries(uses_mpi PRIVATE tenon::mpi)
endif()
