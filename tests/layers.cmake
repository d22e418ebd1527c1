# Checks that each layer includes only itself and those before it, and that the public headers include no dependency.
# A layer is a top-level folder, together with the public headers that it implements. Takes ROOT, the repository.
cmake_minimum_required(VERSION 3.21)

include(${CMAKE_CURRENT_LIST_DIR}/../cmake/layers.cmake)
set(layers ${tenon_layers})

set(headers_of_core detail device dtype eigen error tensor)
set(headers_of_graph dim var)
set(headers_of_ops control linalg nn ops primitive random)
set(headers_of_optim rewrite)
set(headers_of_autodiff autodiff)
set(headers_of_runtime function)
set(headers_of_formats graph io)
set(headers_of_debug debug)
set(headers_of_learning batches checkpoint curvature layers plot store train trainer)
# It includes all the others, so nothing in the library may include it.
set(umbrella include/tenon/tenon.hpp)

# The includes that go against the order, each because a public header declares things of two layers. One that is no
# longer needed is an error too, so mending it shortens the list.
set(exceptions
    "include/tenon/rewrite.hpp <tenon/function.hpp>"  # For Rule.
    "graph/text.hpp <tenon/graph.hpp>"            # For Graph and TextOptions.
    "graph/traverse.hpp <tenon/graph.hpp>"        # For Graph.
    "ops/control.cpp <tenon/autodiff.hpp>"        # It defines custom_rop and recompute.
    "optim/passes.hpp <tenon/function.hpp>"       # For CompileOptions.
    "runtime/compiled.hpp <tenon/graph.hpp>")     # For Graph.

function(files_under directory result)
  set(patterns *pp *.h *.inc *.cu *.cuh)
  list(TRANSFORM patterns PREPEND ${ROOT}/${directory}/)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${patterns})
  if(NOT files)
    message(FATAL_ERROR "There are no sources in ${ROOT}/${directory}")
  endif()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Each with its quotes or angle brackets.
function(includes_of file result)
  set(directive "^ *# *include *([<\"][^>\"]+[>\"]).*")
  file(STRINGS ${ROOT}/${file} lines REGEX "${directive}")
  list(TRANSFORM lines REPLACE "${directive}" "\\1")
  set(${result} ${lines} PARENT_SCOPE)
endfunction()

# The place in the order, or -1, of a path as an include spells it: "graph/node.hpp" or "tenon/var.hpp".
function(layer_of path result)
  string(REGEX MATCH "^[^/]+" layer "${path}")
  if(path MATCHES "^tenon/(.+)\\.hpp$")
    foreach(candidate IN LISTS layers)
      if(CMAKE_MATCH_1 IN_LIST headers_of_${candidate})
        set(layer ${candidate})
      endif()
    endforeach()
  endif()
  list(FIND layers "${layer}" place)
  set(${result} ${place} PARENT_SCOPE)
endfunction()

set(sources "")
foreach(layer IN LISTS layers)
  files_under(${layer} files)
  list(APPEND sources ${files})
endforeach()
files_under(include headers)
set(unused_exceptions ${exceptions})
foreach(file IN LISTS sources headers)
  if(file STREQUAL umbrella)
    continue()
  endif()
  string(REGEX REPLACE "^include/" "" path ${file})
  layer_of(${path} own)
  if(own EQUAL -1)
    message(SEND_ERROR "${file} is in no layer: see the lists in tests/layers.cmake")
    continue()
  endif()
  includes_of(${file} includes)
  foreach(include IN LISTS includes)
    string(REGEX REPLACE "[<\">]" "" path ${include})
    layer_of(${path} included)
    if(included GREATER own AND "${file} ${include}" IN_LIST exceptions)
      list(REMOVE_ITEM unused_exceptions "${file} ${include}")
    elseif(included GREATER own OR "include/${path}" STREQUAL umbrella)
      message(SEND_ERROR "${file} includes ${include}, which comes later in ${layers}")
    elseif(include MATCHES "\\.\\./" OR (included EQUAL -1 AND include MATCHES "^\""))
      message(SEND_ERROR "${file} includes ${include}, which is not a path from the top folder")
    endif()
  endforeach()
endforeach()
foreach(exception IN LISTS unused_exceptions)
  message(SEND_ERROR "The exception is no longer needed: ${exception}")
endforeach()

list(REMOVE_ITEM headers include/tenon/eigen.hpp)  # Only those who want it include it.
foreach(header IN LISTS headers)
  includes_of(${header} includes)
  list(FILTER includes EXCLUDE REGEX "^<([a-z_]+|tenon/[a-z_/]+\\.hpp)>$")
  if(includes)
    message(SEND_ERROR "${header} includes ${includes}: only Tenon's and the standard headers may be public")
  endif()
endforeach()
