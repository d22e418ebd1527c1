# Checks that each folder of src/ includes only itself and those before it, and that the public headers include no
# dependency. Takes ROOT, the repository.
cmake_minimum_required(VERSION 3.21)

set(layers core io graph ops optim autodiff runtime backends serial debug nn train curvature)

function(files_under directory result)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${directory}/*pp ${ROOT}/${directory}/*.inc)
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

# The place in the order of a path's first folder, or -1.
function(layer_of path result)
  string(REGEX MATCH "[^<\"/]+" folder "${path}")
  list(FIND layers "${folder}" place)
  set(${result} ${place} PARENT_SCOPE)
endfunction()

files_under(src sources)
foreach(source IN LISTS sources)
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY src OUTPUT_VARIABLE path)
  layer_of(${path} own)
  if(own EQUAL -1)
    message(SEND_ERROR "${source} is in none of the folders ${layers}")
    continue()
  endif()
  includes_of(${source} includes)
  foreach(include IN LISTS includes)
    layer_of(${include} included)
    if(included GREATER own)
      message(SEND_ERROR "${source} includes ${include}, which comes later in ${layers}")
    elseif(include MATCHES "\\.\\./" OR (included EQUAL -1 AND include MATCHES "^\""))
      message(SEND_ERROR "${source} includes ${include}, which is not a path from src/")
    endif()
  endforeach()
endforeach()

files_under(include headers)
list(REMOVE_ITEM headers include/tenon/eigen.hpp)  # Only those who want it include it.
foreach(header IN LISTS headers)
  includes_of(${header} includes)
  list(FILTER includes EXCLUDE REGEX "^<([a-z_]+|tenon/[a-z_/]+\\.hpp)>$")
  if(includes)
    message(SEND_ERROR "${header} includes ${includes}: only Tenon's and the standard headers may be public")
  endif()
endforeach()
