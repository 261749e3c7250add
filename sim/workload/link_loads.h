// Follows a group's bytes over the cluster's links.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "lockstep/layout.h"
#include "timing/fabric.h"
#include "workload/cluster.h"

namespace lockstep::workload {

// Who sends how much to whom, for each byte of a call.
struct Pattern {
  enum class Kind : std::uint8_t {
    ring,      // One byte from each rank to the next, over the layout's rings.
    dispatch,  // An all-to-all of one byte from each rank.
    combine,   // The same, backwards.
    message,   // One byte from the first rank to the second.
  };

  Kind kind = Kind::ring;
  double skew = 1;  // What the first rank gets of a dispatch, over the mean.
};

class LinkLoads {
 public:
  // With `hashed_flows`, each of a leaf's uplinks counts as a link of its own.
  LinkLoads(const Cluster& cluster, const Topology& topology, const timing::Conditions& conditions,
            int hashed_flows);

  // `gpus` are as the job's ranks would have them in order, and `place` gives where each really is, if
  // elsewhere. Returns the links that it loads.
  std::vector<int> add(const Pattern& pattern, std::span<const int> gpus, std::span<const int> place = {});

  double us_per_byte(int link) const { return us_per_byte_[link]; }  // For all that was added.
  void clear(std::span<const int> links);
  std::string name(int link) const;

 private:
  const std::vector<RingOrder>& rings_of(std::span<const int> gpus);
  void add_pairs(const Pattern& pattern, std::span<const int> gpus);
  void send(int from, int to, double bytes, int channel = 0);
  void load(int link, double us_per_byte);

  const Cluster& cluster_;
  Topology topology_;
  timing::Fabric fabric_;
  int hashed_flows_;
  int first_uplink_;
  int ports_ = 1;                                             // Of each leaf, to the spine.
  std::map<std::vector<int>, std::vector<RingOrder>> rings_;  // By the GPUs' places in their NVLink domains.
  std::vector<double> us_per_byte_;
  std::vector<int> last_group_;  // By link.
  int group_ = 0;
  std::vector<int> loaded_;  // By the group in hand.
  std::vector<timing::Resource> path_;
};

}  // namespace lockstep::workload
