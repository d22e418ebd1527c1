find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# Tests run side by side, and OpenMP's idle threads would otherwise spin on each other's cores.
set(test_properties ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 600)

# Tests reach the library's internals, which only the static form offers, and check what the shared form exports.
if(BUILD_SHARED_LIBS)
  tenon_add_library(tenon_static STATIC)
  add_library(tenon_shared ALIAS tenon)
else()
  add_library(tenon_static ALIAS tenon)
  tenon_add_library(tenon_shared SHARED)
endif()

function(tenon_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ${test_properties})
endfunction()

# tenon_add_output_test(name [ON_SUCCESS regex] [ON_FAILURE regex] [NEVER regex] COMMAND program argument...)
# Checks both the exit status and the output, as check_output.cmake describes. CTest's own properties for matching
# output ignore the status, so they would pass a program that prints the right words and then fails.
function(tenon_add_output_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "ON_SUCCESS;ON_FAILURE;NEVER" COMMAND)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} "-DON_SUCCESS=${test_ON_SUCCESS}" "-DON_FAILURE=${test_ON_FAILURE}"
           "-DNEVER=${test_NEVER}" -P ${PROJECT_SOURCE_DIR}/tests/check_output.cmake -- ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES ${test_properties})
endfunction()

# Stands in for tests that cannot run without `tool`, so that they do not vanish unnoticed. It fails, or with
# TENON_SKIP_MISSING is listed as not run.
function(tenon_add_missing_test name tool)
  message(STATUS "The test ${name} needs ${tool}, which was not found")
  tenon_add_test(${name} ${CMAKE_COMMAND} -DTOOL=${tool} -P ${PROJECT_SOURCE_DIR}/tests/missing_tool.cmake)
  set_tests_properties(${name} PROPERTIES DISABLED ${TENON_SKIP_MISSING})
endfunction()

function(tenon_add_test_program target)
  add_executable(${target} ${ARGN})
  tenon_configure(${target})
  target_compile_definitions(${target} PRIVATE ${tenon_simd_targets} TENON_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE tenon_static GTest::gmock GTest::gtest_main hwy::hwy fmt::fmt Eigen3::Eigen
                                          ZLIB::ZLIB OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json)
endfunction()

function(tenon_add_googletest target)
  tenon_add_test_program(${target} ${ARGN})
  # Listed when they are run, since each machine has its own instruction sets to test.
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES ${test_properties})
endfunction()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/onnx/")
add_library(test_support STATIC support/check.cpp support/shares.cpp)
tenon_configure(test_support)
target_compile_options(test_support PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(test_support PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PRIVATE tenon_static GTest::gmock fmt::fmt)

# Each of these replaces the allocator, so it cannot share a program.
tenon_add_googletest(warm_call_tests heap/warm_calls.cpp)
tenon_add_googletest(pressure_tests heap/pressure.cpp)
# This one measures the peak memory of a whole process.
tenon_add_googletest(peak_tests heap/peaks.cpp)
# This one is apart so that ThreadSanitizer's build is short.
tenon_add_googletest(concurrency_tests runtime/concurrency.cpp)
target_link_libraries(concurrency_tests PRIVATE test_support)
target_compile_options(concurrency_tests PRIVATE -O0)

set(tool_source ${CMAKE_CURRENT_SOURCE_DIR}/debug/tenon_opt_test.cpp)
if(NOT TENON_BUILD_TOOLS)
  list(REMOVE_ITEM test_sources ${tool_source})
endif()
tenon_add_googletest(tenon_tests ${test_sources})
target_link_libraries(tenon_tests PRIVATE test_support)
# These only call the library, and optimising them would take longer than running them.
list(FILTER test_sources EXCLUDE REGEX "/cpu/|scalar_functions")
set_source_files_properties(${test_sources} PROPERTIES COMPILE_OPTIONS -O0)
if(TENON_BUILD_TOOLS)
  add_dependencies(tenon_tests tenon-opt)
  set_property(SOURCE ${tool_source} PROPERTY COMPILE_DEFINITIONS TENON_OPT="$<TARGET_FILE:tenon-opt>"
               TENON_OPT_HAS_ONNX=$<TARGET_EXISTS:tenon::onnx>)
endif()

# Only other processors use this file, and compiling it here keeps it in step with its header.
add_library(without_machine_code OBJECT ${PROJECT_SOURCE_DIR}/backends/cpu/jit/unavailable.cpp)
tenon_configure(without_machine_code)
target_compile_features(without_machine_code PRIVATE cxx_std_20)
target_include_directories(without_machine_code PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})

