find_package(rapidcheck REQUIRED)
lockstep_layer(. WITH families USES lockstep_harness rapidcheck COLD)

add_library(lockstep_readers OBJECT parsers/readers.cpp)
target_include_directories(lockstep_readers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lockstep_readers PUBLIC lockstep_fuzz)
lockstep_internals(lockstep_readers ptx)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")  # The preset `parsers`.
  add_executable(lockstep_parser_fuzzer parsers/main.cpp)
  target_link_libraries(lockstep_parser_fuzzer PRIVATE lockstep_readers lockstep_fuzz lockstep_harness_library)
  target_link_options(lockstep_parser_fuzzer PRIVATE -fsanitize=fuzzer)
  foreach(layer IN ITEMS comm device emulator emulator_core engine executor net progress symmetric trace)
    target_compile_options(lockstep_${layer} PRIVATE -O0 -fno-sanitize=all)  # No reader reaches it.
  endforeach()
  foreach(layer IN ITEMS algorithms fuzz harness readers timing workload)
    target_compile_options(lockstep_${layer} PRIVATE -O0)  # Minutes to optimise, and little of it reads files.
  endforeach()
else()
  include(rebuild.cmake)
  add_subdirectory(coverage)
  add_subdirectory(mutants)
endif()
lockstep_add_kernels(lockstep_fuzz families/symmetric_step.cu CODE compute_90 INCLUDES ${PROJECT_BINARY_DIR}/layers/fuzz)
