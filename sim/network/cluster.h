// The parts of a simulated cluster, and the faults that act on them.
#pragma once

#include <deque>
#include <list>

#include "lockstep/simulated_cluster.h"
#include "network/event_loop.h"
#include "network/gpus.h"
#include "network/process.h"
#include "network/rdma.h"
#include "network/shared_files.h"
#include "network/sockets.h"

namespace lockstep::network {

// What the seed makes of the machines' speed and habits.
struct Habits {
  explicit Habits(emulator::Random& random);

  Duration latency;               // Between machines, at most.
  Duration wake_jitter;           // From a thread's being due to its running.
  Duration timer_slack;           // How long a thread that only polls may oversleep while nothing happens.
  std::uint32_t preemption_odds;  // At each step.
  std::size_t window_bytes;       // That a connection holds in one direction.
  std::size_t eager_bytes;        // The longest RDMA message that goes without waiting for its receive.
  int cores;
  bool can_read_processes;
};

struct Host {
  bool is_down = false;
  Duration clock_offset;
  int next_port = 32768;
  std::uint64_t stirs = 0;
  std::vector<Thread*> dozers;  // That may be oversleeping.
};

class Cluster {
 public:
  explicit Cluster(const emulator::ClusterConfig& its_config);
  ~Cluster();  // NOLINT(bugprone-exception-escape)

  int start(int machine, std::function<void()> main, const emulator::SimulatedCluster::Variables& variables);
  emulator::Fault checked(emulator::Fault fault) const;  // With both sides of a partition listed.
  void inject(const emulator::Fault& fault);
  std::string run();
  void fail(const std::string& why);  // Ends the run.

  bool carries(int from, int to) const;                     // Between machines, now.
  Duration latency(const Process& sender, int to_machine);  // Drawn anew for each transfer.
  void stir(int machine);  // Something has changed that its polling threads or its GPUs may be waiting for.

  const emulator::ClusterConfig config;
  EventLoop loop;
  const Habits habits;
  std::vector<Host> hosts;
  SharedFiles files{*this};
  Sockets sockets{*this};
  Rdma rdma{*this};
  Gpus gpus{*this};
  std::deque<Process> processes;
  int running_processes = 0;
  std::uintptr_t threads_started = 0;
  std::list<Thread> ended_threads;  // Until none is running.

 private:
  struct Cut {
    std::vector<bool> from, to;
    bool is_one_way;
  };

  void cut(const emulator::Fault& fault, Duration duration);
  std::string describe_hang();

  std::list<Cut> cuts_;
  std::string failure_;
  bool is_running_ = false;
};

}  // namespace lockstep::network
