add_library(lockstep_headers INTERFACE)
target_include_directories(lockstep_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)

find_package(cereal REQUIRED)
find_package(hwy REQUIRED)
find_package(spdlog REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

# From the lowest layer to the highest.
lockstep_layer(files USES lockstep_vocabulary lockstep_headers nlohmann_json::nlohmann_json COLD)
lockstep_layer(files/process NAME process_files USES lockstep_files)
lockstep_layer(trace USES lockstep_files PRIVATE spdlog::spdlog)
lockstep_layer(topology WITH topology/readers USES lockstep_files PRIVATE pugixml::pugixml ${CMAKE_DL_LIBS} COLD)
lockstep_layer(plan WITH plan/formats USES lockstep_topology PRIVATE pugixml::pugixml)
lockstep_layer(kernels USES lockstep_headers lockstep_vocabulary_headers)
find_path(UCX_INCLUDE ucp/api/ucp.h)
if(UCX_INCLUDE)
  set(ucx_folder transport/ucx)
endif()
lockstep_layer(net WITH bootstrap transport ${ucx_folder} USES lockstep_files cereal::cereal
  PRIVATE ${SODIUM_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
lockstep_layer(net/process NAME process_net USES lockstep_net)
lockstep_layer(device USES lockstep_net lockstep_kernels PRIVATE ${CMAKE_DL_LIBS})
lockstep_layer(executor USES lockstep_plan lockstep_kernels lockstep_net PRIVATE hwy::hwy)
set_source_files_properties(executor/host_math.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
lockstep_layer(algorithms WITH algorithms/parts select USES lockstep_executor)
lockstep_layer(progress USES lockstep_trace lockstep_device lockstep_net PRIVATE Threads::Threads)
lockstep_layer(engine WITH engine/gpu engine/host engine/shm USES lockstep_progress lockstep_algorithms)
lockstep_layer(comm WITH observe tagged member USES lockstep_engine)
lockstep_layer(symmetric WITH halo USES lockstep_comm)

set(lower_layers lockstep_vocabulary lockstep_files lockstep_trace lockstep_topology lockstep_plan lockstep_net
  lockstep_executor)
set(upper_layers lockstep_process_files lockstep_process_net lockstep_device lockstep_algorithms lockstep_progress lockstep_engine
  lockstep_comm lockstep_symmetric)
set_target_properties(${lower_layers} ${upper_layers} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
foreach(layer IN LISTS lower_layers upper_layers)
  target_compile_options(${layer} PRIVATE ${runtime_sanitizer})
endforeach()

target_compile_definitions(lockstep_device PRIVATE LOCKSTEP_CUDA_VERSION=${LOCKSTEP_CUDA_VERSION})
if(LOCKSTEP_CUDA_VERSION)
  set(fatbin ${PROJECT_BINARY_DIR}/lockstep.fatbin)
  file(MAKE_DIRECTORY ${fatbin}.parts)  # Tests read the PTX that nvcc leaves there.
  lockstep_nvcc(${fatbin} SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/kernels/all_kernels.cu CODE ${LOCKSTEP_GPU_CODE}
    INCLUDES ${CMAKE_CURRENT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/reference/include ${PROJECT_BINARY_DIR}/layers/kernels
    OPTIONS -fatbin --keep --keep-dir ${fatbin}.parts $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror=all-warnings>)
  set_source_files_properties(device/embedded_kernels.cpp PROPERTIES OBJECT_DEPENDS ${fatbin}
    COMPILE_DEFINITIONS LOCKSTEP_FATBIN="${fatbin}")
endif()

add_library(lockstep SHARED)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep INTERFACE ${CMAKE_DL_LIBS})  # For lockstep/mpi.h.
target_link_libraries(lockstep PRIVATE ${lower_layers} ${upper_layers})
lockstep_export_api(lockstep)
target_include_directories(lockstep PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/reference/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(lockstep PUBLIC cxx_std_20)
set_target_properties(lockstep PROPERTIES SOVERSION 0 EXPORT_PROPERTIES LOCKSTEP_GPU_CODE)
if(LOCKSTEP_CUDA_VERSION)
  set_property(TARGET lockstep PROPERTY LOCKSTEP_GPU_CODE ${LOCKSTEP_GPU_CODE})  # For lockstep_add_kernels.
endif()

# The library does not export its internals, so the simulators, the harness and the tests that use the lower layers
# link a private copy of them. The upper layers hold what a process has only one of, and are never copied.
add_library(lockstep_lower_layers STATIC)
target_link_libraries(lockstep_lower_layers PUBLIC ${lower_layers})
target_link_options(lockstep_lower_layers INTERFACE LINKER:--exclude-libs,$<TARGET_FILE_NAME:lockstep_lower_layers>)
add_library(lockstep_internal INTERFACE)
target_link_libraries(lockstep_internal INTERFACE lockstep lockstep_lower_layers)
target_link_options(lockstep_internal INTERFACE LINKER:--no-as-needed)  # The copy may be the library's only user.

if(UCX_INCLUDE)
  target_compile_definitions(lockstep_net PRIVATE LOCKSTEP_UCX)
  target_include_directories(lockstep_net SYSTEM PRIVATE ${UCX_INCLUDE})
else()
  message(NOTICE "Building without UCX's headers: no ucx transport")
endif()
foreach(mpi IN LISTS LOCKSTEP_MPIS)
  lockstep_plugin(${mpi} transport/plugins/mpi.cpp PkgConfig::${mpi})
  lockstep_internals(lockstep_plugin_${mpi} net)
endforeach()

add_subdirectory(nccl)
