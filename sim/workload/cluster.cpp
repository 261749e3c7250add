#include "workload/cluster.h"

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::workload {

Cluster Cluster::healthy() const {
  return {.model = model,
          .library = library,
          .gpus_per_node = gpus_per_node,
          .has_registered_buffers = has_registered_buffers,
          .stages_on_host = stages_on_host};
}

void Cluster::validate() const {
  timing::validate({.stragglers = stragglers, .links = links}, model.topology, ranks());
  for (const auto& [rank, speed] : slow_gpus) {
    if (rank < 0 || rank >= ranks())
      refuse("the slow GPU is rank {}; it must be from 0 to {}", rank, ranks() - 1);
    if (!(speed >= 1e-6 && speed <= 1))
      refuse("the speed of rank {} is {}; it must be from 1e-6 to 1", rank, speed);
  }
  for (const auto& [link, speed] : links) {
    if (speed == 0 && library == timing::Library::nccl)
      refuse("NCCL's model does not go round dead links; give {} a speed above 0",
             model.topology.link_name(link));
  }
}

GroupShape GroupShape::of(const Topology& topology, std::span<const int> gpus) {
  const auto most_in = [&](int span) {
    std::map<int, int> counts;
    int most = 0;
    for (const int gpu : gpus) most = std::max(most, ++counts[gpu / span]);
    return most;
  };
  const int size = static_cast<int>(gpus.size());
  int in_node = most_in(topology.gpus_per_node());
  while (size % in_node != 0) --in_node;
  const int in_domain = most_in(topology.gpus_per_domain());
  const int domain_nodes = topology.network().nvlink_domain_nodes;
  return {size / in_node, in_node,
          in_domain == size ? domain_nodes : std::clamp(in_domain / in_node, 1, domain_nodes)};
}

Topology CallTimes::topology_for(const GroupShape& shape) const {
  Blueprint blueprint = cluster_.model.topology.blueprint();
  Network& network = blueprint.network;
  network.nodes_per_leaf =
      std::max(network.nodes_per_leaf / network.nvlink_domain_nodes, 1) * shape.domain_nodes;
  network.nvlink_domain_nodes = shape.domain_nodes;
  network.oversubscription = 1;
  blueprint.nodes = shape.nodes;
  return Topology(std::move(blueprint));
}

const timing::Prediction& CallTimes::alone(const GroupShape& shape, Collective collective,
                                           std::uint64_t bytes) {
  if (const auto known = predictions_.find({shape, collective, bytes}); known != predictions_.end())
    return known->second;
  auto predictor = predictors_.find({shape, collective});
  if (predictor == predictors_.end()) {
    constexpr std::size_t most_kept = 8;  // Each holds its last simulation's graph.
    if (predictors_.size() == most_kept) predictors_.clear();
    timing::Model model = cluster_.model;
    model.topology = topology_for(shape);
    timing::Scenario scenario{.library = cluster_.library,
                              .job = {shape.nodes, shape.gpus_per_node},
                              .call = {.collective = collective, .type = Type::bf16},
                              .has_registered_buffers = cluster_.has_registered_buffers,
                              .stages_on_host = cluster_.stages_on_host};
    predictor = predictors_.try_emplace({shape, collective}, model, std::move(scenario)).first;
  }
  return predictions_[{shape, collective, bytes}] = predictor->second.predict(bytes);
}

}  // namespace lockstep::workload
