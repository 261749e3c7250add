// What transfers compete for: the topology's directed links and each GPU's memory.
#pragma once

#include <string>
#include <vector>

#include "timing/conditions.h"

namespace lockstep::timing {

using Resource = int;

// With a period of fewer nodes than the topology has, a resource stands for itself and for its like in every
// later period.
class Fabric {
 public:
  Fabric(const Topology& topology, const Conditions& conditions, int period_nodes);

  int resources() const { return us_per_byte_.size(); }
  Resource memory_of(int gpu) const { return links_ + gpu % gpus_; }
  double us_per_byte(Resource resource) const { return us_per_byte_[resource]; }  // Infinite if it is dead.
  std::string name(Resource resource) const;

  // Appends the links from one GPU to another, and returns their latency. An Error if all ways are dead.
  double route(int from, int to, std::vector<Resource>& resources);

 private:
  Resource resource_of(LinkId link) const;
  LinkId link_of(Resource resource) const;
  bool path_is_alive() const;
  void find_detour(int from, int to);

  Topology topology_;
  double network_message_us_;
  int first_uplink_;  // In the topology.
  int node_links_;    // In one period, as are the next two.
  int links_;
  int gpus_;
  std::vector<double> us_per_byte_;
  std::vector<float> latency_us_;
  std::vector<bool> is_network_;
  std::vector<std::vector<LinkId>> host_detours_;  // By GPU of a node, if messages are staged on the host.
  std::vector<LinkId> path_;
};

}  // namespace lockstep::timing
