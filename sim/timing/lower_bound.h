#pragma once

#include <span>

#include "lockstep/call.h"
#include "timing/conditions.h"

namespace lockstep::timing {

// The time that no algorithm can beat, out of place: each GPU's memory must be read and written, and what the
// collective means must pass into and out of each GPU, each CPU or PCIe switch with all below it, each NVLink
// domain and each leaf switch's nodes, over all its links at once.
double lower_bound_us(const Call& call, const Topology& topology, std::span<const int> gpu_of_rank,
                      const Conditions& conditions = {});

// Messages that each wait for the one before.
struct Chain {
  int hops = 0;
  int network_hops = 0;  // At least so many of them are between NVLink domains.
};

// The time that a chain takes by the quickest routes between these GPUs, which must be the same on each node,
// and ascend.
double chain_bound_us(const Chain& chain, const Topology& topology, std::span<const int> gpus);

}  // namespace lockstep::timing
