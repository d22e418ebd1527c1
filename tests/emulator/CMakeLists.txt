# A stand-in for the CUDA plug-in, and the tests that run on it.
find_package(Boost QUIET COMPONENTS context)
if(NOT Boost_FOUND)
  tenon_add_missing_test(emulated.all Boost.Context)
  return()
endif()

add_library(tenon_emulator MODULE driver.cpp libraries.cpp memory.cpp threads.cpp)
tenon_configure(tenon_emulator)
target_compile_features(tenon_emulator PRIVATE cxx_std_20)
target_compile_options(tenon_emulator PRIVATE $<$<CONFIG:Release>:-O2>)
target_include_directories(tenon_emulator PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_compile_definitions(tenon_emulator PRIVATE COMPILER="${CMAKE_CXX_COMPILER}" FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                                                  CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
target_link_libraries(tenon_emulator PRIVATE Boost::context fmt::fmt ${CMAKE_DL_LIBS})
if(TARGET tenon_nvrtc)
  target_compile_definitions(tenon_emulator PRIVATE HAS_NVRTC)
  target_link_libraries(tenon_emulator PRIVATE tenon_nvrtc)
endif()

set(emulated OMP_WAIT_POLICY=passive TENON_CUDA_PLUGIN=$<TARGET_FILE:tenon_emulator>
             TENON_CUDA_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cubins)
function(tenon_add_emulated_test name)
  tenon_add_test(${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${emulated};TENON_DEVICE=cuda")
endfunction()

tenon_add_test_program(emulator_tests faults.cpp)
add_dependencies(emulator_tests tenon_emulator)
target_link_libraries(emulator_tests PRIVATE test_support ${CMAKE_DL_LIBS})
tenon_add_emulated_test(emulated.faults emulator_tests)
foreach(suite Rows Scans Products Indexing Composed Calls Training)
  tenon_add_emulated_test(emulated.${suite} cuda_tests --gtest_filter=${suite}.*)
endforeach()

# In shares, since each case is compiled by NVRTC and for the host.
foreach(share RANGE 3)
  tenon_add_emulated_test(emulated.conformance_${share} conformance --quick --every 4 --from ${share})
endforeach()
