// Logs seldom show how NCCL was set up, so calibration tries the usual ways.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "calibration/nccl_tuner.h"

namespace lockstep::timing {

// A guess. All zeros is the likeliest.
struct Setup {
  // Returns how unlikely its answers are, as a negative logarithm. What a log shows of the settings stays.
  double apply(NcclSettings& settings) const;

  std::vector<Setup> single_changes(int topologies) const;
  auto operator<=>(const Setup&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.

  std::array<int, 7> answers{};
  int topology = 0;
};

// As in "only ring; no LL128 between nodes", or "".
std::string describe_changes(const NcclSettings& shown, const NcclSettings& found);

}  // namespace lockstep::timing
