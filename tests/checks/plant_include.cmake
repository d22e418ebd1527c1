# Runs the layering check on a copy of the sources, in ROOT, with LINE added to FILE. SOURCE is the repository.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE ${ROOT})
file(COPY ${SOURCE}/src ${SOURCE}/include DESTINATION ${ROOT})
file(APPEND ${ROOT}/${FILE} "${LINE}\n")
include(${SOURCE}/tests/layers.cmake)
file(REMOVE_RECURSE ${ROOT})
