# libtenon_cuda.so. The library loads it on first use, since linking cuBLAS would slow every program's start.
find_package(CUDAToolkit 12.8 QUIET)
if(CUDAToolkit_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
  find_path(TENON_CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  # NVIDIA's Python wheel has only the second name.
  find_library(TENON_CUDNN NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NOT (CUDAToolkit_FOUND AND TARGET CUDA::cublas AND TARGET CUDA::nvrtc AND TENON_CUDNN AND TENON_CUDNN_INCLUDE))
  set(missing "The CUDA plug-in needs the CUDA Toolkit, with cuBLAS and NVRTC, and cuDNN 9")
  if(NOT TENON_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${missing}")
  endif()
  message(STATUS "${missing}; building without it")
  return()
endif()

set(TENON_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "What CUB's kernels are built for")
set(CMAKE_CUDA_ARCHITECTURES ${TENON_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)

# The emulator uses this too, to show that each kernel that it runs would compile for a GPU.
add_library(tenon_nvrtc OBJECT compiler.cpp)
add_library(tenon_cub OBJECT algorithms.cu)
add_library(tenon_cuda MODULE driver.cpp convolution.cpp)
tenon_configure(tenon_nvrtc)
tenon_configure(tenon_cuda)
target_compile_options(tenon_cub PRIVATE -std=c++20)
target_link_libraries(tenon_nvrtc PUBLIC CUDA::nvrtc fmt::fmt)
target_link_libraries(tenon_cuda PRIVATE tenon_nvrtc tenon_cub CUDA::cublas CUDA::cudart ${TENON_CUDNN})
target_include_directories(tenon_cuda SYSTEM PRIVATE ${TENON_CUDNN_INCLUDE})
if(NOT TENON_SANITIZE)
  target_link_options(tenon_cuda PRIVATE LINKER:--no-undefined)
endif()
# CMake adds the driver's library to NVRTC's. Needing it would hide the runtime's clearer word that there is no driver.
target_link_options(tenon_nvrtc INTERFACE LINKER:--as-needed)
foreach(target tenon_nvrtc tenon_cub tenon_cuda)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
endforeach()
set_target_properties(tenon_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE CXX
                                            INSTALL_RPATH_USE_LINK_PATH ON)
if(TENON_INSTALL)
  install(TARGETS tenon_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

# A program that links the static library then finds the plug-in beside that.
target_link_options(tenon INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath,${PROJECT_BINARY_DIR}>"
                                    "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>")
