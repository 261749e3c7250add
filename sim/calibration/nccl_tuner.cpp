#include "calibration/nccl_tuner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "calibration/logs/benchmark_size.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr std::string_view algorithm_names[] = {"ring", "tree", "nvls", "nvls_tree", "point_to_point"};
constexpr std::string_view protocol_names[] = {"ll", "ll128", "simple"};

void set_list(std::string_view list, std::span<const std::string_view> names, std::span<bool> allowed) {
  const bool excludes = list.starts_with('^');
  std::fill(allowed.begin(), allowed.end(), excludes);
  for (const std::string_view item : split(list.substr(excludes), ',')) {
    const auto known = names.first(allowed.size());
    const auto found = std::find_if(known.begin(), known.end(), [&](auto it) { return same_name(it, item); });
    if (found == known.end())
      refuse("NCCL's model has no {}; use {}", quote(item), join({known.begin(), known.end()}));
    allowed[found - known.begin()] = !excludes;
  }
}

std::string list_of(std::span<const std::string_view> names, std::span<const bool> allowed) {
  std::vector<std::string> items;
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    if (allowed[i]) items.emplace_back(names[i]);
  }
  return join(items, ",");
}

constexpr int most_multicast_heads = 32;  // GPUs of a node through which NVLS can reach the network.

// By protocol.

struct Latencies {
  double base[3], nvlink[3], pcie[3], network[3];
};
constexpr Latencies ring_latencies_us{{6.6, 14, 8.4}, {0.6, 1.9, 3.4}, {1, 2.5, 5.7}, {2.7, 4, 14}};
constexpr Latencies tree_latencies_us{{6.8, 14, 8.4}, {0.6, 1.25, 4}, {1, 1.9, 4}, {5, 8.5, 14}};

// In GB/s. The lists are for one node, two, and more; all but `ll` are for each channel.
struct Generation {
  double ll, channel, nvls_efficiency, ring_ll128, tree_ll128[3], tree[3], nvls_tree[3];
};
constexpr Generation volta{39, 20, 0, 20, {20, 20, 20}, {26.5, 18.5, 10}, {}};
constexpr Generation ampere{87.7, 20, 0, 20, {20, 20, 20}, {24, 23.6, 17.8}, {}};
constexpr Generation hopper{141, 30, 0.85, 36.7, {36.7, 36.7, 29}, {38.7, 41.4, 36}, {0, 57.7, 45.5}};
constexpr Generation blackwell{282, 45, 0.74, 40, {55.6, 31.67, 20}, {70, 42.8, 24}, {0, 96, 80}};

// The tenths of its bandwidth that NCCL expects of a tree, by protocol, for each doubling from 64 bytes.
constexpr std::int8_t tree_tenths[3][23] = {
    {10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10},
    {10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10},
    {9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9}};

const Generation& generation_of(int architecture) {
  if (architecture >= 100) return blackwell;
  if (architecture >= 90) return hopper;
  return architecture >= 80 || architecture == 0 ? ampere : volta;
}

class Tuner {
 public:
  Tuner(const Hardware& hardware, const NcclSettings& settings, const NcclShape& shape, double bytes)
      : hardware_(hardware), settings_(settings), shape_(shape), bytes_(bytes) {}

  // Infinite where the choice does not apply.
  double estimate_us(NcclChoice choice) const {
    const int protocol = static_cast<int>(choice.protocol);
    if (choice.protocol == Protocol::ll128 && !hardware_.has_nvlink && shape_.gpus > 1) return HUGE_VAL;
    if (choice.protocol == Protocol::ll128 && !settings_.ll128_between_nodes && shape_.nodes > 1)
      return HUGE_VAL;
    if (choice.algorithm == NcclAlgorithm::ring) return ring_us(protocol);
    if (collective_ != Collective::all_reduce) return HUGE_VAL;
    if (choice.algorithm == NcclAlgorithm::tree) return tree_us(protocol);
    const bool can_multicast = hardware_.has_nvswitch && generation_.nvls_efficiency > 0 && shape_.gpus > 2;
    if (shape_.nodes > 1 && shape_.gpus > most_multicast_heads) return HUGE_VAL;
    const bool suits_nodes = (choice.algorithm == NcclAlgorithm::nvls) == (shape_.nodes == 1);
    return can_multicast && suits_nodes && choice.protocol == Protocol::simple ? nvls_us() : HUGE_VAL;
  }

