find_package(Boost REQUIRED CONFIG COMPONENTS context)
# GCC ships libbacktrace among its own files.
set(gcc g++)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(gcc ${CMAKE_CXX_COMPILER})
endif()
execute_process(COMMAND ${gcc} -print-file-name=libbacktrace.a OUTPUT_VARIABLE backtrace OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT IS_ABSOLUTE "${backtrace}")
  message(FATAL_ERROR "The emulator needs GCC's libbacktrace.a to name source lines, and ${gcc} does not have it")
endif()
get_filename_component(gcc_folder ${backtrace} DIRECTORY)

add_library(lockstep_emulator_headers INTERFACE)
target_include_directories(lockstep_emulator_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)

lockstep_layer(. NAME emulator_core WITH checks counts driver fibers memory USES lockstep_emulator_headers lockstep_kernels lockstep_files
  PRIVATE Boost::context ${backtrace} Threads::Threads)
target_include_directories(lockstep_emulator_core PRIVATE ${PROJECT_BINARY_DIR}/layers/nccl)  # For hooks.h alone.
set_source_files_properties(fibers/source_lines.cpp PROPERTIES COMPILE_OPTIONS "-idirafter${gcc_folder}/include")

file(GLOB kernel_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/gpu/kernels/*.cu)
list(FILTER kernel_files EXCLUDE REGEX all_kernels)
add_library(lockstep_emulator SHARED)
add_library(lockstep::emulator ALIAS lockstep_emulator)
lockstep_emulated_kernels(lockstep_emulator ${kernel_files})
target_link_libraries(lockstep_emulator PUBLIC lockstep PRIVATE lockstep_emulator_core lockstep_internal)
target_include_directories(lockstep_emulator PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# Kernels call their intrinsics directly. Variables stay open, since a program with kernels of its own copies some.
target_link_options(lockstep_emulator PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(lockstep_emulator PROPERTIES EXPORT_NAME emulator SOVERSION 0)
