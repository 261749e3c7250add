// The physical quantities that describe a machine, beyond its topology.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <span>
#include <string_view>

#include "calibration/logs/log.h"
#include "lockstep/call.h"
#include "timing/conditions.h"

namespace lockstep::timing {

// Those that come in threes are for NCCL's protocols, in the order of `Protocol`. docs/simulator.md says what
// each is.
// clang-format off
enum class Parameter {
  launch_us, launch_peer_us, launch_channel_us, kernel_us,
  channel_kb, ring_channel_kb, channels_per_nic, empty_hop_saving, empty_hop_kb, empty_network_hop_saving, empty_network_hop_kb,
  local_gbs, local_ll_gbs, local_ll128_gbs, gather_speed, scatter_speed, chain_speed,
  local_window_mb, one_pass_window_mb, chain_window_mb, local_overlap,
  local_hop_ll_us, local_hop_ll128_us, local_hop_simple_us,
  local_pair_gbs, local_pairs_gbs, local_pair_channel_gbs, local_pair_us, local_pair_window_mb,
  nvls_us, nvls_gbs, nvls_window_mb,
  network_gbs, network_ll_gbs, network_ll128_gbs, through_node_gbs, network_overlap,
  tree_hop_ll_us, tree_hop_ll128_us, tree_hop_simple_us, tree_jitter, spine_us,
  ring_hop_ll_us, ring_hop_ll128_us, ring_hop_simple_us,
  ring_step_ll_us, ring_step_ll128_us, ring_step_simple_us,
  tree_ll_gbs, tree_ll128_gbs, tree_simple_gbs, tree_local_gbs, tree_inner_speed,
  tree_channel_ll_gbs, tree_channel_ll128_gbs, tree_channel_simple_gbs,
  tree_window_ll_mb, tree_window_ll128_mb, tree_window_simple_mb,
  nvls_tree_hop_us, nvls_tree_gbs, nvls_tree_window_mb,
  network_pairs_gbs, network_peer_gbs, network_pair_us, network_peer_us, network_inline_us,
  network_pair_window_mb, network_pairs_overlap,
  own_launch_us, own_step_us, own_fence_us, own_message_us, own_copy_gbs, own_reduce_gbs,
  own_local_speed, own_switch_speed, own_network_speed,
};
// clang-format on
inline constexpr int parameter_count = static_cast<int>(Parameter::own_network_speed) + 1;

using ParameterSet = std::bitset<parameter_count>;

struct Values {
  double& operator[](Parameter parameter) { return all[static_cast<int>(parameter)]; }
  double operator[](Parameter parameter) const { return all[static_cast<int>(parameter)]; }

  std::array<double, parameter_count> all{};
};

// What is known of a machine's links before any measurement. Rates are of payload.
struct Hardware {
  static Hardware of(const Topology& topology);

  int architecture = 0;  // NCCL's "sm"; 0 if unknown.
  bool has_nvlink = false;
  bool has_nvswitch = false;
  int gpus_per_node = 1;
  int nics_per_node = 1;  // That some GPU sends by.
  double local_gbs = 0;   // What a GPU can send round rings inside an NVLink domain or node.
  double nic_gbs = 0;
  double memory_gbs = 0;

  Network network;
};

// What NCCL gets of those links for one collective on one job, which has the first GPUs of each node.
struct JobLinks {
  // The topology must have the job's nodes. Of the call, only its collective, root and shift count.
  static JobLinks of(const Topology& topology, const Hardware& hardware, const JobShape& job,
                     const Call& call);

  double ring_share = 1;  // The part of `local_gbs` that rings through the job's GPUs have.
  double nics = 1;        // The NICs' worth of bandwidth between the smallest NVLink domain and the network.
  // Where ranks send to each other in pairs: the blocks on the busiest link between GPUs, were its rate
  // `local_gbs`, and on the busiest on the way to the network, were its rate `nic_gbs`.
  double local_blocks = 0;
  double network_blocks = 0;
  double local_hop_us = 0;  // The latency of the links alone.
  double network_hop_us = 0;
};

struct ParameterInfo {
  Parameter parameter;
  std::string_view name;
  double usual;  // In its unit, or as a part of `scale`.
  double Hardware::*scale;
  // Where logs say nothing of it, it keeps its usual ratio to its parent, which comes earlier in the list.
  std::optional<Parameter> parent;
  double spread;  // The standard deviation of the logarithm of that ratio, between machines.
};

std::span<const ParameterInfo> all_parameters();  // In the order of the enumeration.
std::string_view unit_of(const ParameterInfo& info);

Values usual_values(const Hardware& hardware);
Costs costs_of(const Values& values);

}  // namespace lockstep::timing
