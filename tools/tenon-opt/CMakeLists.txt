find_package(CLI11 REQUIRED)

add_executable(tenon-opt main.cpp arguments.cpp derive.cpp job.cpp onnx_files.cpp options.cpp sizes.cpp)
tenon_configure(tenon-opt)
target_compile_options(tenon-opt PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tenon-opt PRIVATE tenon::tenon CLI11::CLI11 fmt::fmt)
if(TARGET tenon::onnx)
  target_link_libraries(tenon-opt PRIVATE tenon::onnx)
  set_source_files_properties(onnx_files.cpp PROPERTIES COMPILE_DEFINITIONS TENON_HAS_ONNX)
endif()

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tenon-opt PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}"
                                           RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TENON_INSTALL)
  install(TARGETS tenon-opt)
endif()
