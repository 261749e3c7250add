find_package(GTest REQUIRED)
include(GoogleTest)

set(LOCKSTEP_ON_GPUS ${CMAKE_CURRENT_SOURCE_DIR}/support/on-gpus ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lockstep ${LOCKSTEP_CUDA_VERSION})

add_compile_options(${runtime_sanitizer})

# GoogleTest and the standard library are parsed once for all suites, which must have this target's flags.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_precompile_headers(test_headers PRIVATE <gmock/gmock.h> <fmt/format.h> <fmt/ranges.h> <barrier> <chrono>
  <condition_variable> <filesystem> <fstream> <future> <latch> <numeric> <random> <span> <thread>)
target_compile_options(test_headers PRIVATE -O0 -fPIE)
target_link_libraries(test_headers PRIVATE fmt::fmt GTest::gmock)
set_target_properties(test_headers PROPERTIES POSITION_INDEPENDENT_CODE OFF EXPORT_COMPILE_COMMANDS OFF)

# lockstep_test_program(<target> <file>...)
function(lockstep_test_program target)
  add_executable(${target} ${ARGN})
  target_compile_options(${target} PRIVATE -O0)  # A third of the compile time; the work is in the libraries.
  target_precompile_headers(${target} REUSE_FROM test_headers)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE lockstep fmt::fmt GTest::gmock)
endfunction()

