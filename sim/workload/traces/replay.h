// Times a traced step again. Its computation and its dependencies stay.
#pragma once

#include "workload/step.h"
#include "workload/traces/job_trace.h"

namespace lockstep::workload {

// With the collectives' own times.
Step replay(const JobTrace& trace, const Detail& detail = {});

// With their predicted times. If the cluster has other ranks than the trace, data parallelism grows or
// shrinks.
Step replay(const JobTrace& trace, const Cluster& cluster, const Detail& detail = {});

}  // namespace lockstep::workload
