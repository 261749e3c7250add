lockstep_layer(. WITH simulation USES lockstep_harness lockstep_fuzz PRIVATE CLI11::CLI11 COLD)
lockstep_internals(lockstep_cli ptx)
target_compile_definitions(lockstep_cli PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.

# The linker keeps the first copy of each template, so the trace reader's optimised ones go before those of main.cpp.
add_executable(lockstep_command $<TARGET_OBJECTS:lockstep_workload>)
add_executable(lockstep::command ALIAS lockstep_command)
target_link_libraries(lockstep_command PRIVATE lockstep_cli lockstep_fuzz lockstep_harness_library)
set_target_properties(lockstep_command PROPERTIES OUTPUT_NAME lockstep EXPORT_NAME command)
add_dependencies(lockstep_command lockstep_plugins lockstep_emulate_libraries)
