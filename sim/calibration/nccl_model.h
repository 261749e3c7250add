// What NCCL's algorithms really take, in closed form. docs/simulator.md gives the formulas.
#pragma once

#include "calibration/nccl_tuner.h"

namespace lockstep::timing {

struct NcclCall {
  NcclShape shape;
  double bytes;  // nccl-tests' size column.
  NcclChoice choice;
  // The time between calls that follow each other, as nccl-tests gives it, and not that of one call alone.
  bool back_to_back = false;
};

struct NcclTime {
  double time_us = 0;
  // Its parts, which overlap.
  double launch_us = 0;
  double latency_us = 0;
  double local_us = 0;    // For the bytes on the links between GPUs.
  double network_us = 0;  // For the bytes on the network.

  ParameterSet inputs;  // All that the formula read, whatever their values.
};

NcclTime nccl_time(const Hardware& hardware, const Values& values, const NcclCall& call);

}  // namespace lockstep::timing
