// The cluster's GPUs. They are all one emulated machine, so one race detector sees every process's kernels.
// It runs in turns on the cluster's clock.
#pragma once

#include <optional>

#include "lockstep/simulated_cluster.h"
#include "network/event_loop.h"

namespace lockstep::network {

class Cluster;
class Process;

class Gpus {
 public:
  explicit Gpus(Cluster& cluster);

  int attach(int machine);  // For each process in turn. Returns its first device.
  void halt(const Process& process);
  void stir();  // The host may have given them work, or written what they wait for.

  std::optional<int> device_of(const void* address) const;  // If it is a GPU's memory.
  bool orders_rdma_writes() const;
  void count(emulator::Traffic& traffic, const void* address, std::size_t bytes) const;

  std::size_t contexts_of(const Process& process) const;
  emulator::Counters counters() const { return machine_ ? machine_->counters() : emulator::Counters(); }
  std::string failure() const;
  std::string describe_waits() const;

 private:
  void take_turn();
  void run_at(Duration time);
  std::string with_key(const std::string& report) const;

  Cluster& cluster_;
  std::optional<emulator::Machine> machine_;
  int attached_ = 0;
  int steps_in_a_turn_ = 0;
  std::optional<EventLoop::Event> next_turn_;
  Duration next_tick_{};
};

}  // namespace lockstep::network
