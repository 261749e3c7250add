// Runs a case that is a job on a simulated cluster, and judges it.
#pragma once

#include "harness/cases/run_options.h"
#include "harness/run/case_run.h"

namespace lockstep::harness {

// A call for which there is no algorithm is an Error, as in run_case. With `lists_events`, the story begins
// with the cluster's whole trace.
Outcome run_job(const Case& test_case, Subject subject, const RunOptions& options, bool lists_events = false);

}  // namespace lockstep::harness
