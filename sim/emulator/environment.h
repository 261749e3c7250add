// What the environment says of the default machine.
#pragma once

#include <string>
#include <vector>

#include "emulator/checks/findings.h"
#include "lockstep/emulator.h"

namespace lockstep::emulator {

inline constexpr int max_devices = 1024;

struct Environment {
  static Environment read();
  static Environment read_host();  // With all its GPUs, whichever of them this process sees.

  Config config;
  std::vector<int> visible;  // The host's GPUs that this process sees, by its own index.
  bool allows_fresh_reads = false;
  FindingPolicy policy;
  bool loads_eagerly = false;
};

// One for each host and GPU, whatever the seed.
driver::Uuid uuid_of(int host_gpu);
std::string uuid_text(int host_gpu);  // As nvidia-smi shows it.

}  // namespace lockstep::emulator
