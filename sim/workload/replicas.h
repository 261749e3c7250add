// The groups of a parallel layout on a cluster, and which of its replicas are worth simulating. A replica is
// a pipeline, or the `ep` pipelines that exchange tokens. Replicas meet only in data parallelism's calls,
// where all wait for the slowest.
#pragma once

#include "workload/traffic.h"
#include "workload/training.h"

namespace lockstep::workload {

// Routes in a Traffic, each -1 where there is no such call.
struct StageRoutes {
  int rank = 0;  // Its first GPU, or its slowest.
  double speed = 1;
  double delay_us = 0;
  int tensor = -1;
  int dispatch = -1;
  int combine = -1;
  int forward = -1;   // To the next stage.
  int backward = -1;  // To the one before.
  int tied = -1;      // Between the first and the last.
};

// Of all replicas together: for the weights that all hold, and then for the experts'.
struct DataRoutes {
  std::array<int, 2> reduce{-1, -1};
  std::array<int, 2> gather{-1, -1};
};

struct Replicas {
  // Takes up to `most` replicas, the slowest first, and none that is nowhere slower than one already taken.
  static Replicas of(const Transformer& model, const Training& training, const Cluster& cluster,
                     std::size_t most, Traffic& traffic);

  std::vector<std::vector<StageRoutes>> simulated;  // By replica, then by stage.
  std::vector<DataRoutes> data;                     // By stage.
  std::size_t left_out = 0;  // For want of room, though they might have been the slowest.
};

}  // namespace lockstep::workload
