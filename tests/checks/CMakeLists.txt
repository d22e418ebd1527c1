# Shows that the checks can fail: each is given a planted fault, and must report it.

# ---- Exit status and output ----

function(tenon_expect_output_refused name script complaint)
  file(CONFIGURE OUTPUT ${name}.sh CONTENT "@script@\n" @ONLY)
  tenon_add_output_test(checks.output.${name} ON_FAILURE "${complaint}"
                        COMMAND ${CMAKE_COMMAND} ${ARGN} -P ${PROJECT_SOURCE_DIR}/tests/check_output.cmake --
                                sh ${CMAKE_CURRENT_BINARY_DIR}/${name}.sh)
  # A check that accepted anything would also accept its own test, so CTest itself looks at the status too.
  tenon_add_test(checks.output.${name}_status ${CMAKE_COMMAND} ${ARGN} -P ${PROJECT_SOURCE_DIR}/tests/check_output.cmake
                 -- sh ${CMAKE_CURRENT_BINARY_DIR}/${name}.sh)
  set_tests_properties(checks.output.${name}_status PROPERTIES WILL_FAIL TRUE)
endfunction()

tenon_expect_output_refused(late_failure "echo done; exit 1" "Wrong exit status: 1" -DON_SUCCESS=done)
tenon_expect_output_refused(killed "echo refused; kill -KILL $$" "Wrong exit status" -DON_FAILURE=refused)
tenon_expect_output_refused(false_success "echo refused" "Wrong exit status: 0" -DON_FAILURE=refused)
tenon_expect_output_refused(other_words "echo nearly" "should match done" -DON_SUCCESS=done)
tenon_expect_output_refused(banned_words "echo done badly" "should not match badly" -DON_SUCCESS=done -DNEVER=badly)

# ---- Layers ----

# The tree is a copy of the library's sources, with one line added to `file`.
function(tenon_expect_layers_refuse name file line complaint)
  tenon_add_output_test(checks.layers.${name} ON_FAILURE "${complaint}"
                        COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DFILE=${file} "-DLINE=${line}"
                                -DROOT=${CMAKE_CURRENT_BINARY_DIR}/layers/${name}
                                -P ${CMAKE_CURRENT_SOURCE_DIR}/plant_include.cmake)
endfunction()

tenon_expect_layers_refuse(private core/planted.cpp "#include \"graph/node.hpp\"" "planted.cpp includes \"graph/")
tenon_expect_layers_refuse(public core/planted.cpp "#include <tenon/var.hpp>" "planted.cpp includes <tenon/var")
tenon_expect_layers_refuse(umbrella debug/planted.cpp "#include <tenon/tenon.hpp>" "planted.cpp includes <tenon/")
tenon_expect_layers_refuse(header include/tenon/dim.hpp "#include <tenon/ops.hpp>" "dim.hpp includes <tenon/ops")
tenon_expect_layers_refuse(new_header include/tenon/planted.hpp "#pragma once" "planted.hpp is in no layer")

# ---- Missing tools ----

tenon_add_output_test(checks.without_boost ON_FAILURE "These tests need Boost.Context.*emulated.all \\(Failed\\)"
                      COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER}
                              -DGENERATOR=${CMAKE_GENERATOR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/without_boost
                              -P ${CMAKE_CURRENT_SOURCE_DIR}/without_boost.cmake)

# ---- Exports ----

if(check_declarations)
  tenon_add_output_test(checks.declarations ON_FAILURE "planted_friend.*planted_member.* 3 not exported"
                        COMMAND ${check_declarations} --include ${PROJECT_SOURCE_DIR}/include
                                ${CMAKE_CURRENT_SOURCE_DIR}/undefined.hpp)
endif()

# ---- The files of releases ----

file(CONFIGURE OUTPUT frozen/edited.txt CONTENT "after")
file(CONFIGURE OUTPUT frozen/new.txt CONTENT "new")
string(SHA256 before "before")
file(CONFIGURE OUTPUT frozen.sha256 CONTENT "${before}  edited.txt\n${before}  gone.txt\n")
tenon_add_output_test(checks.released ON_FAILURE "edited.txt was changed.*new.txt was changed.*gone.txt was removed"
                      COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/frozen
                              -DCHECKSUMS=${CMAKE_CURRENT_BINARY_DIR}/frozen.sha256
                              -P ${PROJECT_SOURCE_DIR}/tests/released/unchanged.cmake)
