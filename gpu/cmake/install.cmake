# What `cmake --install` installs.
include(CMakePackageConfigHelpers)

install(TARGETS lockstep EXPORT lockstep)
if(LOCKSTEP_LIBRARY_ONLY)
  install(DIRECTORY gpu/include/ reference/include/ TYPE INCLUDE PATTERN *reference.h EXCLUDE)
else()
  install(TARGETS lockstep_emulator lockstep_reference lockstep_command EXPORT lockstep)
  install(DIRECTORY gpu/include/ reference/include/ sim/emulator/include/ TYPE INCLUDE)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake DESTINATION ${package_folder})
install(FILES gpu/cmake/lockstep-config.cmake gpu/cmake/kernels.cmake gpu/cmake/emulated_tests.cmake
  ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_folder})

# The paths in a .pc file start from its own, so that the installation can be moved.
foreach(folder IN ITEMS INCLUDEDIR LIBDIR)
  file(RELATIVE_PATH pc_${folder} ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_${folder}})
endforeach()
function(lockstep_pkg_config name description requires)
  string(REPLACE - _ library ${name})
  configure_file(gpu/cmake/lockstep.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
lockstep_pkg_config(lockstep "Collective communication on GPUs and CPUs; needs C++20" "")
if(NOT LOCKSTEP_LIBRARY_ONLY)
  lockstep_pkg_config(lockstep-emulator "Emulated GPUs for tests" lockstep)
  lockstep_pkg_config(lockstep-reference "What every collective must give" "")
endif()
