// Runs of nccl-tests that differ only in their hosts, and how each compares with the best of them.
#pragma once

#include <map>
#include <span>

#include "calibration/logs/runs.h"

namespace lockstep::diagnosis {

struct HostRun {
  std::string place;               // "file:line"
  std::vector<std::string> hosts;  // Sorted.
  bool has_failed = false;
  // Over the usual time, where the run has sizes that others have.
  std::optional<double> large_slowdown;
  std::optional<double> small_slowdown;
};

struct Series {
  std::string name;  // "all_reduce on 2 x 8 GPUs"
  std::vector<HostRun> runs;
  bool has_mixed_sizes = false;
  double large_limit = 0;  // A slowdown past these is no noise.
  double small_limit = 0;
};

// Whether it has a line for each rank, as far as their numbers and its bus bandwidths show.
bool names_all_hosts(const timing::Run& run);

// Other runs are left out.
std::vector<Series> series_of(std::span<const timing::Runs> logs);

}  // namespace lockstep::diagnosis
