#include "workload/link_loads.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

namespace lockstep::workload {
namespace {

// SplitMix64's finaliser.
std::uint64_t mixed(std::uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

}  // namespace

LinkLoads::LinkLoads(const Cluster& cluster, const Topology& topology, const timing::Conditions& conditions,
                     int hashed_flows)
    : cluster_(cluster),
      topology_(topology),
      fabric_(topology, conditions, topology.nodes()),
      hashed_flows_(hashed_flows),
      first_uplink_(topology.nodes() * topology.links_per_node()) {
  if (hashed_flows > 0 && topology.links() > first_uplink_) {
    const double port_gbs = topology.link(topology.links_per_node() - 1).bandwidth_gbs;
    ports_ = static_cast<int>(
        std::clamp(std::round(topology.link(first_uplink_).bandwidth_gbs / port_gbs), 1.0, 4096.0));
  }
  us_per_byte_.resize(first_uplink_ + std::size_t{1} * (topology.links() - first_uplink_) * ports_);
  last_group_.resize(us_per_byte_.size());
}

const std::vector<RingOrder>& LinkLoads::rings_of(std::span<const int> gpus) {
  const int span = topology_.gpus_per_domain();
  std::vector<int> seats;
  int domain = 0;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    if (i > 0 && gpus[i] / span != gpus[i - 1] / span) ++domain;
    seats.push_back(domain * span + gpus[i] % span);
  }
  const auto [entry, is_new] = rings_.try_emplace(seats);
  if (is_new) entry->second = Layout::of(topology_, seats).rings;
  return entry->second;
}

std::vector<int> LinkLoads::add(const Pattern& pattern, std::span<const int> gpus,
                                std::span<const int> place) {
  ++group_;
  std::vector<int> placed;
  for (const int gpu : gpus) placed.push_back(place.empty() ? gpu : place[gpu]);
  const int size = static_cast<int>(gpus.size());
  if (pattern.kind == Pattern::Kind::message) {
    send(placed[0], placed[1], 1);
  } else if (pattern.kind != Pattern::Kind::ring) {
    add_pairs(pattern, placed);
  } else {
    const std::vector<RingOrder>& rings = rings_of(gpus);
    for (int channel = 0; channel < std::ssize(rings); ++channel) {
      for (int at = 0; at < size; ++at) {
        send(placed[rings[channel].rank_at(at)], placed[rings[channel].rank_at((at + 1) % size)],
             1.0 / static_cast<double>(rings.size()), channel);
      }
    }
  }
  return std::exchange(loaded_, {});
}

void LinkLoads::add_pairs(const Pattern& pattern, std::span<const int> gpus) {
  const auto size = static_cast<double>(gpus.size());
  const int node_gpus = topology_.gpus_per_node();
  for (const int expert : gpus) {
    const double bytes = (expert == gpus[0] ? pattern.skew : (size - pattern.skew) / (size - 1)) / size;
    for (const int token : gpus) {
      const auto [from, to] =
          pattern.kind == Pattern::Kind::dispatch ? std::pair(token, expert) : std::pair(expert, token);
      // NCCL reaches the receiver's rail by NVLink where it can.
      const int on_rail = from - from % node_gpus + to % node_gpus;
      const bool relays = cluster_.library == timing::Library::nccl && on_rail != from &&
                          from / topology_.gpus_per_domain() != to / topology_.gpus_per_domain() &&
                          topology_.has_nvlink(from, on_rail);
      if (relays) send(from, on_rail, bytes);
      send(relays ? on_rail : from, to, bytes, from);
    }
  }
}

// A flow keeps to one spine switch, so it has the same port at both leaves.
void LinkLoads::send(int from, int to, double bytes, int channel) {
  path_.clear();
  fabric_.route(from, to, path_);
  for (const timing::Resource link : path_) {
    const double busy_us = bytes * fabric_.us_per_byte(link);
    if (link < first_uplink_ || ports_ == 1) {
      load(link, busy_us);
      continue;
    }
    const std::uint64_t connection = mixed(mixed(mixed(mixed(cluster_.seed) + from) + to) + channel);
    for (int flow = 0; flow < hashed_flows_; ++flow) {
      load(first_uplink_ + (link - first_uplink_) * ports_ +
               static_cast<int>(mixed(connection + flow) % ports_),
           busy_us * ports_ / hashed_flows_);
    }
  }
}

void LinkLoads::load(int link, double us_per_byte) {
  us_per_byte_[link] += us_per_byte;
  if (std::exchange(last_group_[link], group_) != group_) loaded_.push_back(link);
}

void LinkLoads::clear(std::span<const int> links) {
  for (const int link : links) us_per_byte_[link] = 0;
}

std::string LinkLoads::name(int link) const {
  if (link < first_uplink_ || ports_ == 1) return topology_.link_name(link);
  const int uplink = link - first_uplink_;
  return fmt::format("{}, port {}", topology_.link_name(first_uplink_ + uplink / ports_), uplink % ports_);
}

}  // namespace lockstep::workload
