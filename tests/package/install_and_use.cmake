# Installs Tenon into an empty prefix, then builds and runs the project in this folder against it.
# Takes TENON_BUILD, CONFIG, SCRATCH, GENERATOR and COMPILER.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE ${SCRATCH})
execute_process(COMMAND ${CMAKE_COMMAND} --install ${TENON_BUILD} --config ${CONFIG} --prefix ${SCRATCH}/prefix
                COMMAND_ERROR_IS_FATAL ANY)
if(EXISTS ${TENON_BUILD}/tenon-opt)
  execute_process(COMMAND ${SCRATCH}/prefix/bin/tenon-opt --list-passes COMMAND_ERROR_IS_FATAL ANY)
endif()
execute_process(COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_LIST_DIR} ${SCRATCH}/build
                        --build-generator ${GENERATOR}
                        --build-options -DCMAKE_PREFIX_PATH=${SCRATCH}/prefix -DCMAKE_CXX_COMPILER=${COMPILER}
                        --test-command uses_tenon
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${SCRATCH})
