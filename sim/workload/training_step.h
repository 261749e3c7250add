// One step of training a transformer, scheduled as Megatron and FSDP do. docs/training.md gives the schedule.
#pragma once

#include "workload/step.h"
#include "workload/training.h"

namespace lockstep::workload {

// An Error if the layout does not fit the model, or is not of the cluster's ranks.
Step simulate_training(const Transformer& model, const Training& training, const Cluster& cluster,
                       CallTimes& times, const Detail& detail = {});

}  // namespace lockstep::workload
