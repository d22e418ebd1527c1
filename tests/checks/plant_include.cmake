# Runs the layering check on a copy of the sources, in ROOT, with LINE added to FILE. SOURCE is the repository.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE ${ROOT})
include(${SOURCE}/cmake/layers.cmake)
foreach(folder IN LISTS tenon_layers ITEMS include)
  file(COPY ${SOURCE}/${folder} DESTINATION ${ROOT})
endforeach()
file(APPEND ${ROOT}/${FILE} "${LINE}\n")
include(${SOURCE}/tests/layers.cmake)
file(REMOVE_RECURSE ${ROOT})
