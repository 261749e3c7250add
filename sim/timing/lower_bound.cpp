#include "timing/lower_bound.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "timing/fabric.h"
#include "topology/blueprint.h"

namespace lockstep::timing {
namespace {

using Ranks = std::vector<int>;       // Ascending.
using InOut = std::array<double, 2>;  // Into a group of ranks, and out of it.

InOut pairwise_elements(const Call& call, int ranks, const Ranks& group) {
  const auto is_outside = [&](int rank) { return !std::binary_search(group.begin(), group.end(), rank); };
  InOut total{};
  for (const int rank : group) {
    if (call.collective == Collective::send_recv) {
      total[0] += is_outside(send_recv_source(call, ranks, rank)) ? call.count : 0;
      total[1] += is_outside(send_recv_target(call, ranks, rank)) ? call.count : 0;
      continue;
    }
    for (int other = 0; other < ranks; ++other) {
      if (!is_outside(other)) continue;
      total[0] += block_elements(call, ranks, rank, Side::output, other);
      total[1] += block_elements(call, ranks, rank, Side::input, other);
    }
  }
  return total;
}

// The elements that must cross the edge of a group that is not all the ranks.
InOut crossing_elements(const Call& call, int ranks, const Ranks& group) {
  if (call.collective == Collective::send_recv || call.collective == Collective::all_to_all_v)
    return pairwise_elements(call, ranks, group);
  const double count = call.count;
  double inside = count * group.size();
  double outside = count * ranks - inside;
  if (has_counts(call.collective)) {
    inside = outside = 0;
    for (int rank = 0; rank < ranks; ++rank)
      (std::binary_search(group.begin(), group.end(), rank) ? inside : outside) += call.counts[rank];
  }
  const bool holds_root = std::binary_search(group.begin(), group.end(), call.root);
  switch (regular_form(call.collective)) {
    case Collective::all_reduce:
      return {count, count};
    case Collective::reduce:
      return holds_root ? InOut{count, 0} : InOut{0, count};
    case Collective::broadcast:
      return holds_root ? InOut{0, count} : InOut{count, 0};
    case Collective::all_gather:
      return {outside, inside};
    case Collective::reduce_scatter:
      return {inside, outside};
    case Collective::gather:
      return holds_root ? InOut{outside, 0} : InOut{0, inside};
    case Collective::scatter:
      return holds_root ? InOut{0, outside} : InOut{inside, 0};
    case Collective::all_to_all:
      return {outside * group.size(), outside * group.size()};
    default:
      return {0, 0};
  }
}

using Devices = std::vector<bool>;  // A part of a node, by place in the blueprint.

// Each CPU and PCIe switch, with all that hangs below it.
std::vector<Devices> branches_of(const Blueprint& blueprint) {
  const int size = blueprint.devices.size();
  std::vector<int> order = devices_of_kind(blueprint, ComponentKind::cpu);
  std::vector<int> parent(size, -1);
  for (const int cpu : order) parent[cpu] = cpu;
  for (std::size_t next = 0; next < order.size(); ++next) {
    const int above = order[next];
    for (const Cable& cable : blueprint.cables) {
      if (cable.kind == LinkKind::nvlink || cable.kind == LinkKind::xgmi) continue;
      const int below = cable.first == above ? cable.second : cable.second == above ? cable.first : above;
      // An NVSwitch may lead to other nodes, by links that are not this node's.
      if (parent[below] >= 0 || blueprint.devices[below].kind == ComponentKind::nvswitch) continue;
      parent[below] = above;
      order.push_back(below);
    }
  }
  std::vector<Devices> branches;
  for (const int top : order) {
    const ComponentKind kind = blueprint.devices[top].kind;
    if (kind != ComponentKind::cpu && kind != ComponentKind::pcie_switch) continue;
    Devices& branch = branches.emplace_back(size);
    for (const int device : order) branch[device] = device == top || branch[parent[device]];
  }
  return branches;
}

class Cuts {
 public:
  Cuts(const Topology& topology, const Conditions& conditions)
      : topology_(topology), fabric_(topology, conditions, topology.nodes()) {}

  bool holds(const Devices& part, int gpu) const { return part[gpus_[gpu % gpus_.size()]]; }

  // In bytes per microsecond. A node's links are each cable's two, and then each NIC's two.
  InOut around_part(int node, const Devices& part) const {
    InOut rate{};
    LinkId forward = node * topology_.links_per_node();
    for (const Cable& cable : topology_.blueprint().cables) {
      if (part[cable.first] && !part[cable.second]) add(rate, forward + 1, forward);
      if (part[cable.second] && !part[cable.first]) add(rate, forward, forward + 1);
      forward += 2;
    }
    for (const int nic : nics_) {
      if (part[nic]) add(rate, forward + 1, forward);
      forward += 2;
    }
    return rate;
  }

