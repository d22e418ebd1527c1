# Runs the command after `--`, and checks its exit status together with what it printed on either stream.
#
#   ON_SUCCESS   It may exit with 0, and its output must then match this regular expression.
#   ON_FAILURE   It may exit with 1, and its output must then match this one.
#   NEVER        Its output must not match this one.
#
# Any other status fails, and so does a crash.
cmake_minimum_required(VERSION 3.21)

set(command "")
set(is_in_command FALSE)
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(place RANGE ${last})
  if(is_in_command)
    list(APPEND command "${CMAKE_ARGV${place}}")
  elseif(CMAKE_ARGV${place} STREQUAL "--")
    set(is_in_command TRUE)
  endif()
endforeach()

execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output
                ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE)
set(expected "")
if(status STREQUAL "0")
  set(expected "${ON_SUCCESS}")
elseif(status STREQUAL "1")
  set(expected "${ON_FAILURE}")
endif()

if(expected STREQUAL "")
  message(FATAL_ERROR "Wrong exit status: ${status}")
elseif(NOT output MATCHES "${expected}")
  message(FATAL_ERROR "Wrong output: it should match ${expected}")
elseif(NOT "${NEVER}" STREQUAL "" AND output MATCHES "${NEVER}")
  message(FATAL_ERROR "Wrong output: it should not match ${NEVER}")
endif()
