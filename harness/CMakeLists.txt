find_package(CLI11 REQUIRED)
find_path(THRUST_HOST_INCLUDE thrust/version.h PATHS /usr/include NO_DEFAULT_PATH)
if(NOT THRUST_HOST_INCLUDE)
  message(FATAL_ERROR "Thrust was not found; install libthrust-dev")
endif()

lockstep_layer(. WITH cases backends run jobs reports bench
  USES lockstep::emulator lockstep::reference lockstep_timing lockstep_workload Threads::Threads ${CMAKE_DL_LIBS})
lockstep_internals(lockstep_harness emulator_core nccl_binding)
# Only this differs with the CUDA Toolkit, so builds with and without it share the rest in a compiler cache.
set_source_files_properties(backends/nccl_session.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# What a program links to get the harness. Static, so that each takes only what it uses.
add_library(lockstep_harness_library STATIC)
target_link_libraries(lockstep_harness_library PUBLIC lockstep_harness lockstep_timing lockstep_workload)
add_dependencies(lockstep_harness_library lockstep_nccl)  # Jobs load it.

if(LOCKSTEP_CUDA_VERSION)
  set(workbench ${CMAKE_CURRENT_BINARY_DIR}/gpu_workbench.o)
  lockstep_nvcc(${workbench} SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/backends/gpu_workbench.cu CODE ${LOCKSTEP_GPU_CODE}
    INCLUDES ${PROJECT_BINARY_DIR}/layers/harness ${PROJECT_SOURCE_DIR}/gpu/include ${PROJECT_SOURCE_DIR}/reference/include
    OPTIONS -c -Xcompiler=-fPIC)
  lockstep_plugin(workbench ${workbench} CUDA::cudart)
  # The Toolkit's folder, unless a bundle has the runtime.
  set_target_properties(lockstep_plugin_workbench PROPERTIES LINKER_LANGUAGE CXX INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(lockstep_harness_library lockstep_plugin_workbench)

  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL_LIBRARY)
    set_source_files_properties(backends/nccl_session.cpp PROPERTIES
      COMPILE_DEFINITIONS LOCKSTEP_NCCL_LIBRARY="${NCCL_LIBRARY}")
  else()
    message(NOTICE "Building without NCCL: no nccl backend")
  endif()
endif()

foreach(mpi IN LISTS LOCKSTEP_MPIS)
  lockstep_plugin(peer_${mpi} plugins/mpi_peer.cpp lockstep_internal PkgConfig::${mpi})
  lockstep_internals(lockstep_plugin_peer_${mpi} harness)
endforeach()
find_path(GLOO_INCLUDE gloo/allreduce.h)
find_library(GLOO_LIBRARY gloo)
if(GLOO_INCLUDE AND GLOO_LIBRARY)
  lockstep_plugin(peer_gloo plugins/gloo_peer.cpp lockstep_internal ${GLOO_LIBRARY})
  lockstep_internals(lockstep_plugin_peer_gloo harness)
  target_include_directories(lockstep_plugin_peer_gloo SYSTEM PRIVATE ${GLOO_INCLUDE})
  target_compile_options(lockstep_plugin_peer_gloo PRIVATE -O3)  # Gloo's arithmetic is in its headers.
else()
  message(NOTICE "Building without Gloo: no gloo backend")
endif()

add_subdirectory(cli)
if(LOCKSTEP_PYTHON)
  add_subdirectory(python)
endif()
