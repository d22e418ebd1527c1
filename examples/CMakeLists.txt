find_package(CLI11 REQUIRED)

file(GLOB example_sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS example_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  tenon_configure(${name})
  # The work is done in the library, so more optimisation here would only cost build time.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${name} PRIVATE tenon::tenon CLI11::CLI11)
endforeach()
