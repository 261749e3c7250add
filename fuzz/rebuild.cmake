set(rebuilt_layers vocabulary net device executor algorithms progress engine comm symmetric)

# lockstep_rebuild(<name> FROM <folder> OPTIONS <option>... KERNEL_OPTIONS <option>... [LINK <item>...]
#                  [AFTER <target>] [EMBEDDED_KERNELS <target>])
#
# The target lockstep_<name> puts other builds of the library, the emulator and the drop-in into build/<name>/, where
# a worker finds them through LD_LIBRARY_PATH. FROM is the source tree or a copy of it. Only the kernels, the
# drop-in and `rebuilt_layers` are compiled again.
function(lockstep_rebuild name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FROM;AFTER;EMBEDDED_KERNELS" "OPTIONS;KERNEL_OPTIONS;LINK")
  set(folder ${PROJECT_BINARY_DIR}/${name})
  set(prefix lockstep_${name})

  macro(compile_like target original)
    if(arg_AFTER)
      add_dependencies(${target} ${arg_AFTER})
    endif()
    target_include_directories(${target} PRIVATE ${arg_FROM}/reference ${arg_FROM}/gpu ${arg_FROM}/gpu/include
      $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
    target_compile_options(${target} PRIVATE -w ${arg_OPTIONS})
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endmacro()

  macro(rebuild_layer layer library)
    set(sources "")
    get_target_property(files lockstep_${layer} SOURCES)
    get_target_property(home lockstep_${layer} SOURCE_DIR)
    foreach(file IN LISTS files)
      get_filename_component(file ${file} ABSOLUTE BASE_DIR ${home})
      file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${file})
      get_source_file_property(options ${file} TARGET_DIRECTORY lockstep_${layer} COMPILE_OPTIONS)
      get_source_file_property(embeds ${file} TARGET_DIRECTORY lockstep_${layer} OBJECT_DEPENDS)
      if(embeds AND arg_EMBEDDED_KERNELS)
        target_link_libraries(${library} PRIVATE ${arg_EMBEDDED_KERNELS})
      elseif(options OR embeds)  # It is slow to compile, and has an object of its own.
        get_filename_component(own ${file} NAME)
        target_sources(${library} PRIVATE $<FILTER:$<TARGET_OBJECTS:lockstep_${layer}>,INCLUDE,/${own}>)
      else()
        list(APPEND sources ${arg_FROM}/${path})
      endif()
    endforeach()
    add_library(${prefix}_${layer} OBJECT EXCLUDE_FROM_ALL ${sources})
    compile_like(${prefix}_${layer} lockstep_${layer})
    target_link_libraries(${prefix}_${layer} PRIVATE lockstep_${layer})  # For what it links, not its objects.
    target_link_libraries(${library} PRIVATE ${prefix}_${layer})
  endmacro()

  add_library(${prefix}_library SHARED EXCLUDE_FROM_ALL)
  get_target_property(parts lockstep LINK_LIBRARIES)
  foreach(layer IN LISTS rebuilt_layers)
    list(REMOVE_ITEM parts lockstep_${layer})
    rebuild_layer(${layer} ${prefix}_library)
    target_compile_options(${prefix}_${layer} PRIVATE -fvisibility=hidden)
  endforeach()
  target_link_libraries(${prefix}_library PRIVATE ${parts} ${arg_LINK})
  lockstep_export_api(${prefix}_library)
  set_target_properties(${prefix}_library PROPERTIES OUTPUT_NAME lockstep SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${folder})

  add_library(${prefix}_nccl SHARED EXCLUDE_FROM_ALL)
  rebuild_layer(nccl_binding ${prefix}_nccl)
  target_link_libraries(${prefix}_nccl PRIVATE ${arg_LINK})
  target_link_options(${prefix}_nccl PRIVATE $<TARGET_PROPERTY:lockstep_nccl,LINK_OPTIONS>)
  set_target_properties(${prefix}_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
    LIBRARY_OUTPUT_DIRECTORY ${folder}/lockstep/nccl)

  file(GLOB kernel_files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/gpu/kernels/*.cu)
  list(FILTER kernel_files EXCLUDE REGEX all_kernels)
  list(TRANSFORM kernel_files PREPEND ${arg_FROM}/)
  add_library(${prefix}_emulator SHARED EXCLUDE_FROM_ALL)
  lockstep_emulated_kernels(${prefix}_emulator ${kernel_files})
  set_property(SOURCE ${kernel_files} APPEND PROPERTY COMPILE_OPTIONS ${arg_KERNEL_OPTIONS})
  compile_like(${prefix}_emulator lockstep_emulator)
  target_link_libraries(${prefix}_emulator PRIVATE ${prefix}_library lockstep_emulator_core lockstep_network
    lockstep_ptx lockstep_ptx_instructions lockstep_lower_layers ${arg_LINK})
  target_link_options(${prefix}_emulator PRIVATE LINKER:-Bsymbolic-functions)
  set_target_properties(${prefix}_emulator PROPERTIES OUTPUT_NAME lockstep_emulator SOVERSION 0
    LIBRARY_OUTPUT_DIRECTORY ${folder})

  add_custom_target(${prefix} DEPENDS ${prefix}_emulator ${prefix}_nccl)
endfunction()
