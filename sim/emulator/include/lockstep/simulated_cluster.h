// A whole job in one thread: machines, processes, their clock, their network and their faults. The library
// runs on it unchanged, and the seed alone decides every step. docs/simulated-cluster.md is the guide.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/emulator.h"

namespace lockstep::network {
class Cluster;
}

namespace lockstep::emulator {

struct ClusterConfig {
  std::uint64_t seed = 1;
  int machines = 1;
  int gpus = 0;  // In each machine, for the `emu` and `ptx` backends. They are the process's one Machine.
  bool rdma = false;  // Then the `ucx` transport joins the machines, and otherwise `tcp`.
  Config gpu_config =
      {};  // But for its seed and devices. `can_access_peer` is asked about one machine's GPUs.
  std::chrono::seconds time_limit = std::chrono::hours(1);  // Of simulated time. Past it, the job has hung.
  bool keeps_trace = false;
  bool gpu_direct = false;  // With `rdma`: the NICs read and write the GPUs' own memory.
};

bool has_rdma();  // Only a build with UCX's headers does.

struct Fault {
  enum class Kind {
    kill,       // The process stops at once, and its machine closes its connections.
    crash,      // Its machine loses power, and answers nothing from then on.
    pause,      // Its threads stand still for `duration`. Its machine and its GPUs go on.
    partition,  // For `duration`, nothing gets from the machines `from` to the machines `to`, or back.
    one_way_partition,  // The same, but for the way back.
    delay,  // All that it sends from now on takes up to `duration` longer. Connections keep their order.
    short_writes,       // From now on its sockets take a few bytes at a time.
    reset,              // One of its connections is reset.
    flipped_bit,        // In the next bytes that it sends.
    failed_send,        // Its next send fails.
    failed_allocation,  // Its next request for device memory, shared memory, a socket or a thread fails.
  };

  Kind kind = Kind::kill;
  int process = 0;
  std::chrono::microseconds duration = std::chrono::microseconds::max();
  // If one is empty, it is all the machines that are not in the other. If both are, `from` is the process's.
  std::vector<int> from = {}, to = {};
};

// Bytes that went over sockets or RDMA, by the memory that the network took them from or left them in.
struct Traffic {
  std::uint64_t gpu_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t other_bytes = 0;
};

struct ProcessStatus {
  enum class State { running, returned, exited, killed };

  State state = State::running;
  int machine = 0;
  std::string left_open;             // At its end: "2 sockets, 1 thread", or "".
  std::size_t faults_not_begun = 0;  // Those of inject_after_steps whose step it has not reached.
  Traffic sent, received;
  std::uint64_t steps = 0;
};

// Simulated threads take turns on the real thread that calls `run`, so their code needs no locks. It must
// wait only in the library or in the static methods here, and make its own Devices and Communicators.
class SimulatedCluster {
 public:
  using Variables = std::map<std::string, std::string>;

  explicit SimulatedCluster(const ClusterConfig& config = {});
  ~SimulatedCluster();
  SimulatedCluster(const SimulatedCluster&) = delete;
  SimulatedCluster& operator=(const SimulatedCluster&) = delete;

  // These may be called before `run`, or from a simulated thread. Processes are numbered from 0 as they
  // start.
  int start(int machine, std::function<void()> main, const Variables& environment = {});
  // Starts so many on each machine, as a launcher does: Job::from_environment() joins them.
  void launch(int processes_each, const std::function<void(int rank)>& main,
              const Variables& environment = {});
  void inject(const Fault& fault);
  void inject_after(std::chrono::microseconds delay, const Fault& fault);
  // At a moment within the library: a step is a call of the fault's process to its system or its driver.
  void inject_after_steps(std::uint64_t steps, const Fault& fault);

  // Until all processes have ended. Returns what went wrong, or "": a hang, an exception that left a thread,
  // or what stopped the GPUs, such as a race.
  [[nodiscard]] std::string run();

  ProcessStatus status(int process) const;
  std::chrono::nanoseconds now() const;  // Since the start.
  Counters gpu_counters() const;
  std::uint64_t trace_digest() const;  // Of every step so far.
  const std::string& trace() const;    // A line for each event, with ClusterConfig::keeps_trace.

  // For simulated threads.
  static int this_process();
  static void sleep(std::chrono::nanoseconds duration);
  static void in_threads(int threads,
                         const std::function<void(int thread)>& work);  // Rethrows the first failure.
  [[noreturn]] static void exit();  // Ends the process without destroying its objects.

 private:
  std::unique_ptr<network::Cluster> cluster_;
};

}  // namespace lockstep::emulator
