// What the logs of one machine say, together.
#pragma once

#include <span>

#include "calibration/model.h"

namespace lockstep::timing {

inline constexpr std::size_t max_measurements = 10'000;

struct Measurement {
  JobShape job;
  Collective collective;
  std::uint64_t bytes;
  double time_us;
  std::string place;  // "file:line"
};

struct Measurements {
  // An Error if the logs have no row, are of different libraries or machines, or are over the limit. `gpu`
  // picks one of the models that the logs name, or stands in for the one that they do.
  static Measurements of(std::span<const Log> logs, const std::optional<std::string>& gpu = {});

  Library library = Library::nccl;
  std::string gpu;    // A product's or a model's name, or "".
  int node_gpus = 0;  // If a log says how many a node has.
  NcclSettings forced;
  std::vector<Measurement> points;
  std::vector<FailedJob> failed;
  std::vector<std::string> warnings;
};

}  // namespace lockstep::timing
