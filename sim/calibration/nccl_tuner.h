// How NCCL chooses its algorithm and protocol: by an estimate of its own, from nominal link rates and
// constants built into it (those of NCCL 2.30). The estimate is often wrong, which is why measured curves
// have bumps.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "calibration/logs/log.h"
#include "calibration/parameters.h"

namespace lockstep::timing {

enum class NcclAlgorithm { ring, tree, nvls, nvls_tree, point_to_point };
enum class Protocol { ll, ll128, simple };

struct NcclChoice {
  std::string name() const;  // "tree/ll128"
  bool operator==(const NcclChoice&) const = default;

  NcclAlgorithm algorithm = NcclAlgorithm::ring;
  Protocol protocol = Protocol::simple;
};

// What NCCL may choose from, and what its network plug-in tells it.
struct NcclSettings {
  // These take NCCL_ALGO's and NCCL_PROTO's lists, such as "Ring,Tree" or "^LL128".
  void set_algorithms(std::string_view list);
  void set_protocols(std::string_view list);
  void force(std::string_view choice);  // "ring", or "ring/ll128".
  std::string algorithm_list() const;
  std::string protocol_list() const;
  bool operator==(const NcclSettings&) const = default;

  std::array<bool, 4> algorithms = {true, true, true, true};
  std::array<bool, 3> protocols = {true, true, true};
  double plugin_latency_us = 0;
  bool ll128_between_nodes = true;  // NCCL turns it off where the way to a NIC leads through a CPU.
  // On the bandwidths that it expects, which vary with its version and with what its graph search finds.
  double ll_factor = 1;
  double ll128_factor = 1;
  double tree_factor = 1;
  double nvls_factor = 1;
};

inline constexpr std::pair<const char*, double NcclSettings::*> estimate_factors[] = {
    {"ll_factor", &NcclSettings::ll_factor},
    {"ll128_factor", &NcclSettings::ll128_factor},
    {"tree_factor", &NcclSettings::tree_factor},
    {"nvls_factor", &NcclSettings::nvls_factor}};

// One collective on one job, as NCCL sees it: an NVLink domain is one node.
struct NcclShape {
  // The topology must have the job's nodes.
  static NcclShape of(const Topology& topology, const Hardware& hardware, const JobShape& job,
                      const Call& call);

  JobShape job;
  Collective collective = Collective::all_reduce;
  int ranks = 1;
  int nodes = 1;
  int gpus = 1;  // Of the largest node.
  JobLinks links;
};

// The part of its rate on two nodes that a tree keeps, once some nodes have two children to reduce.
double inner_node_speed(const Hardware& hardware, int nodes);

// Nothing if the settings leave no algorithm for the collective.
std::optional<NcclChoice> choose_as_nccl(const Hardware& hardware, const NcclSettings& settings,
                                         const NcclShape& shape, double bytes);

}  // namespace lockstep::timing
