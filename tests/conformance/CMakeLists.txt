add_executable(conformance conformance.cpp)
tenon_configure(conformance)
# The cases only build graphs, and optimising them would take longer than running them.
target_compile_options(conformance PRIVATE -O0)
target_include_directories(conformance PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(conformance PRIVATE tenon::tenon ${CMAKE_DL_LIBS})

# Each case opens with its group's name, as in {"scalar",
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cases.inc)
file(READ cases.inc cases)
string(REGEX MATCHALL "\n{\"[^\"]+" groups "${cases}")
list(TRANSFORM groups REPLACE "\n{\"" "")
list(REMOVE_DUPLICATES groups)
foreach(group IN LISTS groups)
  tenon_add_test(conformance.${group} conformance ${group})
  tenon_add_test(conformance.interpreted.${group} ${CMAKE_COMMAND} -E env TENON_MACHINE_CODE=off
                 $<TARGET_FILE:conformance> ${group})
endforeach()

# The same cases as generated C, which would take minutes to optimise.
tenon_add_test(conformance.c conformance --c cc)
find_program(TENON_CLANG_C NAMES clang-22 clang)
if(TENON_CLANG_C)
  tenon_add_test(conformance.c.clang conformance --c ${TENON_CLANG_C} --every 2)
else()
  tenon_add_missing_test(conformance.c.clang Clang)
endif()
