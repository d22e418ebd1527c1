# Files that the library holds as text. Each becomes a string literal in generated/, for a source file to include.

function(tenon_read_source path result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${path})
  file(READ ${PROJECT_SOURCE_DIR}/${path} text)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

function(tenon_write_literal name text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.inc CONTENT [[R"text(@text@)text"]] @ONLY)
endfunction()

function(tenon_embed_report_page)
  tenon_read_source(debug/report/page.html page)
  tenon_read_source(debug/report/style.css style)
  tenon_read_source(debug/report/script.js script)
  string(CONFIGURE "${page}" page @ONLY)
  tenon_write_literal(tenon_report_page "${page}")
endfunction()

# GPU kernels use the very scalar functions that the reference does.
function(tenon_embed_cuda_prelude)
  set(prelude "")
  foreach(path backends/cuda/device/library.cuh core/convert.hpp ops/scalar/scalar_helpers.hpp ops/scalar/polygamma.cpp
               ops/scalar/normal_fits.hpp ops/scalar/normal.hpp ops/scalar/scalar_functions.inc
               backends/cuda/device/kernels.cuh)
    tenon_read_source(${path} text)
    string(REGEX REPLACE "#(include|pragma once)[^\n]*\n" "" text "${text}")
    string(REPLACE "#pragma GCC unroll 20" "UNROLL" text "${text}")
    if(path MATCHES "\\.inc$")
      set(text "namespace tenon::scalar {\n${text}}\n")
    endif()
    string(APPEND prelude "${text}")
  endforeach()
  tenon_write_literal(tenon_cuda_prelude "${prelude}")
endfunction()
