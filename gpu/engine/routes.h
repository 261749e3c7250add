// Where the ranks of all processes are, and which transport joins each pair.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/gpu_direct.h"
#include "lockstep/device.h"
#include "lockstep/settings.h"
#include "transport/transport.h"

namespace lockstep {

class ProcessGroup;
struct LocalMachine;

using NamedValues = std::vector<std::pair<std::string, std::string>>;

struct Routes {
  bool is_mapped(int process) const { return to[process] <= TransportKind::shm; }
  bool is_direct() const { return gpu_direct != GpuDirect::off; }
  bool need_proxy(int process, int other) const {
    return process != other && island[process] != island[other];
  }

  // The same in every process.
  TransportKind network = TransportKind::tcp;  // Between islands.
  bool uses_network = false;
  GpuDirect gpu_direct = GpuDirect::off;  // Unless every GPU's memory goes straight to the network.
  bool all_near = true;                   // Whether every rank can map every other's device memory.
  std::vector<int> host;                  // By process.
  std::vector<int> island;                // By process. Those of one island map each other's memory.
  std::vector<int> domain;                // By rank. Ranks of one process on one GPU have the same.
  std::vector<int> gpu;                   // By rank, counted within its host.

  std::vector<TransportKind> to;  // From this process, by process.
};

// All processes call it. It throws in all if their settings or the values in `alike` differ, or if they ask
// for a transport that can't be had.
Routes agree_on_routes(ProcessGroup& group, std::span<const Device> devices, const Settings& settings,
                       const NamedValues& alike);

// What NVML shows, which a process asks once. Null if that failed, and on every backend but cuda.
const LocalMachine* discovered_machine(const Device& device);
const std::string& why_undiscovered();

}  // namespace lockstep
