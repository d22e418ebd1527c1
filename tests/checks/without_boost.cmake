# Configures the project as if Boost were not installed, and runs its emulated tests.
# Takes SOURCE, the repository, and SCRATCH, GENERATOR and COMPILER.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${CMAKE_COMMAND} -S ${SOURCE} -B ${SCRATCH} -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
                        -DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON -DTENON_CUDA=OFF OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_CTEST_COMMAND} --test-dir ${SCRATCH} -R ^emulated --output-on-failure
                COMMAND_ERROR_IS_FATAL ANY)
