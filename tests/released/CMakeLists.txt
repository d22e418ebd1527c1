# The promises to users: programs written against a release still work, and files that it wrote still open.
# Each release has a folder here, which is never edited. docs/architecture.md says how to add one.
file(GLOB releases CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} [0-9]*)
list(FILTER releases EXCLUDE REGEX "\\.sha256$")
if(NOT "0.1.0" IN_LIST releases)
  message(FATAL_ERROR "The programs and files of the first release are missing from ${CMAKE_CURRENT_SOURCE_DIR}")
endif()

foreach(release IN LISTS releases)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/${release})
  tenon_add_test(released.${release}.unchanged ${CMAKE_COMMAND} -DFOLDER=${folder} -DCHECKSUMS=${folder}.sha256
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/unchanged.cmake)

  file(GLOB programs CONFIGURE_DEPENDS ${folder}/programs/*.cpp)
  foreach(source IN LISTS programs)
    cmake_path(GET source STEM name)
    set(target released_${release}_${name})
    # As a user's program would be, it is built on the public headers and the shared library alone.
    add_executable(${target} ${source})
    tenon_configure(${target})
    target_compile_options(${target} PRIVATE -O0)
    target_link_libraries(${target} PRIVATE tenon_shared $<$<STREQUAL:${name},eigen>:Eigen3::Eigen>)

    set(tool "")
    if(name STREQUAL "command_line")
      set(tool $<TARGET_FILE:tenon-opt>)
    endif()
    # The writer is only a record of how the files were made.
    if(NOT name STREQUAL "write_files" AND (TENON_BUILD_TOOLS OR NOT tool))
      tenon_add_output_test(released.${release}.${name} ON_SUCCESS "[1-9][0-9]* checks, 0 failed\n$"
                            COMMAND $<TARGET_FILE:${target}> ${folder}/files ${tool})
    endif()
  endforeach()
endforeach()
