// The machines that may have written some logs.
#pragma once

#include <vector>

#include "calibration/measurements.h"

namespace lockstep::timing {

struct GuessedTopology {
  Topology topology;  // It lists its assumptions.
  double cost = 0;    // How much less likely it is than the first, as a negative logarithm.
};

// One or two, which differ in their NICs' nominal speed. An Error if no NIC could give the bandwidths.
std::vector<GuessedTopology> guess_topologies(const Measurements& measurements);

}  // namespace lockstep::timing
