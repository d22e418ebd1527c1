# The library's objects, compiled once whether they end up static, shared or both.

# Kernels need vectors of a fixed size, and SSSE3 is not worth its build time.
set(tenon_simd_targets "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set(tenon_dependencies OpenMP::OpenMP_CXX hwy::hwy fmt::fmt spdlog::spdlog ZLIB::ZLIB Libzip::Libzip PNG::PNG JPEG::JPEG
                       Utf8proc::Utf8proc ${CMAKE_DL_LIBS})

include(cmake/layers.cmake)
list(TRANSFORM tenon_layers APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/backends/cuda/plugin/|/formats/onnx/protobuf/|/ops/distributed/mpi/")
if(tenon_makes_machine_code)
  list(FILTER sources EXCLUDE REGEX "/backends/cpu/jit/unavailable.cpp")
  list(APPEND tenon_dependencies asmjit::asmjit)
else()
  list(FILTER sources EXCLUDE REGEX "/backends/cpu/jit/")
  list(APPEND sources ${PROJECT_SOURCE_DIR}/backends/cpu/jit/unavailable.cpp)
endif()
add_library(tenon_objects OBJECT ${sources})
tenon_configure(tenon_objects)
set_target_properties(tenon_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                               VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(tenon_objects PRIVATE cxx_std_20)
# Eigen allocates and aligns by the compiler's flags, so the linker must not mix our copy of it with a user's.
target_compile_definitions(tenon_objects PRIVATE ${tenon_simd_targets} Eigen=tenon_eigen)
target_include_directories(tenon_objects PRIVATE include ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(tenon_objects PRIVATE ${tenon_dependencies} Eigen3::Eigen nlohmann_json::nlohmann_json
                                            utf8cpp)

# The first two change no result, and let loops vectorise.
target_compile_options(tenon_objects PRIVATE -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
# Fusing must not change how a product and a sum round. Loops that call the C library are known not to vectorise.
set_source_files_properties(backends/cpu/interpreter/vector_loops.cpp backends/cpu/interpreter/math_loops.cpp PROPERTIES
                            COMPILE_OPTIONS "-ffp-contract=off;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>")
# Outside the code that works on elements, more optimisation costs build time and gains little: see docs/installing.md.
set(element_sources ${sources})
string(JOIN | element_paths backends/cpu/ learning/curvature/ core/strided_copy ops/distributed/exchange
       "learning/vision/(pixels|resampling)" "formats/tables/([a-z]+/)?(cells|dates|decimal_mark|labels|splitter|text|values)\\.cpp")
list(FILTER element_sources INCLUDE REGEX "/(${element_paths})")
list(FILTER element_sources EXCLUDE REGEX "/backends/cpu/jit/")
list(REMOVE_ITEM sources ${element_sources})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:${TENON_GRAPH_CODE_FLAGS}>")

include(cmake/embed.cmake)
tenon_embed_report_page()
tenon_embed_cuda_prelude()
include(cmake/dtl.cmake)
tenon_copy_dtl()

# Takes STATIC or SHARED after the name; the default follows BUILD_SHARED_LIBS.
function(tenon_add_library target)
  add_library(${target} ${ARGN} $<TARGET_OBJECTS:tenon_objects>)
  tenon_configure(${target})
  set_target_properties(${target} PROPERTIES VERSION ${tenon_VERSION} LINKER_LANGUAGE CXX
                                             SOVERSION ${tenon_VERSION_MAJOR}.${tenon_VERSION_MINOR})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${tenon_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ${tenon_dependencies})
  target_link_options(${target} PRIVATE LINKER:--version-script=${tenon_SOURCE_DIR}/cmake/exports.map)
endfunction()
