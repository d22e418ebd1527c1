# tenon::mpi, the only part of Tenon that links MPI.
set(need REQUIRED)
if(TENON_MPI STREQUAL AUTO)
  set(need QUIET)
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI ${need} COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "tenon::mpi is left out, since MPI was not found")
  return()
endif()

add_library(tenon_mpi_objects OBJECT world.cpp)
tenon_configure(tenon_mpi_objects)
set_target_properties(tenon_mpi_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                                   VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(tenon_mpi_objects PRIVATE cxx_std_20)
target_include_directories(tenon_mpi_objects PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon_mpi_objects PRIVATE MPI::MPI_CXX)

add_library(tenon_mpi $<TARGET_OBJECTS:tenon_mpi_objects>)
add_library(tenon::mpi ALIAS tenon_mpi)
tenon_configure(tenon_mpi)
set_target_properties(tenon_mpi PROPERTIES EXPORT_NAME mpi LINKER_LANGUAGE CXX VERSION ${tenon_VERSION}
                                           SOVERSION ${tenon_VERSION_MAJOR}.${tenon_VERSION_MINOR}
                                           INSTALL_RPATH $ORIGIN LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                           ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tenon_mpi PUBLIC tenon PRIVATE MPI::MPI_CXX)
target_link_options(tenon_mpi PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

# For tests, which choose the form of the main library themselves. They may call MPI too.
add_library(tenon_mpi_for_tests INTERFACE)
target_link_libraries(tenon_mpi_for_tests INTERFACE $<TARGET_OBJECTS:tenon_mpi_objects> MPI::MPI_CXX)
add_dependencies(tenon_mpi_for_tests tenon_mpi_objects)
