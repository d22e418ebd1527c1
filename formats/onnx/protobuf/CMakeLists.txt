# tenon::onnx, the only part of Tenon that links Protocol Buffers and ONNX's schema.
set(need REQUIRED)
if(TENON_ONNX STREQUAL AUTO)
  set(need QUIET)
endif()
find_package(Protobuf ${need})
if(Protobuf_FOUND)
  find_package(ONNX ${need} CONFIG)
endif()
if(NOT (Protobuf_FOUND AND ONNX_FOUND))
  message(STATUS "tenon::onnx is left out, since Protocol Buffers or ONNX was not found")
  return()
endif()

add_library(tenon_onnx_objects OBJECT decode.cpp encode.cpp public.cpp)
tenon_configure(tenon_onnx_objects)
set_target_properties(tenon_onnx_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                                    VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(tenon_onnx_objects PRIVATE cxx_std_20)
target_compile_options(tenon_onnx_objects PRIVATE $<$<CONFIG:Release>:${TENON_GRAPH_CODE_FLAGS}>)
target_include_directories(tenon_onnx_objects PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon_onnx_objects PRIVATE onnx_proto)

add_library(tenon_onnx $<TARGET_OBJECTS:tenon_onnx_objects>)
add_library(tenon::onnx ALIAS tenon_onnx)
tenon_configure(tenon_onnx)
set_target_properties(tenon_onnx PROPERTIES EXPORT_NAME onnx LINKER_LANGUAGE CXX VERSION ${tenon_VERSION}
                                            SOVERSION ${tenon_VERSION_MAJOR}.${tenon_VERSION_MINOR}
                                            INSTALL_RPATH $ORIGIN LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                            ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tenon_onnx PUBLIC tenon PRIVATE onnx_proto)
target_link_options(tenon_onnx PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

# For tests, which link the static form of the main library whatever form users get.
add_library(tenon_onnx_for_tests INTERFACE)
target_link_libraries(tenon_onnx_for_tests INTERFACE $<TARGET_OBJECTS:tenon_onnx_objects> onnx_proto)
add_dependencies(tenon_onnx_for_tests tenon_onnx_objects)
