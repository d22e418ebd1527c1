# Compares the optimised graph of the MLP's training step with the committed one, so that a change to a pass shows
# up as a diff. Takes MLP, EXPECTED and ACTUAL.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${MLP} --generated --graph OUTPUT_FILE ${ACTUAL} COMMAND_ERROR_IS_FATAL ANY)
if("$ENV{TENON_UPDATE_GRAPHS}")
  file(COPY_FILE ${ACTUAL} ${EXPECTED})
endif()

execute_process(COMMAND diff -u ${EXPECTED} ${ACTUAL} RESULT_VARIABLE differs)
if(differs)
  message(FATAL_ERROR "The graph has changed. If that is intended:\n  TENON_UPDATE_GRAPHS=1 ./run test -R mlp_graph")
endif()
