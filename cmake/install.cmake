# The package that `find_package(tenon)` finds, and the archives that `cpack` makes of it.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
get_target_property(tenon_library_type tenon TYPE)
configure_package_config_file(cmake/tenon-config.cmake.in tenon-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS tenon EXPORT tenon-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tenon TYPE INCLUDE)
install(EXPORT tenon-targets NAMESPACE tenon:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/tenon-config.cmake ${PROJECT_BINARY_DIR}/tenon-config-version.cmake
              cmake/FindLibzip.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Tenon project")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "g++, libhwy-dev, libfmt-dev, libspdlog-dev, zlib1g-dev, libzip-dev, libasmjit-dev")
  set(CPACK_SOURCE_IGNORE_FILES /build/ /\\.git/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
