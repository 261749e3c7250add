# find_package(lockstep) gives lockstep::lockstep, lockstep::emulator, lockstep::reference, lockstep::command,
# lockstep_add_kernels and lockstep_add_emulated_test. A build with LOCKSTEP_LIBRARY_ONLY gives lockstep::lockstep and
# lockstep_add_kernels.
include(${CMAKE_CURRENT_LIST_DIR}/lockstep-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/kernels.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/emulated_tests.cmake)
