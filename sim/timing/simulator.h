// The virtual time of the library's own plans. It is the same on every run, and for given plans it never
// rises with a faster link or an earlier start. docs/simulator.md gives the model.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/algorithm.h"
#include "timing/conditions.h"
#include "timing/replay.h"

namespace lockstep::timing {

struct LinkLoad {
  std::string name;  // A link, or a GPU's memory.
  double bytes = 0;
  double busy_us = 0;
};

struct Simulation {
  double time_us = 0;  // From the first start to the last finish.
  int simulated_ranks = 0;
  bool shortened_loops = false;
  std::uint64_t rounds = 1;  // How often the plans run, each time on another tile.
  std::uint64_t played_rounds = 1;
  std::vector<LinkLoad> busiest;  // The bottleneck first. One stands for all that are equally busy.
};

// Whether the ranks have a GPU each, on one NVSwitch that can add and multicast.
bool offers_switch(const Topology& topology, const Layout& layout);

// One algorithm's plans on one cluster, for calls that differ at most in `count`.
class Simulator {
 public:
  // The algorithm must apply to the request, whose layout must be of this topology.
  Simulator(const Algorithm& algorithm, const Request& request, const Topology& topology,
            const Conditions& conditions = {});
  ~Simulator();

  // An observer sees only the simulated ranks: turn symmetry off to see them all.
  Simulation run(std::size_t count, const Observer& observer = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct VirtualTime {
  double time_us = 0;
  double lower_bound_us = 0;  // For any algorithm.
};

// One call, in one go. Several ranks may share a GPU. An Error if the algorithm does not apply. To make a
// link faster or slower and keep the plans, which follow the topology, use `conditions.links`.
VirtualTime virtual_time(const Call& call, const Algorithm& algorithm, PeerAccess access,
                         const Topology& topology, std::span<const int> gpu_of_rank,
                         const Conditions& conditions = {});

}  // namespace lockstep::timing