 private:
  double transfer_us(double algorithm_gbs) const { return bytes_ / algorithm_gbs / 1e3; }
  double local_hop_us(const Latencies& latencies, int protocol) const {
    return (hardware_.has_nvlink ? latencies.nvlink : latencies.pcie)[protocol];
  }
  double plugin_us(int protocol) const { return settings_.plugin_latency_us * (protocol == 2 ? 2 : 1); }
  double ll_gbs() const { return shape_.nodes == 1 ? generation_.ll : shape_.nodes == 2 ? 39 : 20.4; }
  int tree_depth() const { return std::bit_width<unsigned>(shape_.nodes) - 1; }

  double ring_us(int protocol) const {
    const double limits[] = {
        settings_.ll_factor * std::min(ll_gbs(), bus_gbs_ / 2),
        settings_.ll128_factor * std::min(0.92 * bus_gbs_, channels_ * generation_.ring_ll128), bus_gbs_};
    const double data_us = transfer_us(limits[protocol] / bus_factor(collective_, shape_.ranks));
    const double base_us = ring_latencies_us.base[protocol];
    double local_us = local_hop_us(ring_latencies_us, protocol);
    if (has_root(collective_)) {
      return base_us + data_us +
             (shape_.nodes == 1 ? local_us : shape_.ranks * ring_latencies_us.network[protocol]);
    }
    if (shape_.nodes > 1) local_us = std::max(local_us, protocol == 2 ? 3.0 : 1.0);
    const double network_us =
        (shape_.gpus == 1 ? tree_latencies_us : ring_latencies_us).network[protocol] + plugin_us(protocol);
    const int passes = collective_ == Collective::all_reduce ? 2 : 1;
    const double latency_us =
        base_us + passes * ((shape_.ranks - shape_.nodes) * local_us + (shape_.nodes - 1) * network_us);
    const bool on_plateau =
        protocol == 2 && passes == 2 && shape_.nodes > 1 && bytes_ >= 64 * channels_ * shape_.ranks;
    return data_us + latency_us * (!on_plateau ? 1 : &generation_ == &volta ? 1.9 : 1.4);
  }

  double tree_us(int protocol) const {
    // Between two nodes each NIC carries the data once, not twice.
    const double links_gbs = shape_.nodes == 2 ? std::min(local_gbs_, 2 * bus_gbs_) : bus_gbs_;
    double gbs = std::min(0.92 * links_gbs, channels_ * generation_.tree[scale_]);
    if (protocol == 0) gbs = settings_.ll_factor * std::min(gbs / 3.8, ll_gbs());
    if (protocol == 1)
      gbs = settings_.ll128_factor * std::min(gbs * (shape_.nodes == 1 ? 7.0 / 9 : 120.0 / 128),
                                              channels_ * generation_.tree_ll128[scale_]);
    const int doublings = std::max(std::ilogb(std::max(bytes_, 1.0)) - 6, 0);
    if (doublings < 23) gbs *= tree_tenths[protocol][doublings] / 10.0;
    return tree_latencies_us.base[protocol] + transfer_us(settings_.tree_factor * gbs / 2) +
           2 * ((shape_.gpus - 1) * local_hop_us(tree_latencies_us, protocol) +
                tree_depth() * (tree_latencies_us.network[protocol] + plugin_us(protocol)));
  }

  // There is a channel for each GPU.
  double nvls_us() const {
    const double channel_gbs = std::min(2 * generation_.channel, local_gbs_ * 8 / 9 / shape_.gpus);
    double gbs = 2 * generation_.nvls_efficiency * channel_gbs * (shape_.gpus - 1);
    double latency_us = 25;
    if (shape_.nodes > 1) {
      gbs = std::min(
          {gbs, network_gbs_ * (shape_.nodes == 2 ? 2 : 1), shape_.gpus * generation_.nvls_tree[scale_]});
      latency_us += 2 * tree_depth() * (20.9 + plugin_us(2));
    }
    return latency_us + transfer_us(settings_.nvls_factor * gbs / bus_factor(collective_, shape_.ranks));
  }

