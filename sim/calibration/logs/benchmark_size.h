// nccl-tests' way of giving sizes and bandwidths.
#pragma once

#include <cstdint>

#include "lockstep/types.h"

namespace lockstep::timing {

// The blocks in nccl-tests' size column, which gives the larger of a rank's two buffers.
int blocks_in_size(Collective collective, int ranks);

// Bus bandwidth over size / time.
double bus_factor(Collective collective, int ranks);

double bus_gbs(Collective collective, int ranks, std::uint64_t bytes, double time_us);

}  // namespace lockstep::timing
