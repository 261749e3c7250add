#include "calibration/parameters.h"

#include <algorithm>
#include <set>

#include "lockstep/layout.h"
#include "topology/blueprint.h"

namespace lockstep::timing {
namespace {

using enum Parameter;
constexpr auto local = &Hardware::local_gbs;
constexpr auto nic = &Hardware::nic_gbs;
constexpr Costs default_costs;

constexpr ParameterInfo parameters[parameter_count] = {
    {launch_us, "launch_us", 4.5, nullptr, {}, 0.7},
    {launch_peer_us, "launch_peer_us", 0.4, nullptr, launch_us, 0.8},
    {launch_channel_us, "launch_channel_us", 0.04, nullptr, launch_us, 1},
    {kernel_us, "kernel_us", 7, nullptr, {}, 0.8},
    {channel_kb, "channel_kb", 12, nullptr, {}, 0.8},
    {ring_channel_kb, "ring_channel_kb", 3, nullptr, {}, 1},
    {channels_per_nic, "channels_per_nic", 2, nullptr, {}, 0.5},
    {empty_hop_saving, "empty_hop_saving", 0.35, nullptr, {}, 0.8},
    {empty_hop_kb, "empty_hop_kb", 0.7, nullptr, {}, 2},
    {empty_network_hop_saving, "empty_network_hop_saving", 0.12, nullptr, {}, 0.8},
    {empty_network_hop_kb, "empty_network_hop_kb", 0.15, nullptr, {}, 1},
    {local_gbs, "local_gbs", 0.9, local, {}, 0.7},
    {local_ll_gbs, "local_ll_gbs", 0.33, local, local_gbs, 0.8},
    {local_ll128_gbs, "local_ll128_gbs", 0.85, local, local_gbs, 0.25},
    {gather_speed, "gather_speed", 0.97, nullptr, {}, 0.06},
    {scatter_speed, "scatter_speed", 0.98, nullptr, gather_speed, 0.04},
    {chain_speed, "chain_speed", 1, nullptr, {}, 0.1},
    {local_window_mb, "local_window_mb", 12, nullptr, {}, 1},
    {one_pass_window_mb, "one_pass_window_mb", 18, nullptr, local_window_mb, 0.5},
    {chain_window_mb, "chain_window_mb", 20, nullptr, local_window_mb, 1},
    {local_overlap, "local_overlap", 0.3, nullptr, {}, 1.5},
    {local_hop_ll_us, "local_hop_ll_us", 1, nullptr, {}, 0.9},
    {local_hop_ll128_us, "local_hop_ll128_us", 2.3, nullptr, local_hop_ll_us, 0.5},
    {local_hop_simple_us, "local_hop_simple_us", 7, nullptr, local_hop_ll128_us, 0.6},
    {local_pair_gbs, "local_pair_gbs", 0.9, local, local_gbs, 0.15},
    {local_pairs_gbs, "local_pairs_gbs", 0.88, local, local_pair_gbs, 0.7},
    {local_pair_channel_gbs, "local_pair_channel_gbs", 20, nullptr, {}, 0.3},
    {local_pair_us, "local_pair_us", 8, nullptr, kernel_us, 0.8},
    {local_pair_window_mb, "local_pair_window_mb", 17, nullptr, local_window_mb, 1},
    {nvls_us, "nvls_us", 28, nullptr, {}, 0.5},
    {nvls_gbs, "nvls_gbs", 0.77, local, local_gbs, 0.15},
    {nvls_window_mb, "nvls_window_mb", 22, nullptr, local_window_mb, 0.8},
    {network_gbs, "network_gbs", 0.98, nic, {}, 0.5},
    {network_ll_gbs, "network_ll_gbs", 0.05, nic, {}, 1},
    {network_ll128_gbs, "network_ll128_gbs", 0.92, nic, network_gbs, 0.1},
    {through_node_gbs, "through_node_gbs", 0.85, local, local_gbs, 0.15},
    {network_overlap, "network_overlap", 0.7, nullptr, {}, 1.2},
    {tree_hop_ll_us, "tree_hop_ll_us", 8, nullptr, {}, 1.2},
    {tree_hop_ll128_us, "tree_hop_ll128_us", 16, nullptr, tree_hop_ll_us, 0.5},
    {tree_hop_simple_us, "tree_hop_simple_us", 28, nullptr, tree_hop_ll128_us, 0.5},
    {tree_jitter, "tree_jitter", 0.01, nullptr, {}, 0.25},
    {spine_us, "spine_us", 1, nullptr, {}, 0.8},
    {ring_hop_ll_us, "ring_hop_ll_us", 5, nullptr, tree_hop_ll_us, 0.55},
    {ring_hop_ll128_us, "ring_hop_ll128_us", 10, nullptr, tree_hop_ll128_us, 0.5},
    {ring_hop_simple_us, "ring_hop_simple_us", 22, nullptr, tree_hop_simple_us, 0.5},
    {ring_step_ll_us, "ring_step_ll_us", 1.5, nullptr, tree_hop_ll_us, 0.8},
    {ring_step_ll128_us, "ring_step_ll128_us", 4.5, nullptr, tree_hop_ll128_us, 0.8},
    {ring_step_simple_us, "ring_step_simple_us", 7.5, nullptr, ring_step_ll128_us, 0.6},
    {tree_ll_gbs, "tree_ll_gbs", 0.045, nic, network_ll_gbs, 0.6},
    {tree_ll128_gbs, "tree_ll128_gbs", 0.85, nic, network_gbs, 0.2},
    {tree_simple_gbs, "tree_simple_gbs", 0.9, nic, network_gbs, 0.2},
    {tree_local_gbs, "tree_local_gbs", 0.42, local, local_gbs, 0.3},
    {tree_inner_speed, "tree_inner_speed", 0.87, nullptr, {}, 0.12},
    {tree_channel_ll_gbs, "tree_channel_ll_gbs", 1.5, nullptr, {}, 0.8},
    {tree_channel_ll128_gbs, "tree_channel_ll128_gbs", 0.65, nic, network_gbs, 0.7},
    {tree_channel_simple_gbs, "tree_channel_simple_gbs", 0.75, nic, tree_channel_ll128_gbs, 0.5},
    {tree_window_ll_mb, "tree_window_ll_mb", 0.07, nullptr, {}, 0.7},
    {tree_window_ll128_mb, "tree_window_ll128_mb", 2, nullptr, {}, 0.6},
    {tree_window_simple_mb, "tree_window_simple_mb", 1.5, nullptr, tree_window_ll128_mb, 0.5},
    {nvls_tree_hop_us, "nvls_tree_hop_us", 28, nullptr, tree_hop_simple_us, 0.6},
    {nvls_tree_gbs, "nvls_tree_gbs", 0.9, nic, network_gbs, 0.2},
    {nvls_tree_window_mb, "nvls_tree_window_mb", 60, nullptr, {}, 1},
    {network_pairs_gbs, "network_pairs_gbs", 0.88, nic, network_gbs, 0.3},
    {network_peer_gbs, "network_peer_gbs", 0.5, nic, network_gbs, 0.5},
    {network_pair_us, "network_pair_us", 14, nullptr, tree_hop_ll_us, 1},
    {network_peer_us, "network_peer_us", 3.5, nullptr, tree_hop_ll_us, 0.8},
    {network_inline_us, "network_inline_us", 0.3, nullptr, network_peer_us, 2},
    {network_pair_window_mb, "network_pair_window_mb", 1, nullptr, {}, 1.5},
    {network_pairs_overlap, "network_pairs_overlap", 0.2, nullptr, {}, 1},
    {own_launch_us, "own_launch_us", default_costs.launch_us, nullptr, kernel_us, 1.5},
    {own_step_us, "own_step_us", default_costs.step_us, nullptr, local_hop_ll_us, 1.5},
    {own_fence_us, "own_fence_us", default_costs.fence_us, nullptr, own_step_us, 0.5},
    {own_message_us, "own_message_us", default_costs.network_message_us, nullptr, tree_hop_ll_us, 1.5},
    {own_copy_gbs, "own_copy_gbs", default_costs.block_copy_gbs, nullptr, {}, 1},
    {own_reduce_gbs, "own_reduce_gbs", default_costs.block_reduce_gbs, nullptr, own_copy_gbs, 0.5},
    {own_local_speed, "own_local_speed", default_costs.local_speed, nullptr, local_gbs, 0.5},
    {own_switch_speed, "own_switch_speed", default_costs.switch_speed, nullptr, nvls_gbs, 0.5},
    {own_network_speed, "own_network_speed", default_costs.network_speed, nullptr, network_gbs, 0.5},
};

constexpr bool is_in_order() {
  for (int i = 0; i < parameter_count; ++i) {
    const ParameterInfo& info = parameters[i];
    if (static_cast<int>(info.parameter) != i || info.parent >= info.parameter) return false;
  }
  return true;
}
static_assert(is_in_order());

// The slowest link between a GPU and the network.
double rail_gbs(const Topology& topology, int gpu) {
  std::vector<LinkId> path;
  topology.route_by_nics(gpu, topology.nic_of(gpu), gpu, topology.nic_of(gpu), path);
  double gbs = topology.link(path[0]).payload_gbs();
  for (const LinkId link : path) gbs = std::min(gbs, topology.link(link).payload_gbs());
  return gbs;
}

}  // namespace

Hardware Hardware::of(const Topology& topology) {
  const int domain_nodes = topology.network().nvlink_domain_nodes;
  const Topology domain = topology.with_nodes(domain_nodes);
  const GpuFacts* facts = gpu_in_product_name(topology.gpu().name);
  Hardware hardware{.architecture = facts != nullptr ? facts->architecture : 0,
                    .has_nvlink = topology.nvlink_pairs() > 0 || domain_nodes > 1,
                    .has_nvswitch = !devices_of_kind(topology.blueprint(), ComponentKind::nvswitch).empty(),
                    .gpus_per_node = topology.gpus_per_node(),
                    .nics_per_node = topology.gpus_per_node(),
                    .memory_gbs = topology.gpu().memory_bandwidth_gbs,
                    .network = topology.network()};
  hardware.local_gbs = std::min(Layout::of(domain, domain.total_gpus()).ring_gbs, hardware.memory_gbs);
  hardware.nic_gbs =
      usual_port_gbs(pcie_gbs(facts != nullptr ? facts->pcie_generation : 4)) * efficiency(LinkKind::network);
  if (topology.nics_per_node() == 0) return hardware;
  std::set<int> nics;
  hardware.nic_gbs = rail_gbs(topology, 0);
  for (int gpu = 0; gpu < hardware.gpus_per_node; ++gpu) {
    nics.insert(topology.nic_of(gpu));
    hardware.nic_gbs = std::min(hardware.nic_gbs, rail_gbs(topology, gpu));
  }
  hardware.nics_per_node = nics.size();
  return hardware;
}

std::span<const ParameterInfo> all_parameters() { return parameters; }

std::string_view unit_of(const ParameterInfo& info) {
  if (info.name.ends_with("_us")) return "us";
  if (info.name.ends_with("_gbs")) return "GB/s";
  if (info.name.ends_with("_kb")) return "kB";
  return info.name.ends_with("_mb") ? "MB" : "";
}

Values usual_values(const Hardware& hardware) {
  Values values;
  for (const ParameterInfo& info : parameters)
    values[info.parameter] = info.usual * (info.scale != nullptr ? hardware.*info.scale : 1);
  return values;
}

Costs costs_of(const Values& values) {
  return {.launch_us = values[own_launch_us],
          .step_us = values[own_step_us],
          .fence_us = values[own_fence_us],
          .network_message_us = values[own_message_us],
          .block_copy_gbs = values[own_copy_gbs],
          .block_reduce_gbs = values[own_reduce_gbs],
          .local_speed = values[own_local_speed],
          .network_speed = values[own_network_speed],
          .switch_speed = values[own_switch_speed]};
}

}  // namespace lockstep::timing