  const Hardware& hardware_;
  const NcclSettings& settings_;
  const NcclShape& shape_;
  Collective collective_ = shape_.collective;
  double bytes_;
  const Generation& generation_ = generation_of(hardware_.architecture);
  int scale_ = std::min(shape_.nodes, 3) - 1;
  // NCCL's graph search rounds the links' rates down.
  double local_gbs_ = shape_.gpus > 1 ? 0.9 * hardware_.local_gbs* shape_.links.ring_share : HUGE_VAL;
  double network_gbs_ = 0.98 * hardware_.nic_gbs * shape_.links.nics;
  // Between nodes, one of each GPU's hops is over the network.
  double bus_gbs_ =
      shape_.nodes == 1 ? local_gbs_ : std::min(local_gbs_ / (1 - 1.0 / shape_.gpus), network_gbs_);
  double channels_ = shape_.nodes == 1 ? std::ceil(bus_gbs_ / generation_.channel - 1e-6)
                                       : shape_.links.nics * (hardware_.nic_gbs > 30 ? 2 : 1);
};

}  // namespace

std::string NcclChoice::name() const {
  const std::string_view first = algorithm_names[static_cast<int>(algorithm)];
  if (algorithm > NcclAlgorithm::tree) return std::string(first);
  return fmt::format("{}/{}", first, protocol_names[static_cast<int>(protocol)]);
}

void NcclSettings::set_algorithms(std::string_view list) { set_list(list, algorithm_names, algorithms); }
void NcclSettings::set_protocols(std::string_view list) { set_list(list, protocol_names, protocols); }
std::string NcclSettings::algorithm_list() const { return list_of(algorithm_names, algorithms); }
std::string NcclSettings::protocol_list() const { return list_of(protocol_names, protocols); }

void NcclSettings::force(std::string_view choice) {
  const std::size_t slash = choice.find('/');
  set_algorithms(choice.substr(0, slash));
  if (slash != std::string_view::npos) set_protocols(choice.substr(slash + 1));
  algorithms[3] = algorithms[3] || algorithms[2];  // Between nodes, NVLS goes on as a tree.
}

NcclShape NcclShape::of(const Topology& topology, const Hardware& hardware, const JobShape& job,
                        const Call& call) {
  const int domain_nodes = hardware.network.nvlink_domain_nodes;
  return {.job = job,
          .collective = call.collective,
          .ranks = job.ranks(),
          .nodes = (job.nodes - 1) / domain_nodes + 1,
          .gpus = std::min(job.nodes, domain_nodes) * job.gpus_per_node,
          .links = JobLinks::of(topology, hardware, job, call)};
}

double inner_node_speed(const Hardware& hardware, int nodes) {
  const Generation& generation = generation_of(hardware.architecture);
  return nodes > 2 ? generation.tree[2] / generation.tree[1] : 1;
}

std::optional<NcclChoice> choose_as_nccl(const Hardware& hardware, const NcclSettings& settings,
                                         const NcclShape& shape, double bytes) {
  using enum Collective;
  const Collective collective = shape.collective;
  if (shape.ranks == 1 || collective == all_to_all || collective == gather || collective == scatter ||
      collective == send_recv) {
    return NcclChoice{NcclAlgorithm::point_to_point};
  }
  const Tuner tuner(hardware, settings, shape, bytes);
  std::optional<NcclChoice> best;
  double best_us = HUGE_VAL;
  for (std::size_t algorithm = 0; algorithm < settings.algorithms.size(); ++algorithm) {
    for (std::size_t protocol = 0; protocol < settings.protocols.size(); ++protocol) {
      if (!settings.algorithms[algorithm] || !settings.protocols[protocol]) continue;
      const NcclChoice choice{static_cast<NcclAlgorithm>(algorithm), static_cast<Protocol>(protocol)};
      const double time_us = tuner.estimate_us(choice);
      if (time_us < best_us) best = choice;
      best_us = std::min(best_us, time_us);
    }
  }
  return best;
}

}  // namespace lockstep::timing
