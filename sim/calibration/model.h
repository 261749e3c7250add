// A machine as the simulator knows it, and its file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "calibration/nccl_tuner.h"

namespace lockstep::timing {

// A measurement, or the median of its repeats, and what the fit made of it.
struct FittedPoint {
  JobShape job;
  Collective collective;
  std::uint64_t bytes;
  double time_us;
  double fitted_us;
};

// Another machine that could have given the same measurements.
struct Variant {
  NcclSettings nccl;
  double nic_factor = 1;  // On the NICs' nominal speed, which steers NCCL's choices.
  Values factors;         // On the model's values, so that it follows when those are edited.
};

struct Model {
  // With the usual values for its hardware.
  static Model uncalibrated(const Topology& topology);

  // Errors name `source`, the line and the field.
  static Model parse(std::string_view text, const std::string& source);
  static Model load(const std::string& path);
  std::string to_json() const;

  Topology topology;
  Values values;
  Library library = Library::lockstep;  // Whose measurements it was fitted to.
  NcclSettings nccl;
  int gpus_per_thread = 1;
  std::vector<std::string> assumptions;  // A sentence each.
  std::vector<FittedPoint> points;
  std::vector<Variant> variants;  // All equally likely. Only a fit to NCCL has them.
};

}  // namespace lockstep::timing
