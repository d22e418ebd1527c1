# Builds and runs the project in this folder on a Tenon that is `installed`, or `packed` and unpacked elsewhere. One that
# is `fetched` as a subproject is only configured, since building it again takes minutes.
# Takes WAY, TENON_BUILD, CONFIG, SCRATCH, GENERATOR and COMPILER.
cmake_minimum_required(VERSION 3.21)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
set(configure ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${SCRATCH}/build -G ${GENERATOR}
              -DCMAKE_CXX_COMPILER=${COMPILER})
if(WAY STREQUAL fetched)
  run(${configure} -DTENON_GIT=unused -DFETCHCONTENT_SOURCE_DIR_TENON=${CMAKE_CURRENT_LIST_DIR}/../..)
else()
  if(WAY STREQUAL installed)
    set(prefix ${SCRATCH}/prefix)
    run(${CMAKE_COMMAND} --install ${TENON_BUILD} --config ${CONFIG} --prefix ${prefix})
  else()
    cmake_path(GET CMAKE_COMMAND PARENT_PATH tools)
    run(${tools}/cpack --config ${TENON_BUILD}/CPackConfig.cmake -C ${CONFIG} -B ${SCRATCH}/packing)
    file(GLOB archive ${SCRATCH}/packing/*.tar.gz)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${SCRATCH}/elsewhere)
    file(REMOVE_RECURSE ${SCRATCH}/packing)
    file(GLOB prefix ${SCRATCH}/elsewhere/*)
  endif()
  if(EXISTS ${TENON_BUILD}/tenon-opt)
    run(${prefix}/bin/tenon-opt --list-passes)
  endif()
  run(${configure} -DCMAKE_PREFIX_PATH=${prefix})
  run(${CMAKE_COMMAND} --build ${SCRATCH}/build)
  run(${SCRATCH}/build/uses_tenon)
endif()
file(REMOVE_RECURSE ${SCRATCH})
