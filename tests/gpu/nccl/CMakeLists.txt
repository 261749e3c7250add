# These programs are built against NVIDIA's own headers and libraries, and run under `lockstep emulate`.
if(LOCKSTEP_CUDA_VERSION)
  find_path(NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
set(has_recent_calls "")
if(LOCKSTEP_CUDA_VERSION AND NCCL_INCLUDE AND NCCL_LIBRARY)
  file(STRINGS ${NCCL_INCLUDE}/nccl.h has_recent_calls REGEX ncclCommRevoke)
endif()
if(NOT has_recent_calls)
  set(reason "Not testing the NCCL drop-in: that needs the CUDA Toolkit and NCCL 2.28.7 or later")
  message(NOTICE ${reason})
  add_test(NAME Nccl.DropIn COMMAND ${CMAKE_COMMAND} -E echo ${reason})
  set_tests_properties(Nccl.DropIn PROPERTIES LABELS nccl SKIP_REGULAR_EXPRESSION "Not testing")
  return()
endif()

add_library(real_nccl INTERFACE)
target_include_directories(real_nccl SYSTEM INTERFACE ${NCCL_INCLUDE})
target_include_directories(real_nccl INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(real_nccl INTERFACE ${NCCL_LIBRARY} CUDA::cudart Threads::Threads)
target_compile_options(real_nccl INTERFACE -O0)

add_library(mock_nccl MODULE mock/mock_nccl.cpp)
target_link_libraries(mock_nccl PRIVATE CUDA::cudart)  # As an NCCL does that can run on emulated GPUs.
target_compile_options(mock_nccl PRIVATE -O0 -fsemantic-interposition)
lockstep_internals(mock_nccl nccl_binding)

file(GLOB files CONFIGURE_DEPENDS *.cpp)
lockstep_test_program(test_nccl ${files})
set_source_files_properties(runtime_signatures.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(test_nccl PRIVATE real_nccl lockstep::reference GTest::gtest_main ${CMAKE_DL_LIBS})
lockstep_internals(test_nccl nccl_binding cudart)
target_compile_definitions(test_nccl PRIVATE LOCKSTEP_NM="${CMAKE_NM}" LOCKSTEP_REAL_NCCL="${NCCL_LIBRARY}"
  LOCKSTEP_REAL_CUDART="$<TARGET_FILE:CUDA::cudart>" LOCKSTEP_MOCK_NCCL="$<TARGET_FILE:mock_nccl>")
add_dependencies(test_nccl lockstep_command mock_nccl)
set_property(TARGET test_nccl PROPERTY CROSSCOMPILING_EMULATOR
  ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lockstep emulate --keep-going --timeout 120 --)
gtest_discover_tests(test_nccl DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS nccl TIMEOUT 600)

# On real GPUs the drop-in is found by its path, as users give it.
add_test(NAME NcclDropIn.Calls/cuda COMMAND ${LOCKSTEP_ON_GPUS} $<TARGET_FILE:test_nccl> --gtest_filter=NcclCalls.*:NcclGraphs.*)
set_tests_properties(NcclDropIn.Calls/cuda PROPERTIES LABELS gpu TIMEOUT 600
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:lockstep_nccl>)
set_property(GLOBAL APPEND PROPERTY LOCKSTEP_BUNDLED_TARGETS test_nccl)

add_subdirectory(../../sim/cudart/programs programs)
