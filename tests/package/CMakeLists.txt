# A user's project. check.cmake builds it against the installed package.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
find_package(lockstep 0.1 REQUIRED)

add_executable(readme ${README_PROGRAM})
target_link_libraries(readme PRIVATE lockstep::lockstep)

add_executable(custom_algorithm ../../docs/examples/custom_algorithm.cpp)
target_link_libraries(custom_algorithm PRIVATE lockstep::reference)
lockstep_add_kernels(custom_algorithm ../../docs/examples/pull_broadcast.cu)

enable_testing()
foreach(backend IN ITEMS "" emu host)
  foreach(program IN ITEMS readme custom_algorithm)
    add_test(NAME ${program}/${backend} COMMAND ${program})
    set_tests_properties(${program}/${backend} PROPERTIES ENVIRONMENT LOCKSTEP_BACKEND=${backend})
  endforeach()
  set_tests_properties(readme/${backend} PROPERTIES PASS_REGULAR_EXPRESSION "^10 20 30\n$")
endforeach()
add_test(NAME command COMMAND lockstep::command check --collective barrier)

# CMake's own default is the static runtime, and no line table.
set(litmus ${CMAKE_CURRENT_SOURCE_DIR}/../sim/cudart/programs/litmus.cu)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 80-virtual)
  enable_language(CUDA)
  lockstep_add_emulated_test(NAME clean COMMAND litmus both_fenced GPUS 2 SEEDS 2 STRICT)
  lockstep_add_emulated_test(NAME racy COMMAND litmus writer_fenced GPUS 2 STRICT)
  add_executable(litmus ${litmus})
  set_tests_properties(racy PROPERTIES PASS_REGULAR_EXPRESSION "race on .*litmus.cu:[0-9]+")
endif()
lockstep_add_emulated_test(NAME emulated COMMAND sh -c [[test "$LOCKSTEP_EMU_GPUS|$1|$2" = "3||a;b"]] sh "" "a;b" GPUS 3)
