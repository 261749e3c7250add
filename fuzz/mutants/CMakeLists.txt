# The target lockstep_mutants: a build with the bugs of mutants.json planted in a copy of the source.
set(root ${PROJECT_SOURCE_DIR})
set(gpu ${root}/gpu)
set(folder ${PROJECT_BINARY_DIR}/mutants)
set(table ${CMAKE_CURRENT_SOURCE_DIR}/mutants.json)
set(patterns ${gpu}/nccl/* ${gpu}/kernels/* ${gpu}/include/lockstep/kernels/*)
foreach(layer IN LISTS rebuilt_layers)
  get_target_property(layer_files lockstep_${layer} SOURCES)
  list(TRANSFORM layer_files REPLACE "[^/]+$" "*")
  list(APPEND patterns ${layer_files})
endforeach()
list(REMOVE_DUPLICATES patterns)
file(GLOB files RELATIVE ${root} CONFIGURE_DEPENDS ${patterns})
list(FILTER files INCLUDE REGEX "\\.(h|cpp|cu)$")
list(TRANSFORM files PREPEND ${root}/ OUTPUT_VARIABLE originals)
list(TRANSFORM files PREPEND ${folder}/ OUTPUT_VARIABLE copies)

add_executable(lockstep_plant plant.cpp)
target_link_libraries(lockstep_plant PRIVATE lockstep_process_files lockstep_files lockstep_vocabulary)
target_compile_options(lockstep_plant PRIVATE -O0)

add_custom_command(OUTPUT ${folder}/mutants.json BYPRODUCTS ${copies}
  COMMAND lockstep_plant ${table} ${root} ${folder} ${files}
  COMMAND ${CMAKE_COMMAND} -E copy ${table} ${folder}/mutants.json
  DEPENDS lockstep_plant ${table} ${originals} COMMENT "Planting the bugs" VERBATIM)
add_custom_target(lockstep_planted_sources DEPENDS ${folder}/mutants.json)

# The target lockstep_ptx_mutants adds nvcc's build of the kernels, which takes the place of the fatbin.
set(ptx ${folder}/kernels.ptx)
if(LOCKSTEP_CUDA_VERSION)
  lockstep_nvcc(${ptx} SOURCE ${folder}/gpu/kernels/all_kernels.cu CODE compute_90
    INCLUDES ${folder}/gpu ${folder}/gpu/include ${gpu}/include ${root}/reference/include
    OPTIONS -ptx -w -include ${CMAKE_CURRENT_SOURCE_DIR}/planted.h)
  add_custom_target(lockstep_ptx_mutants DEPENDS ${ptx})
  add_dependencies(lockstep_ptx_mutants lockstep_mutants)
  add_library(lockstep_planted_kernels OBJECT planted_kernels.cpp)
  target_compile_definitions(lockstep_planted_kernels PRIVATE LOCKSTEP_MUTANT_PTX="${ptx}")
  target_link_libraries(lockstep_planted_kernels PRIVATE lockstep_device lockstep_files)
  set(embedded_kernels EMBEDDED_KERNELS lockstep_planted_kernels)
endif()

lockstep_rebuild(mutants FROM ${folder} AFTER lockstep_planted_sources ${embedded_kernels}
  OPTIONS -Og -include${CMAKE_CURRENT_SOURCE_DIR}/planted.h KERNEL_OPTIONS -Og)

if(LOCKSTEP_TESTS AND NOT LOCKSTEP_SANITIZE_RUNTIME)
  add_test(NAME Mutants.EachEditAppliesOnce COMMAND lockstep_plant ${table} ${root} ${CMAKE_CURRENT_BINARY_DIR}/trial ${files})
  set_tests_properties(Mutants.EachEditAppliesOnce PROPERTIES LABELS fuzz)
  if(LOCKSTEP_CUDA_VERSION)  # nvcc takes minutes over the planted kernels.
    add_test(NAME Mutants.OneInInlinePtxIsCaught
      COMMAND lockstep_command fuzz --backend ptx --mutant packed-halves-swapped)
    set_tests_properties(Mutants.OneInInlinePtxIsCaught PROPERTIES LABELS slow)
  endif()
endif()
