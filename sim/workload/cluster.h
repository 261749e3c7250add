// The machine that a step runs on, and what ails it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "calibration/predict.h"

namespace lockstep::workload {

struct SlowGpu {
  int rank = 0;
  double speed = 1;  // Of its computation.
};

struct Cluster {
  int ranks() const { return model.topology.nodes() * gpus_per_node; }
  bool is_healthy() const {
    return stragglers.empty() && slow_gpus.empty() && links.empty() && !is_scattered && hashed_flows == 0;
  }
  Cluster healthy() const;
  void validate() const;  // An Error names the first condition that is out of range.

  timing::Model model;  // Its topology has the job's nodes.
  timing::Library library = timing::Library::nccl;
  int gpus_per_node = 1;  // The first of each node.
  std::vector<timing::Straggler> stragglers;
  std::vector<SlowGpu> slow_gpus;
  std::vector<timing::LinkChange> links;
  bool is_scattered = false;  // The job's NVLink domains, or nodes, are in no order on the leaves.
  int hashed_flows =
      0;  // Between two NICs, each on an uplink of its own chance. With 0, traffic is spread evenly.
  std::uint64_t seed = 1;  // For those two.
  bool has_registered_buffers = false;
  bool stages_on_host = false;
};

// Where a group's ranks are, as far as a library's time for it goes.
struct GroupShape {
  // `gpus` are cluster-wide, and ascend. An uneven group gets the nearest even shape.
  static GroupShape of(const Topology& topology, std::span<const int> gpus);

  auto operator<=>(const GroupShape&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.

  int nodes = 1;
  int gpus_per_node = 1;
  int domain_nodes = 1;  // Of its own, in each NVLink domain.
};

// A library's times for calls that have a healthy, non-blocking network to themselves. It remembers them.
class CallTimes {
 public:
  explicit CallTimes(const Cluster& cluster) : cluster_(cluster) {}

  // A machine on whose first nodes and GPUs a group of that shape sits.
  Topology topology_for(const GroupShape& shape) const;

  const timing::Prediction& alone(const GroupShape& shape, Collective collective, std::uint64_t bytes);

 private:
  const Cluster& cluster_;
  std::map<std::pair<GroupShape, Collective>, timing::Predictor> predictors_;
  std::map<std::tuple<GroupShape, Collective, std::uint64_t>, timing::Prediction> predictions_;
};

}  // namespace lockstep::workload