  InOut around_gpu(int gpu) const {
    Devices alone(topology_.blueprint().devices.size());
    alone[gpus_[gpu % gpus_.size()]] = true;
    return around_part(topology_.node_of(gpu), alone);
  }

  // The nodes under one leaf switch, or with rails under one leaf of each rail.
  InOut around_leaves(int group) const {
    const int links = 2 * (topology_.network().rails ? topology_.nics_per_node() : 1);
    const LinkId first = topology_.nodes() * topology_.links_per_node() + group * links;
    InOut rate{};
    for (LinkId up = first; up < first + links; up += 2) add(rate, up + 1, up);
    return rate;
  }

  InOut around_domain(int domain) const {
    const int size = topology_.network().nvlink_domain_nodes;
    InOut rate{};
    for (int node = domain * size; node < std::min((domain + 1) * size, topology_.nodes()); ++node) {
      const LinkId end = (node + 1) * topology_.links_per_node();
      for (LinkId up = end - 2 * topology_.nics_per_node(); up < end; up += 2) add(rate, up + 1, up);
    }
    return rate;
  }

 private:
  void add(InOut& rate, LinkId in, LinkId out) const {
    rate[0] += 1 / fabric_.us_per_byte(in);
    rate[1] += 1 / fabric_.us_per_byte(out);
  }

  const Topology& topology_;
  Fabric fabric_;
  std::vector<int> gpus_ = devices_of_kind(topology_.blueprint(), ComponentKind::gpu);
  std::vector<int> nics_ = devices_of_kind(topology_.blueprint(), ComponentKind::nic);
};

}  // namespace

double lower_bound_us(const Call& call, const Topology& topology, std::span<const int> gpu_of_rank,
                      const Conditions& conditions) {
  const int ranks = gpu_of_rank.size();
  std::map<int, Ranks> by_gpu, by_node, by_domain, by_leaf;
  for (int rank = 0; rank < ranks; ++rank) {
    by_gpu[gpu_of_rank[rank]].push_back(rank);
    by_node[topology.node_of(gpu_of_rank[rank])].push_back(rank);
    by_leaf[topology.node_of(gpu_of_rank[rank]) / topology.network().nodes_per_leaf].push_back(rank);
    by_domain[gpu_of_rank[rank] / topology.gpus_per_domain()].push_back(rank);
  }
  double element_us = 0;  // The bound, were elements one byte each.
  const auto cross = [&](const Ranks& group, const InOut& rate) {
    if (group.empty() || std::ssize(group) == ranks) return;
    const InOut elements = crossing_elements(call, ranks, group);
    for (const int way : {0, 1}) {
      if (elements[way] > 0) element_us = std::max(element_us, elements[way] / rate[way]);
    }
  };
  const Cuts cuts(topology, conditions);
  for (const auto& [gpu, group] : by_gpu) {
    double elements = 0;
    for (const int rank : group) {
      for (const Side side : {Side::input, Side::output})
        elements += buffer_elements(call, ranks, rank, side);
    }
    element_us = std::max(element_us, elements * 1e-3 / topology.gpu().memory_bandwidth_gbs);
    cross(group, cuts.around_gpu(gpu));
  }
  for (const auto& [domain, group] : by_domain) cross(group, cuts.around_domain(domain));
  for (const Devices& branch : branches_of(topology.blueprint())) {
    for (auto [node, group] : by_node) {
      std::erase_if(group, [&](int rank) { return !cuts.holds(branch, gpu_of_rank[rank]); });
      cross(group, cuts.around_part(node, branch));
    }
  }
  // NVLink would go round the spine if a domain had nodes under two leaves.
  if (by_leaf.size() > 1 && topology.network().nodes_per_leaf % topology.network().nvlink_domain_nodes == 0) {
    for (const auto& [leaf, group] : by_leaf) cross(group, cuts.around_leaves(leaf));
  }
  return element_us * size_of(call.type);
}

// Nodes are alike, so some of the quickest routes start on the first.
double chain_bound_us(const Chain& chain, const Topology& topology, std::span<const int> gpus) {
  if (chain.hops == 0) return 0;
  const auto domain_of = [&](int gpu) { return gpu / topology.gpus_per_domain(); };
  double any_us = HUGE_VAL;
  double network_us = HUGE_VAL;
  std::vector<LinkId> path;
  for (const int from : gpus) {
    if (topology.node_of(from) > topology.node_of(gpus[0])) break;
    for (const int to : gpus) {
      if (to == from) continue;
      topology.route(from, to, path);
      double latency_us = 0;
      for (const LinkId link : path) latency_us += topology.link(link).latency_us;
      any_us = std::min(any_us, latency_us);
      if (domain_of(to) != domain_of(from)) network_us = std::min(network_us, latency_us);
    }
  }
  return chain.hops * any_us + (chain.network_hops > 0 ? chain.network_hops * (network_us - any_us) : 0);
}

}  // namespace lockstep::timing
