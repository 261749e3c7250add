// Finding the topology of the machine that we run on.
#pragma once

#include <functional>
#include <string>

#include "lockstep/topology.h"

namespace lockstep {

// The address of one of NVML's functions, or null.
using NvmlSymbols = std::function<void*(const char* name)>;

NvmlSymbols load_nvml(const std::string& library);  // An `unavailable` Error if it can't be loaded.

// The layout of NVML's nvmlPciInfo_t.
struct NvmlPciInfo {
  char legacy_bus_id[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  char bus_id[32];
};

struct LocalMachine {
  struct Port {
    std::string name;    // As UCX writes it: mlx5_0:1.
    bool shares_switch;  // Of PCIe, with the GPU.
  };

  std::optional<int> number_of(const std::string& uuid) const;  // A GPU's, in the topology.

  Topology topology;
  std::vector<std::string> uuids;  // By GPU, as 32 lower-case hex digits.
  std::vector<Port> ports;         // By GPU: that of its nearest RDMA NIC. Empty if there is none.
  bool has_peer_memory = false;    // Whether a kernel module lets NICs pin GPUs' memory.
};

// It leaves out the GPUs that NVML refuses to describe, as it does those that a cgroup denies to the process.
LocalMachine discover_machine(const NvmlSymbols& symbols, const std::string& sysfs,
                              const TopologyOptions& options);

}  // namespace lockstep
