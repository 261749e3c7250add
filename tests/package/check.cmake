# cmake -DBUILD=<Lockstep's build> -DCXX=<compiler> -DCXX_FLAGS=<flags> -DNVCC=<compiler, or nothing> -P check.cmake
#
# Installs Lockstep, moves it, and builds and runs the README's first program and a user's kernel against it.
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(work ${BUILD}/package-test)
file(REMOVE_RECURSE ${work})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/installed)
file(RENAME ${work}/installed "${work}/moved here")

file(READ ${CMAKE_CURRENT_LIST_DIR}/../../README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(WRITE ${work}/readme.cpp "${CMAKE_MATCH_1}")

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/user "-DCMAKE_PREFIX_PATH=${work}/moved here"
    -DCMAKE_CXX_COMPILER=${CXX} "-DCMAKE_CXX_FLAGS=${CXX_FLAGS}" -DCMAKE_CUDA_COMPILER=${NVCC}
    -DREADME_PROGRAM=${work}/readme.cpp)
run(${CMAKE_COMMAND} --build ${work}/user)
run(${CMAKE_CTEST_COMMAND} --test-dir ${work}/user --output-on-failure --no-tests=error)
