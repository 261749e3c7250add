find_package(PkgConfig REQUIRED)
pkg_check_modules(ptx_readers REQUIRED IMPORTED_TARGET GLOBAL libzstd liblz4 libelf)
# libelf needs zlib. A run path serves only direct dependencies, so the copy in a wheel or a bundle must be one.
target_link_options(PkgConfig::ptx_readers INTERFACE LINKER:--push-state,--no-as-needed,-lz,--pop-state)

lockstep_layer(. WITH images USES lockstep_emulator_core PRIVATE PkgConfig::ptx_readers)
lockstep_layer(instructions NAME ptx_instructions USES lockstep_ptx)
target_compile_options(lockstep_ptx_instructions PRIVATE -fno-trapping-math -ftree-vectorize)
lockstep_internals(lockstep_ptx executor)
target_link_libraries(lockstep_emulator PRIVATE lockstep_ptx lockstep_ptx_instructions)
