// How far a prediction may be off. docs/calibration.md gives the method, and how often ranges hold.
#pragma once

#include <span>

#include "calibration/model.h"

namespace lockstep::timing {

// Meant to hold nine measurements in ten.
struct Range {
  bool holds(double time_us) const { return time_us >= low_us && time_us <= high_us; }

  double low_us = 0;
  double high_us = 0;
};

// How far a call lies beyond those that a model was fitted to.
struct Extrapolation {
  static Extrapolation of(const Model& model, const JobShape& job, Collective collective,
                          std::uint64_t bytes);

  std::string text() const;  // "8x the nodes, 4x the size", or "no".

  double nodes = 1;  // Over the most, or under the least.
  double bytes = 1;
  bool is_new_collective = false;
  bool is_new_network = false;  // It crosses the network, and they did not.
  bool is_new_node = false;     // It has another number of GPUs in a node, or stays in one and they did not.
};

struct Doubt {
  Library library;
  JobShape job;
  Collective collective;
  std::uint64_t bytes;
  double time_us;
  double transfer_share;                // The part of the time for which the busiest link works.
  std::span<const double> variants_us;  // The time under each of the model's variants, where they apply.
};

Range range_of(const Model& model, const Doubt& doubt);

// A sentence on what the model's ranges for this library rest on.
std::string basis_of_ranges(const Model& model, Library library);

}  // namespace lockstep::timing
