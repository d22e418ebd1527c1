# Checks that every part of each name that the shared library exports is in the public headers, and that the
# static one shares no code with a user's Eigen. Takes LIBRARY, ARCHIVE, NM and ROOT, the repository.
cmake_minimum_required(VERSION 3.21)

file(GLOB headers ${ROOT}/include/tenon/*.hpp)
list(FILTER headers EXCLUDE REGEX "/detail.hpp$")
# What tenon::onnx and tenon::mpi call.
list(APPEND headers ${ROOT}/formats/onnx/bridge.hpp ${ROOT}/ops/distributed/transport.hpp)
set(declarations "")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  # A type that is only named is private.
  string(REGEX REPLACE "//[^\n]*|struct [A-Za-z:]+;|detail::[A-Z][a-z]+" "" text "${text}")
  string(APPEND declarations "${text}")
endforeach()

execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "\\[abi:cxx11\\]|(typeinfo|typeinfo name|vtable) for " "" listing "\n${listing}")
string(REGEX MATCHALL "\n[0-9a-f]+ . [A-Za-z0-9_:]+" names "${listing}")
list(TRANSFORM names REPLACE "\n[0-9a-f]+ . " "")
if(NOT "tenon::compile" IN_LIST names)
  message(FATAL_ERROR "${LIBRARY} does not export tenon::compile")
endif()
list(REMOVE_DUPLICATES names)
foreach(name IN LISTS names)
  string(REGEX MATCHALL "[^:]+" parts ${name})
  foreach(part IN LISTS parts)
    if(NOT declarations MATCHES "[^A-Za-z0-9_]${part}[^A-Za-z0-9_]")
      message(SEND_ERROR "${name} is exported, but is not public")
    endif()
  endforeach()
endforeach()

execute_process(COMMAND ${NM} --defined-only ${ARCHIVE} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
if(listing MATCHES "_ZNK?5Eigen[^\n]*")
  message(SEND_ERROR "${ARCHIVE} defines ${CMAKE_MATCH_0}")
endif()
