# lockstep_example(<name> [KERNELS <file.cu>] [LINK <target>...] [BACKENDS <backend>...] [ARGUMENTS ...])
#
# Builds <name>.cpp as example_<name>. ctest runs it on each backend, by default emu and host; it passes by
# exiting with 0.
function(lockstep_example name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "KERNELS" "LINK;BACKENDS;ARGUMENTS")
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE lockstep::lockstep ${arg_LINK})
  target_compile_options(example_${name} PRIVATE -O0)
  add_dependencies(example_${name} lockstep_emulator)
  if(arg_KERNELS)
    lockstep_add_kernels(example_${name} ${arg_KERNELS})
  endif()
  if(NOT arg_BACKENDS)
    set(arg_BACKENDS emu host)
  endif()
  foreach(backend IN LISTS arg_BACKENDS)
    add_test(NAME Example.${name}/${backend} COMMAND example_${name} ${arg_ARGUMENTS})
    set_tests_properties(Example.${name}/${backend}
      PROPERTIES ENVIRONMENT LOCKSTEP_BACKEND=${backend} LABELS examples TIMEOUT 600)
  endforeach()
endfunction()

lockstep_example(four_ranks)
lockstep_example(recovery_test LINK lockstep::emulator BACKENDS emu host)
lockstep_example(custom_algorithm KERNELS pull_broadcast.cu LINK lockstep::reference)
lockstep_example(cubed_sphere KERNELS diffuse.cu LINK lockstep::reference BACKENDS emu)
lockstep_example(fused_all_reduce KERNELS fused_product.cu BACKENDS emu)

lockstep_checks_plain_accesses(checked)
if(checked)
  add_test(NAME Example.fused_all_reduce/without_fence COMMAND example_fused_all_reduce --without-fence)
  set_tests_properties(Example.fused_all_reduce/without_fence PROPERTIES ENVIRONMENT LOCKSTEP_BACKEND=emu LABELS examples
    PASS_REGULAR_EXPRESSION "race on .*write by .* at fused_product.cu:14.*read by .* at fused_product.cu:28")
endif()
