add_executable(nccl_scenario scenario.cpp)
target_link_libraries(nccl_scenario PRIVATE real_nccl)
target_compile_definitions(nccl_scenario PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
target_link_options(nccl_scenario PRIVATE LINKER:--disable-new-dtags)  # An RPATH, which beats LD_LIBRARY_PATH.
if(TARGET PkgConfig::openmpi)
  target_link_libraries(nccl_scenario PRIVATE PkgConfig::openmpi)
  target_compile_definitions(nccl_scenario PRIVATE LOCKSTEP_WITH_MPI)
endif()

set(object ${CMAKE_CURRENT_BINARY_DIR}/own_kernel.o)
lockstep_nvcc(${object} SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/own_kernel.cu CODE compute_75
  INCLUDES ${CMAKE_CURRENT_SOURCE_DIR} OPTIONS -c -Xcompiler=-fPIC)
add_executable(own_kernel ${object})
target_link_libraries(own_kernel PRIVATE CUDA::cudart)
add_executable(own_kernel_static ${object})
target_link_libraries(own_kernel_static PRIVATE CUDA::cudart_static)
target_link_options(own_kernel_static PRIVATE -s)
set_target_properties(own_kernel own_kernel_static PROPERTIES LINKER_LANGUAGE CXX)
add_dependencies(own_kernel_static own_kernel)  # Or both would compile the object at once.

add_executable(driver_user driver_user.cpp)
target_link_libraries(driver_user PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})

# cuda_program(<name> <code> <nvcc's option>...) compiles and links <name>.cu as a user would.
function(cuda_program name code)
  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
  lockstep_nvcc(${program} SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu CODE ${code} INCLUDES ${CMAKE_CURRENT_SOURCE_DIR}
    OPTIONS -cudart shared -L${CUDAToolkit_LIBRARY_DIR} ${ARGN})
  add_custom_target(${name}_program DEPENDS ${program})
  add_dependencies(test_cudart ${name}_program)
endfunction()
cuda_program(litmus compute_75)
cuda_program(mapping_user compute_90)
cuda_program(runtime_user "sm_80;compute_80" -rdc=true ${CMAKE_CURRENT_SOURCE_DIR}/linked.cu)

add_dependencies(test_cudart nccl_scenario own_kernel_static driver_user)
target_compile_definitions(test_cudart PRIVATE LOCKSTEP_WITH_PROGRAMS LOCKSTEP_REAL_NCCL="${NCCL_LIBRARY}"
  $<$<TARGET_EXISTS:PkgConfig::openmpi>:LOCKSTEP_WITH_MPI>)
