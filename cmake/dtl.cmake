# Finds dtl, the diff library, which is all headers. Version 1.20 assigns to a member in a const function, which
# Clang 22 refuses, so the build includes a copy of the headers without that `const`.
function(tenon_copy_dtl)
  find_path(DTL_INCLUDE_DIR dtl/dtl.hpp REQUIRED)
  mark_as_advanced(DTL_INCLUDE_DIR)
  file(GLOB headers RELATIVE ${DTL_INCLUDE_DIR} ${DTL_INCLUDE_DIR}/dtl/*.hpp)
  foreach(header IN LISTS headers)
    file(READ ${DTL_INCLUDE_DIR}/${header} text)
    string(REPLACE "void enableTrivial () const" "void enableTrivial ()" text "${text}")
    file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/${header} CONTENT "#pragma GCC system_header\n${text}")
  endforeach()
endfunction()
