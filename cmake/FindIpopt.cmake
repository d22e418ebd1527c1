# Defines Ipopt::Ipopt, for the example of optimal control. Ipopt has no package of its own for CMake.
include(FindPackageHandleStandardArgs)
find_path(Ipopt_INCLUDE_DIR IpTNLP.hpp PATH_SUFFIXES coin coin-or)
find_library(Ipopt_LIBRARY ipopt)
mark_as_advanced(Ipopt_INCLUDE_DIR Ipopt_LIBRARY)
find_package_handle_standard_args(Ipopt REQUIRED_VARS Ipopt_LIBRARY Ipopt_INCLUDE_DIR)

if(Ipopt_FOUND AND NOT TARGET Ipopt::Ipopt)
  add_library(Ipopt::Ipopt UNKNOWN IMPORTED)
  # The headers of version 3.11 do not compile without the definition.
  set_target_properties(Ipopt::Ipopt PROPERTIES IMPORTED_LOCATION "${Ipopt_LIBRARY}"
                                                INTERFACE_INCLUDE_DIRECTORIES "${Ipopt_INCLUDE_DIR}"
                                                INTERFACE_COMPILE_DEFINITIONS HAVE_CSTDDEF)
endif()
