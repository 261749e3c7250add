// Ranks the parallel layouts of a model on a cluster.
#pragma once

#include "workload/training_step.h"

namespace lockstep::workload {

// What the search may not vary.
struct FixedChoices {
  std::optional<int> tp, pp, dp, ep, microbatch;
  std::optional<Sharding> sharding;
};

struct RankedLayout {
  Training training;
  double memory_bytes = 0;
  Step step;
};

struct LayoutSearch {
  // `common` has the batch, and all else that is not searched. An Error says why no layout fits.
  static LayoutSearch run(const Transformer& model, const Training& common, const FixedChoices& fixed,
                          const Cluster& cluster, double usable_bytes);

  std::vector<RankedLayout> layouts;  // The fastest first.
  int too_large = 0;                  // Those that divide the model, but don't fit the memory.
  std::vector<std::string> left_out;  // Those past the simulator's limits, a sentence each.
};

std::string flags_of(const Training& training);  // "--tp 8 --pp 4 ..."

}  // namespace lockstep::workload
