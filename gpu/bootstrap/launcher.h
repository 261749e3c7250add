// The environment variables that steer joining. docs/environment.md describes each.
#pragma once

#include <optional>
#include <string>

#include "net/platform.h"

namespace lockstep {

// What a launcher told this process.
struct Launcher {
  enum class Kind { by_hand, torchrun, open_mpi, hydra, slurm };

  Kind kind = Kind::by_hand;
  std::string mpi;  // The MPI that can start under it: "openmpi", "mpich" or "".
  int process = 0;
  int processes = 1;
  int local_process = 0;    // Among those on this machine.
  int local_processes = 1;  // At least.
  bool one_machine = true;
  std::string job;                             // Its id, the same on every machine. Empty if it has none.
  std::string local_job;                       // What else tells it from the other jobs on this machine.
  std::optional<net::HostAndPort> first_host;  // Where process 0 can listen, if the launcher says.
};

struct NetworkSettings {
  static NetworkSettings read(net::Platform& platform);
  static void set_default_interface(const net::Address& address);  // For this process.

  net::Address interface = net::Address::loopback();  // LOCKSTEP_INTERFACE, NCCL's variables, or the default.
  std::string token;                                  // LOCKSTEP_TOKEN
  std::optional<net::HostAndPort> rendezvous;         // LOCKSTEP_RENDEZVOUS: process 0 listens there.
  std::optional<net::HostAndPort> orchestrator;       // LOCKSTEP_ORCHESTRATOR: `lockstep orchestrate` does.
  std::optional<net::Address> comm_id;                // NCCL_COMM_ID: rank 0 of a unique id's job does.
};

// Nothing if no launcher started this process. Apart from the settings, so that a stray RANK in the
// environment troubles only those who join by it.
std::optional<Launcher> find_launcher(const Environment& environment = {});

}  // namespace lockstep
