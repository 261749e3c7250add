// One GPU's room for blocks, and its hardware queues.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "emulator/task.h"

namespace lockstep::emulator {

struct DeviceState {
  DeviceState(int multiprocessors, int hardware_queues);

  // A block takes the share of a multiprocessor that its kernel's occupancy leaves to each.
  bool holds_whole(const Task& kernel) const;
  std::optional<std::uint32_t> place(const Task& kernel);
  void vacate(std::uint32_t multiprocessor, const Task& kernel);

  std::string describe_waiting() const;  // Lines for a deadlock's report.

  bool slow = false;
  bool is_halted = false;  // Its process has ended, and none of its work goes on.
  std::vector<bool> peers;
  std::vector<Job*> launching;  // Kernels with blocks yet to start.
  // Jobs that have not started. Each waits for those ahead of it to start, whatever their streams.
  std::vector<std::deque<Job*>> queues;
  Clock finished;
  std::size_t heap_limit = 8 << 20, heap_bytes = 0;  // For kernels' malloc.

 private:
  std::vector<std::uint32_t> room_;  // By multiprocessor.
  std::uint32_t next_ = 0;
};

}  // namespace lockstep::emulator
