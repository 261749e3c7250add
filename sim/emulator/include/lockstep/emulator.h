// The emulated GPUs behind the `emu` and `ptx` backends. docs/emulator.md says what they check.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "lockstep/driver.h"

namespace lockstep::emulator {

// Zero leaves a number to the seed.
struct Shape {
  int multiprocessors = 0;
  int blocks_per_multiprocessor = 0;
  int threads_per_block = 0;
};

struct Config {
  std::uint64_t seed = 1;  // Of the shape and the schedule.
  int devices = 8;
  std::function<bool(int from, int to)> can_access_peer;  // Default: all can.
  Shape shape;
  int least_resident_blocks = 64;  // For a shape that the seed chooses.
  bool detect_races = true;        // Costs one or two bytes of memory for each byte that kernels touch.
  // How long nothing may move before it is called a deadlock, if some other thread might still come.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  // Work runs on a thread of the emulator's, without waiting for the host to wait, and the schedule no longer
  // follows from the seed alone. This happens anyway while memory is exported, opened by IPC or registered,
  // or a host function is due.
  bool free_running = false;
  bool links_have_atomics = true;  // What the driver says of them: true of NVLink, false of PCIe.
  // Whether the driver offers multicast. By default an "h100" does, and no other GPU. An "a100" never can.
  std::optional<bool> multicast;
  // "h100" or "a100", in place of a shape: that GPU's size and occupancy, and more of its driver's rules.
  std::string gpu;
  int hardware_queues = 8;  // Of each such GPU.
  // Whether PTX other than the library's may lean on the idioms of docs/your-program.md.
  bool accepts_idioms = false;
};

struct Counters {
  // What is alive now.
  std::size_t allocations = 0;
  std::size_t allocated_bytes = 0;
  std::size_t handles = 0;         // Context references, modules, streams, events and graphs.
  std::size_t detector_bytes = 0;  // What race detection remembers of accesses.

  // What kernels have done so far. On `emu`, that is through the intrinsics.
  std::uint64_t launches = 0;
  std::uint64_t loaded_bytes = 0;  // Weak accesses.
  std::uint64_t stored_bytes = 0;
  std::uint64_t vector_bytes = 0;  // The part of those two that moved 128 bits at a time.
  std::uint64_t strong_stores = 0;
  std::uint64_t barriers = 0;
  std::uint64_t instructions = 0;  // Of PTX, once for each thread.

  std::uint64_t host_copy_bytes = 0;  // That the driver has copied from or to the host's memory.
};

// Fresh emulated GPUs for a scope, in place of the default ones, which LOCKSTEP_EMU_SEED and its like
// set. A process has one machine at a time, as it has one
// driver: no Device of another may be alive.
class Machine {
 public:
  explicit Machine(const Config& config = {});
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  Shape shape() const;
  Counters counters() const;
  std::string failure() const;  // What stopped the machine, or "". It also shows what a destructor swallowed.
};

// For launching kernels of your own, as through libcuda.
const driver::Table& driver_table();      // Of `emu`.
const driver::Table& ptx_driver_table();  // The same GPUs, but modules are loaded from their PTX.

}  // namespace lockstep::emulator
