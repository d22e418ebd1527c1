# A user's project, which knows Tenon only as an installed package.
cmake_minimum_required(VERSION 3.21)
project(uses_tenon LANGUAGES CXX)

find_package(tenon REQUIRED)
add_executable(uses_tenon main.cpp)
target_link_libraries(uses_tenon PRIVATE tenon::tenon)
