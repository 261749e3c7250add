#include "timing/fabric.h"

#include <algorithm>
#include <cmath>

#include "topology/blueprint.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

// By device: the links from it up to its CPU. Cable c is link 2c from its first device, and link 2c+1 back.
std::vector<std::vector<LinkId>> ways_to_cpus(const Blueprint& blueprint) {
  std::vector<std::vector<LinkId>> ways(blueprint.devices.size());
  std::vector<int> order = devices_of_kind(blueprint, ComponentKind::cpu);
  for (std::size_t next = 0; next < order.size(); ++next) {
    for (LinkId link = 0; link < 2 * std::ssize(blueprint.cables); ++link) {
      const Cable& cable = blueprint.cables[link / 2];
      const auto [below, above] =
          link % 2 == 0 ? std::pair(cable.first, cable.second) : std::pair(cable.second, cable.first);
      if (above != order[next] || is_gpu_fabric(cable.kind) || std::ranges::count(order, below) > 0) continue;
      ways[below] = ways[above];
      ways[below].push_back(link);
      order.push_back(below);
    }
  }
  return ways;
}

// By GPU of a node: what a visit to the host's memory adds to the way between it and its NIC. That is both
// directions of the links which the two share on their ways to the CPU.
std::vector<std::vector<LinkId>> host_detours_of(const Topology& topology) {
  const std::vector<std::vector<LinkId>> ways = ways_to_cpus(topology.blueprint());
  const std::vector<int> nics = devices_of_kind(topology.blueprint(), ComponentKind::nic);
  std::vector<std::vector<LinkId>> detours;
  for (const int gpu : devices_of_kind(topology.blueprint(), ComponentKind::gpu)) {
    const std::vector<LinkId>& from_nic = ways[nics[topology.nic_of(detours.size())]];
    std::vector<LinkId>& detour = detours.emplace_back();
    for (const LinkId link : ways[gpu]) {
      if (std::ranges::count(from_nic, link) > 0) detour.insert(detour.end(), {link, link ^ 1});
    }
  }
  return detours;
}

}  // namespace

Fabric::Fabric(const Topology& topology, const Conditions& conditions, int period_nodes)
    : topology_(topology),
      network_message_us_(conditions.costs.network_message_us),
      first_uplink_(topology.nodes() * topology.links_per_node()),
      node_links_(period_nodes * topology.links_per_node()),
      links_(node_links_ + (topology.links() - first_uplink_) / (topology.nodes() / period_nodes)),
      gpus_(period_nodes * topology.gpus_per_node()) {
  const Costs& costs = conditions.costs;
  for (Resource resource = 0; resource < links_; ++resource) {
    const Link link = topology.link(link_of(resource));
    const bool is_network = link.kind == LinkKind::network;
    us_per_byte_.push_back(1e-3 / link.payload_gbs() /
                           (is_network ? costs.network_speed : costs.local_speed));
    latency_us_.push_back(link.latency_us);
    is_network_.push_back(is_network);
  }
  us_per_byte_.resize(links_ + gpus_, 1e-3 / topology.gpu().memory_bandwidth_gbs);
  for (const auto& [link, speed] : conditions.links) {
    double& cost = us_per_byte_[resource_of(link)];
    cost = speed > 0 ? cost / speed : HUGE_VAL;
  }
  if (conditions.stages_on_host && topology.nics_per_node() > 0) host_detours_ = host_detours_of(topology);
}

Resource Fabric::resource_of(LinkId link) const {
  if (node_links_ == first_uplink_) return link;
  return link < first_uplink_ ? link % node_links_
                              : node_links_ + (link - first_uplink_) % (links_ - node_links_);
}

LinkId Fabric::link_of(Resource resource) const {
  return resource < node_links_ ? resource : resource - node_links_ + first_uplink_;
}

std::string Fabric::name(Resource resource) const {
  if (resource < links_) return topology_.link_name(link_of(resource));
  const int gpu = resource - links_;
  return fmt::format("node{}/gpu{} memory", topology_.node_of(gpu), gpu % topology_.gpus_per_node());
}

bool Fabric::path_is_alive() const {
  return std::none_of(path_.begin(), path_.end(),
                      [&](LinkId link) { return std::isinf(us_per_byte_[resource_of(link)]); });
}

// Tries every pair of NICs, starting with the GPUs' own and their neighbours.
void Fabric::find_detour(int from, int to) {
  const int nics = topology_.nics_per_node();
  for (int skew = 0; skew < nics; ++skew) {
    for (int shift = 0; shift < nics; ++shift) {
      topology_.route_by_nics(from, (topology_.nic_of(from) + shift) % nics, to,
                              (topology_.nic_of(to) + shift + skew) % nics, path_);
      if (path_is_alive()) return;
    }
  }
  refuse("dead links cut every way from GPU {} to GPU {}, so the call would hang", from, to);
}

double Fabric::route(int from, int to, std::vector<Resource>& resources) {
  if (from == to) return 0;
  topology_.route(from, to, path_);
  if (!path_is_alive()) find_detour(from, to);
  const bool crosses_network =
      std::ranges::any_of(path_, [&](LinkId link) -> bool { return is_network_[resource_of(link)]; });
  if (crosses_network && !host_detours_.empty()) {
    for (const int gpu : {from, to}) {
      for (const LinkId link : host_detours_[gpu % host_detours_.size()])
        path_.push_back(topology_.node_of(gpu) * topology_.links_per_node() + link);
    }
    if (!path_is_alive())
      refuse("a dead link cuts GPU {} or GPU {} off from its host's memory, so the call would hang", from,
             to);
  }
  double latency_us = 0;
  for (const LinkId link : path_) {
    const Resource resource = resources.emplace_back(resource_of(link));
    latency_us += latency_us_[resource];
  }
  return latency_us + (crosses_network ? network_message_us_ : 0);
}

}  // namespace lockstep::timing