# lockstep_suite(<folder> [WITH <folder>...] [INTERNALS <layer>...] [LINK <target>...] [LABEL <label>] [COMMAND] [GPU])
#
# One test program from the folders' .cpp files, with the name and the label of the first folder. They may use the
# library's lower layers, and the headers of those in INTERNALS. ctest lists each test by name. COMMAND says that they
# run the `lockstep` command. GPU says that some need a GPU: those have "/cuda" in their name (support/backends.h),
# get the label `gpu`, run under `lockstep emulate` where there is none, and go in the bundle.
function(lockstep_suite folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COMMAND;GPU" "LABEL" "WITH;INTERNALS;LINK")
  get_filename_component(name ${folder} NAME)
  list(TRANSFORM arg_WITH APPEND /*.cpp)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cpp ${arg_WITH})
  lockstep_test_program(test_${name} ${files})
  target_link_libraries(test_${name} PRIVATE ${arg_LINK} lockstep_internal GTest::gtest_main)
  lockstep_internals(test_${name} ${arg_INTERNALS})
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(LOCKSTEP_SANITIZE_RUNTIME)
    # UCX and the emulator are not instrumented, so a sanitizer can't follow their threads and stacks.
    # 64 instrumented processes starve each other's heartbeats, and then rightly open further connections.
    gtest_discover_tests(test_${name} ${discovery} TEST_FILTER -*/cuda*:*/emu*:*/ptx*:*/ucx*:*Of64Processes*
                         PROPERTIES TIMEOUT 120)
    add_dependencies(runtime_suites test_${name})
    return()
  endif()
  if(arg_COMMAND OR arg_GPU)
    add_dependencies(test_${name} lockstep_command)
  endif()
  if(NOT arg_LABEL)
    set(arg_LABEL ${name})
  endif()
  if(NOT arg_GPU)
    gtest_discover_tests(test_${name} ${discovery} PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600)
  else()
    gtest_discover_tests(test_${name} ${discovery} TEST_FILTER -*/cuda* PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600)
    set(label gpu)
    if(arg_LABEL STREQUAL "slow")
      set(label gpu-slow)
    endif()
    set_property(TARGET test_${name} PROPERTY CROSSCOMPILING_EMULATOR ${LOCKSTEP_ON_GPUS})
    gtest_discover_tests(test_${name} ${discovery} TEST_FILTER */cuda* PROPERTIES LABELS ${label} TIMEOUT 600)
    set_property(GLOBAL APPEND PROPERTY LOCKSTEP_BUNDLED_TARGETS test_${name})
  endif()
endfunction()

# The runtime's suites.
if(LOCKSTEP_SANITIZE_RUNTIME)
  add_custom_target(runtime_suites)
endif()
lockstep_suite(gpu/transport WITH gpu/net gpu/bootstrap)
lockstep_suite(gpu/comm WITH gpu/engine gpu/progress LINK lockstep::emulator lockstep::reference GPU)
lockstep_suite(gpu/tagged WITH gpu/member gpu/observe LINK lockstep::emulator)
# These define functions of the network's libraries, to make them fail (support/network_faults.h).
set_target_properties(test_transport test_comm PROPERTIES ENABLE_EXPORTS ON)
if(LOCKSTEP_SANITIZE_RUNTIME)
  return()
endif()

add_subdirectory(layout)
add_test(NAME Docs.ListEveryEnvironmentVariable COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs/environment_test.sh)
add_test(NAME Docs.LinksAndPathsExist COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs/links_test.sh)
set_tests_properties(Docs.ListEveryEnvironmentVariable Docs.LinksAndPathsExist PROPERTIES LABELS docs)

lockstep_suite(reference LINK lockstep::reference)

foreach(folder IN ITEMS files topology plan)
  lockstep_suite(gpu/${folder})
endforeach()
lockstep_suite(gpu/algorithms WITH gpu/executor)

lockstep_suite(sim/races LINK lockstep::emulator)
lockstep_add_kernels(test_races sim/races/litmus.cu CODE compute_75 INCLUDES .)
lockstep_suite(sim/timing WITH sim/calibration LINK lockstep_timing)
lockstep_suite(sim/workload WITH sim/diagnosis LINK lockstep_workload lockstep_timing ZLIB::ZLIB)
lockstep_suite(harness/reports LINK lockstep_harness_library)

lockstep_suite(gpu/device LINK lockstep_device lockstep::emulator GPU)  # With a copy of the layer, for its internals.
lockstep_emulated_kernels(test_device gpu/device/relay.cu)
add_library(old_driver MODULE gpu/device/old_driver/version.cpp)
set_target_properties(old_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/old_driver)
add_dependencies(test_device old_driver)
find_package(hwy REQUIRED)
lockstep_suite(gpu/kernels LINK lockstep::emulator lockstep::reference hwy::hwy)
if(LOCKSTEP_CUDA_VERSION)
  find_library(LOCKSTEP_CUDA_STUB cuda PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
  lockstep_internals(test_device libcuda)
  target_compile_definitions(test_device PRIVATE LOCKSTEP_CUDA_STUB="$<$<BOOL:${LOCKSTEP_CUDA_STUB}>:${LOCKSTEP_CUDA_STUB}>")
  target_include_directories(test_device SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(test_kernels PRIVATE LOCKSTEP_FATBIN="${PROJECT_BINARY_DIR}/lockstep.fatbin")
else()
  target_compile_definitions(test_kernels PRIVATE LOCKSTEP_FATBIN="")
endif()
lockstep_suite(gpu/symmetric LINK lockstep_fuzz lockstep_harness_library GPU)
lockstep_add_kernels(test_symmetric gpu/symmetric/probes.cu)
add_dependencies(test_symmetric example_cubed_sphere lockstep_plugins)
lockstep_checks_plain_accesses(checked)
set_property(TARGET test_races test_symmetric APPEND PROPERTY COMPILE_DEFINITIONS LOCKSTEP_CHECKS_PLAIN_ACCESSES=${checked})
lockstep_suite(gpu/large LINK lockstep::emulator LABEL slow GPU)

lockstep_suite(sim/emulator WITH sim/network LINK lockstep::emulator)
lockstep_emulated_kernels(test_emulator sim/emulator/probe.cu)
if(LOCKSTEP_CUDA_VERSION)
  lockstep_suite(sim/ptx INTERNALS ptx LINK lockstep::emulator GPU)
  lockstep_add_kernels(test_ptx sim/ptx/programs.cu CODE sm_90 compute_90 compute_80 NO_EMULATOR)
  lockstep_add_kernels(test_ptx sim/ptx/staging.cu CODE sm_90 compute_90 NO_EMULATOR)
  target_include_directories(test_ptx SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(test_ptx PRIVATE LOCKSTEP_FATBIN="${PROJECT_BINARY_DIR}/lockstep.fatbin")
else()
  add_test(NAME Ptx.Engine COMMAND ${CMAKE_COMMAND} -E echo "Not testing the PTX engine: that needs the CUDA Toolkit")
  set_tests_properties(Ptx.Engine PROPERTIES LABELS ptx SKIP_REGULAR_EXPRESSION "Not testing")
endif()
lockstep_suite(harness LINK lockstep_harness_library GPU)
lockstep_suite(harness/cli COMMAND)
lockstep_suite(fuzz LINK lockstep_readers lockstep_fuzz lockstep_harness_library COMMAND)
add_dependencies(test_fuzz lockstep_plant)

add_test(NAME Package.BuildsTheReadmeAndAUsersKernel
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DCXX=${CMAKE_CXX_COMPILER}
          "-DCXX_FLAGS=${CMAKE_CXX_FLAGS} $<$<BOOL:${LOCKSTEP_SANITIZE}>:-fsanitize=address,undefined>"
          -DNVCC=$<$<AND:$<BOOL:${LOCKSTEP_CUDA_VERSION}>,$<NOT:$<BOOL:${LOCKSTEP_SANITIZE}>>>:${CUDAToolkit_NVCC_EXECUTABLE}>
          -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
set_tests_properties(Package.BuildsTheReadmeAndAUsersKernel PROPERTIES LABELS package TIMEOUT 600)

lockstep_suite(harness/launched COMMAND)
foreach(mpi IN LISTS LOCKSTEP_MPIS)
  lockstep_test_program(application_${mpi} harness/launched/mpi/application.cpp)
  target_link_libraries(application_${mpi} PRIVATE PkgConfig::${mpi})
  lockstep_internals(application_${mpi} net)
  set_target_properties(application_${mpi} PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(test_launched application_${mpi})
endforeach()
lockstep_suite(sim/cudart COMMAND)
add_subdirectory(gpu/nccl)
if(LOCKSTEP_PYTHON)
  add_subdirectory(python)
endif()

find_package(benchmark REQUIRED)
add_executable(benchmark_reference benchmarks/reference.cpp)
target_link_libraries(benchmark_reference PRIVATE lockstep::reference benchmark::benchmark)
add_executable(benchmark_cluster benchmarks/cluster.cpp)
target_link_libraries(benchmark_cluster PRIVATE lockstep::emulator benchmark::benchmark)
if(LOCKSTEP_CUDA_VERSION)
  add_executable(benchmark_emulator benchmarks/emulator.cpp)
  target_link_libraries(benchmark_emulator PRIVATE lockstep::emulator benchmark::benchmark)
  lockstep_add_kernels(benchmark_emulator benchmarks/loads.cu CODE compute_90 NO_EMULATOR)
endif()
