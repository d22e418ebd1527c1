find_package(CLI11 REQUIRED)

function(tenon_configure_example target)
  tenon_configure(${target})
  # The work is done in the library, so more optimisation here would only cost build time.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

add_library(example_options STATIC support/options.cpp)
tenon_configure_example(example_options)
target_compile_features(example_options PUBLIC cxx_std_20)
target_link_libraries(example_options PRIVATE CLI11::CLI11)

file(GLOB example_sources CONFIGURE_DEPENDS *.cpp)
if(NOT TARGET tenon::onnx)
  list(FILTER example_sources EXCLUDE REGEX "/finetune.cpp$")
endif()
foreach(source IN LISTS example_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  tenon_configure_example(${name})
  target_link_libraries(${name} PRIVATE tenon::tenon example_options)
  if(name STREQUAL finetune)
    target_link_libraries(${name} PRIVATE tenon::onnx)
  endif()
  target_compile_definitions(${name} PRIVATE TENON_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endforeach()

if(TARGET tenon::onnx AND TARGET tenon-opt)
  # Its program takes the name that its build folder would have.
  add_subdirectory(newton newton_parts)
endif()
