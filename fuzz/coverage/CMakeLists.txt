# The target lockstep_coverage: a build that notes the edges which it takes, and counts lines for gcov.
add_library(lockstep_edges SHARED EXCLUDE_FROM_ALL edges.cpp)
target_link_libraries(lockstep_edges PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(lockstep_edges PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/coverage)

# gcov's counters give each edge a block of its own, and trace-pc reports blocks. Kernels run on one thread.
lockstep_rebuild(coverage FROM ${PROJECT_SOURCE_DIR}
  OPTIONS -Og --coverage -fprofile-filter-files=/gpu/ -fprofile-update=atomic -fsanitize-coverage=trace-pc
  KERNEL_OPTIONS -Og -fprofile-update=single
  LINK --coverage lockstep_edges)

if(LOCKSTEP_TESTS AND NOT LOCKSTEP_SANITIZE_RUNTIME)  # It compiles the library again.
  add_test(NAME Coverage.ReportsLinesAndEdges COMMAND lockstep_command fuzz --coverage --cases 200)
  set_tests_properties(Coverage.ReportsLinesAndEdges PROPERTIES LABELS slow
    PASS_REGULAR_EXPRESSION "gpu/kernels +[0-9]+ +[5-9][0-9].*edges by [0-9]+ programs: nothing failed")
endif()
