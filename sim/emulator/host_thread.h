// What the driver keeps for each host thread, and what it needs of a process of a simulated cluster.
#pragma once

#include <atomic>

#include "lockstep/driver.h"

namespace lockstep::emulator {

// The processes of a simulated cluster share one machine. Each has devices of its own in it, which stand for
// its contexts on its host's GPUs.
class SimulatedHost {
 public:
  virtual void step() = 0;                       // Before each call. Another thread may run first.
  virtual void note_driver_call() = 0;           // After it.
  virtual void await_gpus(bool has_waited) = 0;  // Lets all else go on for a moment.
  virtual bool fails_allocation() = 0;
  virtual void flush_rdma_writes(int device) = 0;

  int first_device = 0;

 protected:
  ~SimulatedHost() = default;
};

// Plain data, so that it can be used while the thread's other objects are being destroyed.
struct HostThread {
  static HostThread& current();
  static inline thread_local HostThread* simulated = nullptr;  // In place of the real thread's.
  static inline std::atomic<std::uint64_t> calls = 0;  // By all threads, of the driver and the runtime.

  SimulatedHost* process = nullptr;  // Null: the real one.
  driver::Context contexts[64] = {};
  int depth = 0;
  int capture_mode = driver::capture_mode_global;
  bool runs_host_function = false;
  bool is_in_runtime = false;  // Whose calls of the driver are not the program's.
  int last_code = 0;
  char last_message[4096] = {};
};

inline HostThread& HostThread::current() {
  thread_local HostThread real;
  return simulated != nullptr ? *simulated : real;
}

}  // namespace lockstep::emulator
