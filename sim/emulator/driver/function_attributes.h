#pragma once

namespace lockstep::emulator {

// The values of CUfunction_attribute.
enum FunctionAttribute {
  function_most_threads = 0,
  function_static_shared_bytes = 1,
  function_local_bytes = 3,
  function_registers = 4,
  function_ptx_version = 5,
  function_binary_version = 6,
  function_most_dynamic_shared_bytes = 8,
  function_shared_carveout = 9,
  function_large_clusters = 14,
  function_cluster_policy = 15,
};

}  // namespace lockstep::emulator
