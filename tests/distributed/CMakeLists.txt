# Real ranks. The *_test.cpp files here have threads for ranks, and are part of tenon_tests.
if(NOT TARGET tenon_mpi)
  tenon_add_missing_test(mpi.all MPI)
  return()
endif()

# On the shared library, which must export all that tenon::mpi calls.
add_executable(real_ranks real_ranks.cpp)
tenon_configure(real_ranks)
target_compile_options(real_ranks PRIVATE -O0)
target_link_libraries(real_ranks PRIVATE tenon_mpi_for_tests tenon_shared)

# tenon_add_ranks_test(scenario ranks [ON_SUCCESS regex] [ON_FAILURE regex])
function(tenon_add_ranks_test scenario ranks)
  tenon_add_output_test(mpi.${scenario}_${ranks} ${ARGN}
                        COMMAND ${PROJECT_SOURCE_DIR}/tools/local-ranks ${ranks} $<TARGET_FILE:real_ranks> ${scenario})
endfunction()

foreach(ranks RANGE 4)
  tenon_add_ranks_test(values ${ranks} ON_SUCCESS "all right")
endforeach()
tenon_add_ranks_test(own_mpi 3 ON_SUCCESS "all right")
tenon_add_output_test(mpi.loopback ON_SUCCESS "all right" COMMAND ${CMAKE_COMMAND} -E env OMPI_MCA_btl=self,tcp
                      ${PROJECT_SOURCE_DIR}/tools/local-ranks 3 $<TARGET_FILE:real_ranks> values)

tenon_add_ranks_test(failed_call 3 ON_FAILURE "rank 0 caught: all_reduce: rank 1 failed: index: index 1000000")
tenon_add_ranks_test(abandoned 3 ON_FAILURE "rank 2 caught: all_reduce: rank 1 failed: no such file")
tenon_add_ranks_test(abandoned_asleep 2 ON_FAILURE "rank 1 failed: no such file")
tenon_add_ranks_test(caught 3 ON_FAILURE "rank 1 caught: no such file")
# Either of the others may notice first, and tells the other.
tenon_add_ranks_test(exits 3 ON_FAILURE "rank 0 caught: all_reduce: rank 1 ended while rank [02] still needed it")
tenon_add_ranks_test(other_size 3 ON_FAILURE "the ranks disagree")
tenon_add_ranks_test(all_alike 4 ON_FAILURE "rank 3 caught: the loss is NaN" NEVER "rank . failed|MPI_ABORT")
# mpirun gives the status of a process that aborted.
tenon_add_output_test(mpi.uncaught_3 ON_SUCCESS "no such file.*status 134" COMMAND sh -c [["$@" || echo status $?]] sh
                      ${PROJECT_SOURCE_DIR}/tools/local-ranks 3 $<TARGET_FILE:real_ranks> uncaught)
