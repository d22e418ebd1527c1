# From an ONNX file to a C program that links nothing but libm.
include(CheckLanguage)
check_language(C)
if(NOT CMAKE_C_COMPILER)
  return()
endif()
enable_language(C)

add_executable(train_arm train_arm.cpp)
tenon_configure_example(train_arm)
target_link_libraries(train_arm PRIVATE tenon::onnx)
add_custom_command(OUTPUT arm.onnx COMMAND train_arm arm.onnx DEPENDS train_arm)

add_custom_command(OUTPUT arm.c arm.h DEPENDS arm.onnx tenon-opt
                   COMMAND tenon-opt arm.onnx --size batch=1 --derive jacobian:x --derive hessian:x --emit-c arm.c)

add_executable(newton newton.c arm.c)
set_target_properties(newton PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_compile_options(newton PRIVATE -Wall -Wextra -pedantic $<$<BOOL:${TENON_WERROR}>:-Werror>)
target_include_directories(newton PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(newton PRIVATE m)
