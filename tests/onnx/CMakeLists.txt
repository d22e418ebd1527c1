if(NOT TARGET tenon_onnx)
  if(TENON_ONNX)
    tenon_add_missing_test(onnx "Protocol Buffers and ONNX")
  endif()
  return()
endif()

# A Python with the packages of requirements.txt, which `./run test` installs here.
set(cache $ENV{XDG_CACHE_HOME})
if(NOT cache)
  set(cache $ENV{HOME}/.cache)
endif()
find_program(TENON_ONNX_PYTHON python PATHS ${cache}/tenon/onnx/bin NO_DEFAULT_PATH)

file(GLOB onnx_test_sources CONFIGURE_DEPENDS *_test.cpp)
tenon_add_googletest(onnx_tests ${onnx_test_sources})
target_link_libraries(onnx_tests PRIVATE test_support tenon_onnx_for_tests)
target_compile_options(onnx_tests PRIVATE -O0)

tenon_add_test_program(onnx_node_tests node_tests.cpp)
target_link_libraries(onnx_node_tests PRIVATE tenon_onnx_for_tests)
target_compile_options(onnx_node_tests PRIVATE -O0)
