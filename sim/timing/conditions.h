// What a simulation depends on, besides the call and the topology.
#pragma once

#include <cstdint>
#include <vector>

#include "executor/prices.h"
#include "lockstep/error.h"
#include "lockstep/topology.h"

namespace lockstep::timing {

// What the library's own work costs. A calibrated model replaces some of the defaults.
struct Costs {
  double launch_us = prices::kernel_us;
  // Each chunk of a step's width is a turn. It waits for a first load, and takes time of each thread.
  double step_us = prices::first_load_us;
  double thread_turn_us = prices::thread_turn_us;
  double fence_us = prices::fence_us;  // Before a flag is set. The lane goes on meanwhile.
  double network_message_us = prices::network_message_us;  // On top of the links' latency.
  double next_message_us =
      prices::next_message_us;                   // For each further one that a step sends to another node.
  double block_copy_gbs = prices::copy_gbs;      // What one thread block moves.
  double block_reduce_gbs = prices::reduce_gbs;  // What one thread block reads while it reduces.
  double local_speed = prices::local_speed;  // The part of their payload rate that links between GPUs reach.
  double network_speed = prices::network_speed;  // The same for the network.
  double switch_speed = prices::switch_speed;    // And for what an NVSwitch adds or multicasts.
};

struct Straggler {
  int rank = 0;
  double delay_us = 0;
};

struct LinkChange {
  LinkId link = 0;
  double speed = 1;  // Its bandwidth is multiplied by this. At 0 it is dead, and traffic goes round it.
};

struct Conditions {
  Costs costs;
  std::vector<Straggler> stragglers;
  std::vector<LinkChange> links;
  bool takes_shortcuts = true;  // The result is the same either way.
  double exact_steps = 2e7;     // Past so many, further rounds and laps of a ring keep the pace reached.
  bool stages_on_host = false;  // Whether NICs reach only the host's memory, and not the GPUs'.
  // Past these, a simulation is refused.
  double most_entries = 4e7;  // Distinct steps and operands.
  double most_steps = 2e9;    // Played.
};

// The refusal of a simulation that is past one of those limits.
struct TooLarge : Error {
  TooLarge(const std::string& what)
      : Error(ErrorCode::invalid_argument, what + "; use fewer nodes or another algorithm") {}
};

// Throws an Error that names the first straggler or link change that is out of range.
void validate(const Conditions& conditions, const Topology& topology, int ranks);

}  // namespace lockstep::timing
