add_executable(workloads workloads.cpp)
tenon_configure(workloads)
# What is timed is in the library, so more optimisation here would only cost build time.
target_compile_options(workloads PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(workloads PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(workloads PRIVATE tenon::tenon)