tenon_add_test(layers ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)

# CI does not build these presets, which would take too long, but they must at least configure.
foreach(preset debug sanitizers)
  tenon_add_test(presets.${preset} ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} --preset ${preset}
                 -B ${CMAKE_CURRENT_BINARY_DIR}/presets/${preset} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
endforeach()

foreach(way installed packed fetched)
  tenon_add_test(package.${way} ${CMAKE_COMMAND} -DWAY=${way} -DTENON_BUILD=${PROJECT_BINARY_DIR} -DCONFIG=$<CONFIG>
                 -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/package/${way} -DGENERATOR=${CMAKE_GENERATOR}
                 -DHAS_ONNX=$<TARGET_EXISTS:tenon_onnx> -DHAS_MPI=$<TARGET_EXISTS:tenon_mpi>
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/use.cmake)
endforeach()
# Both write the build's install manifest.
set_tests_properties(package.installed package.packed PROPERTIES RESOURCE_LOCK install)
tenon_add_test(package.exports ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:tenon_shared> -DNM=${CMAKE_NM}
               -DARCHIVE=$<TARGET_FILE:tenon_static> -DROOT=${PROJECT_SOURCE_DIR}
               -P ${CMAKE_CURRENT_SOURCE_DIR}/package/exports.cmake)
find_program(TENON_CLANG NAMES clang++-22 clang++)
find_program(TENON_PYTHON python3)
if(TENON_CLANG AND TENON_PYTHON)
  set(check_declarations ${TENON_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/package/declarations.py --clang ${TENON_CLANG}
                         --nm ${CMAKE_NM} --library $<TARGET_FILE:tenon_shared>)
  file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tenon/*.hpp)
  # The first two are all templates, and need Eigen. The next two have libraries of their own, and the last includes one.
  list(FILTER public_headers EXCLUDE REGEX "/(eigen|eigen_sparse|mpi|onnx|tenon).hpp$")
  tenon_add_test(package.declarations ${check_declarations} --include ${PROJECT_SOURCE_DIR}/include ${public_headers})
else()
  tenon_add_missing_test(package.declarations "Clang and Python 3")
endif()
if(TARGET tenon_onnx)
  # Only so that the linters see it. The packages' tests build and run it.
  add_library(uses_onnx OBJECT EXCLUDE_FROM_ALL package/onnx.cpp)
  target_link_libraries(uses_onnx PRIVATE tenon::onnx)
endif()
if(TARGET tenon_mpi)
  add_library(uses_mpi OBJECT EXCLUDE_FROM_ALL package/mpi.cpp)
  target_link_libraries(uses_mpi PRIVATE tenon::mpi)
endif()
# The outside project's program again, on the shared library.
add_executable(uses_shared package/main.cpp)
tenon_configure(uses_shared)
target_compile_options(uses_shared PRIVATE -O0)
target_link_libraries(uses_shared PRIVATE tenon_shared)
tenon_add_test(package.shared uses_shared)

add_subdirectory(checks)
add_subdirectory(released)
add_subdirectory(docs)
add_subdirectory(conformance)
add_subdirectory(onnx)
add_subdirectory(fuzz)
add_subdirectory(distributed)

tenon_add_test_program(cuda_tests cuda/on_gpu.cpp)
target_link_libraries(cuda_tests PRIVATE test_support)
target_compile_options(cuda_tests PRIVATE -O0)
add_subdirectory(emulator)

# Without a GPU, the error says what is missing.
set(one_case_on_gpu TENON_DEVICE=cuda $<TARGET_FILE:conformance> --quick --every 999)
if(TARGET tenon_cuda)
  tenon_add_output_test(cuda.plugin ON_SUCCESS "1 passed, 0 failed" ON_FAILURE "no NVIDIA driver|finds 0 GPUs"
                        COMMAND ${CMAKE_COMMAND} -E env ${one_case_on_gpu})
endif()
tenon_add_output_test(cuda.no_plugin ON_FAILURE "the CUDA plug-in could not be loaded: absent.so"
                      COMMAND ${CMAKE_COMMAND} -E env TENON_CUDA_PLUGIN=absent.so ${one_case_on_gpu})
if(TENON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
