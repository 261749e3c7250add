#include "calibration/nccl_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "calibration/logs/benchmark_size.h"

namespace lockstep::timing {
namespace {

using enum Parameter;

constexpr double most_channels = 32;
// Inside a node, a pair takes more channels only past this much in each.
constexpr double pair_channel_bytes = 16 << 20;
// NICs take so short a message inside its descriptor, so the CPU has to fetch it from the GPU.
constexpr double inline_bytes = 192;

// Two costs together: their sum if they do not overlap, and towards the larger as the overlap grows.
double overlapped(double first, double second, double overlap) {
  const auto [smaller, larger] = std::minmax(first, second);
  if (smaller <= 0) return larger;
  return larger * std::pow(1 + std::pow(smaller / larger, 1 + overlap), 1 / (1 + overlap));
}

// The bytes that fill a pipeline's buffers before it runs at its full rate.
double in_window(double bytes, double window_mb) { return bytes / (1 + bytes / (window_mb * 1e6)); }

double transfer_us(double bytes, double gbs) { return bytes / gbs / 1e3; }

// The messages of a call that each wait for the one before.
struct Hops {
  double local = 0;
  double network = 0;
};

class NcclModel {
 public:
  NcclModel(const Hardware& hardware, const Values& values, const NcclCall& call)
      : hardware_(hardware), values_(values), call_(call) {}

  NcclTime time() {
    double each_us = value(launch_us) + value(launch_channel_us) * channels(most_channels);
    if (shape_.collective == Collective::all_to_all) each_us += shape_.ranks * value(launch_peer_us);
    time_.launch_us = shape_.job.gpus_per_thread * each_us;
    // The host launches the next call while the GPU runs this one.
    time_.time_us = overlapped(time_.launch_us, value(kernel_us) + work_us(), 7);
    // The parameters know nothing of the topology's latencies, which a long chain of quick hops could beat.
    time_.time_us =
        std::max(time_.time_us, hops_.local * links_.local_hop_us + hops_.network * links_.network_hop_us);
    return time_;
  }

 private:
  double work_us() {
    if (shape_.ranks == 1) return time_.local_us = transfer_us(2 * bytes_, hardware_.memory_gbs);
    switch (call_.choice.algorithm) {
      case NcclAlgorithm::ring:
        return ring_us();
      case NcclAlgorithm::tree:
        return tree_us();
      case NcclAlgorithm::point_to_point:
        hops_ = shape_.nodes == 1 ? Hops{1, 0} : Hops{0, 1};
        return shape_.collective == Collective::send_recv ? neighbour_us() : all_pairs_us();
      default:
        return multicast_us();
    }
  }

  double value(Parameter parameter) {
    time_.inputs.set(static_cast<int>(parameter));
    return values_[parameter];
  }
  double by_protocol(Parameter ll) { return value(static_cast<Parameter>(static_cast<int>(ll) + protocol_)); }
  double by_protocol(Parameter ll, Parameter ll128, Parameter simple) {
    return value(protocol_ == 0 ? ll : protocol_ == 1 ? ll128 : simple);
  }

  double channels(double most) { return std::clamp(bytes_ / (value(channel_kb) * 1e3), 1.0, most); }

  double network_channels() { return std::clamp(value(channels_per_nic) * links_.nics, 1.0, most_channels); }

  // Of a ring's channels. With LL, it takes another only once each step's messages are long enough.
  double busy_part() {
    if (protocol_ > 0) return 1;
    const double all = network_channels();
    const double step_bytes = has_root(shape_.collective) ? bytes_ : bytes_ / shape_.ranks;
    return std::clamp(step_bytes / (value(ring_channel_kb) * 1e3), 1.0, all) / all;
  }

  // A hop that carries next to nothing is quicker: fewer warps take part, and a message fits in its
  // descriptor.
  double local_hop_us() {
    const double fullness = bytes_ / (value(empty_hop_kb) * 1e3);
    return by_protocol(local_hop_ll_us) / (1 + value(empty_hop_saving) / (1 + fullness));
  }
  double network_hop_us(Parameter ll) {
    const double fullness = bytes_ / (value(empty_network_hop_kb) * 1e3);
    return by_protocol(ll) / (1 + value(empty_network_hop_saving) / (1 + fullness * fullness));
  }

  int leaves() const { return (shape_.job.nodes - 1) / hardware_.network.nodes_per_leaf + 1; }

  // The part of its NICs' bandwidth that a node gets when this part of its traffic leaves its leaf.
  double past_spine(double part) const {
    return leaves() == 1 ? 1 : 1 / std::max(1.0, part * hardware_.network.oversubscription);
  }
  double neighbours_past_spine() const {
    return past_spine(1.0 * hardware_.network.nvlink_domain_nodes / hardware_.network.nodes_per_leaf);
  }
  double all_pairs_past_spine() const {
    const Network& network = hardware_.network;
    return past_spine(1.0 * (shape_.job.nodes - network.nodes_per_leaf) /
                      (shape_.job.nodes - network.nvlink_domain_nodes));
  }
  double nics_for_neighbours() const { return links_.nics * neighbours_past_spine(); }

  // Calls of broadcast and reduce follow each other down the ring without waiting for its end.
  Hops ring_hops() const {
    if (!has_root(shape_.collective)) {
      const double steps = (shape_.collective == Collective::all_reduce ? 2 : 1) * (shape_.ranks - 1);
      const double network = shape_.nodes == 1 ? 0 : steps * shape_.nodes / shape_.ranks;
      return {steps - network, network};
    }
    if (call_.back_to_back) return shape_.nodes == 1 ? Hops{1, 0} : Hops{0, 1};
    return {1.0 * shape_.ranks - shape_.nodes, shape_.nodes - 1.0};
  }

  double ring_us() {
    hops_ = ring_hops();
    const double sent = bytes_ * bus_factor(shape_.collective, shape_.ranks);
    const double speed = ring_speed() * links_.ring_share;
    const double local_rate_gbs = by_protocol(local_ll_gbs, local_ll128_gbs, local_gbs) * speed;
    if (shape_.nodes == 1) {
      time_.latency_us = hops_.local * local_hop_us();
      time_.local_us = transfer_us(sent + ring_filling(sent), local_rate_gbs);
      return overlapped(time_.latency_us, time_.local_us, value(local_overlap));
    }
    const double path_us = hops_.local * local_hop_us() + hops_.network * network_hop_us(ring_hop_ll_us);
    // Every step also sends one message through each NIC. With a root, each rank has one step.
    const double steps = has_root(shape_.collective) ? 1 : hops_.local + hops_.network;
    time_.latency_us = overlapped(path_us, steps * by_protocol(ring_step_ll_us), 7);
    if (shape_.gpus > 1)
      time_.local_us = transfer_us(sent, std::min(local_rate_gbs, value(through_node_gbs) * speed));
    time_.network_us = transfer_us(sent, busy_part() * nics_for_neighbours() *
                                             by_protocol(network_ll_gbs, network_ll128_gbs, network_gbs));
    return overlapped(time_.latency_us, std::max(time_.local_us, time_.network_us), value(network_overlap));
  }

  // What a ring gets of the rate that it has in an all-reduce.
  double ring_speed() {
    if (shape_.collective == Collective::all_reduce) return 1;
    if (has_root(shape_.collective)) return value(chain_speed);
    return value(shape_.collective == Collective::all_gather ? gather_speed : scatter_speed);
  }

  // In broadcast and reduce, the first chunks pass through every GPU before the last one starts to receive.
  double ring_filling(double sent) {
    if (protocol_ == 0) return 0;
    if (has_root(shape_.collective)) return in_window(bytes_ * (shape_.gpus - 1), value(chain_window_mb));
    return in_window(
        sent, value(shape_.collective == Collective::all_reduce ? local_window_mb : one_pass_window_mb));
  }

  double tree_levels() const { return std::bit_width<unsigned>(shape_.nodes - 1); }

  // Up a binary tree of nodes and down again. Each level waits for the slowest of twice as many nodes as the
  // one below. Schedulers scatter a large job, so every level of the slowest path crosses the spine.
  double tree_hops_us(double hop) {
    if (shape_.nodes == 1) return 0;
    const double levels = tree_levels();
    return 2 * levels *
           (hop * (1 + value(tree_jitter) * (levels - 1)) + (leaves() > 1 ? value(spine_us) : 0));
  }

  // A node of NCCL's double tree sends the data twice, but once if there are only two nodes.
  double tree_network_us(double nic_gbs) const {
    if (shape_.nodes == 1) return 0;
    return transfer_us(bytes_ * (shape_.nodes == 2 ? 1 : 2), nics_for_neighbours() * nic_gbs);
  }

  double tree_us() {
    const double channel_bytes = bytes_ / channels(network_channels());
    const double forward_us = transfer_us(in_window(channel_bytes, by_protocol(tree_window_ll_mb)),
                                          by_protocol(tree_channel_ll_gbs));
    hops_ = {2.0 * (shape_.gpus - 1), 2 * tree_levels()};
    time_.latency_us =
        hops_.local * local_hop_us() + tree_hops_us(network_hop_us(tree_hop_ll_us) + forward_us);
    if (shape_.gpus > 1) {
      time_.local_us =
          transfer_us(bytes_ / links_.ring_share,
                      protocol_ == 0 ? value(local_ll_gbs) / 2
                                     : value(tree_local_gbs) * inner_node_speed(hardware_, shape_.nodes));
    }
    time_.network_us =
        tree_network_us(by_protocol(tree_ll_gbs) * (shape_.nodes > 2 ? value(tree_inner_speed) : 1));
    return time_.latency_us + std::max(time_.local_us, time_.network_us);
  }

  // Each GPU sends its input to the switch, and then its share of the result.
  double multicast_us() {
    hops_ = {1, 2 * tree_levels()};
    time_.latency_us = value(nvls_us) + tree_hops_us(value(nvls_tree_hop_us));
    time_.local_us = transfer_us(bytes_ * (1 + 1.0 / shape_.gpus), value(nvls_gbs));
    time_.network_us = tree_network_us(value(nvls_tree_gbs));
    const double window_mb = value(nvls_window_mb) + std::log2(shape_.nodes) * value(nvls_tree_window_mb);
    const double filled = in_window(bytes_, window_mb) / std::max(bytes_, 1.0);
    return time_.latency_us + std::max(time_.local_us, time_.network_us) * (1 + filled);
  }

  // Each pair starts with an equal share of the channels, and doubles it for a long message.
  double local_pairs_us(double block) {
    // A rank that sends to itself only copies.
    if (links_.local_blocks == 0) return transfer_us(2 * block, hardware_.memory_gbs);
    const double sent = block * links_.local_blocks;
    const double links_us =
        transfer_us(sent + in_window(sent, value(local_pair_window_mb)),
                    value(shape_.collective == Collective::all_to_all ? local_pairs_gbs : local_pair_gbs));
    if (shape_.nodes > 1 || has_root(shape_.collective)) return links_us;
    double share = std::max(1.0, most_channels / std::bit_ceil<unsigned>(shape_.ranks));
    while (share < most_channels && share * pair_channel_bytes < block) share *= 2;
    return std::max(links_us, transfer_us(block, share * value(local_pair_channel_gbs)));
  }

  // All-to-all, or gather or scatter, where the root deals with every rank.
  double all_pairs_us() {
    const double block = bytes_ / shape_.ranks;
    const int far_peers = shape_.ranks - shape_.gpus;
    time_.local_us = local_pairs_us(block);
    time_.latency_us = value(local_pair_us);
    if (shape_.nodes == 1) return time_.latency_us + time_.local_us;
    time_.latency_us +=
        value(network_pair_us) +
        far_peers * (value(network_peer_us) + (block <= inline_bytes ? value(network_inline_us) : 0));
    const double share = has_root(shape_.collective) ? neighbours_past_spine() : all_pairs_past_spine();
    const double sent = block * links_.network_blocks;
    time_.network_us =
        transfer_us(sent + in_window(sent, value(network_pair_window_mb)), share * value(network_pairs_gbs));
    return overlapped(time_.latency_us, std::max(time_.local_us, time_.network_us),
                      value(network_pairs_overlap));
  }

  double neighbour_us() {
    time_.latency_us = value(local_pair_us);
    time_.local_us = local_pairs_us(bytes_);
    if (shape_.nodes > 1) {
      time_.latency_us += value(network_pair_us);
      time_.network_us =
          transfer_us(bytes_ * links_.network_blocks, neighbours_past_spine() * value(network_peer_gbs));
    }
    return time_.latency_us + std::max(time_.local_us, time_.network_us);
  }

  const Hardware& hardware_;
  const Values& values_;
  const NcclCall& call_;
  const NcclShape& shape_ = call_.shape;
  const JobLinks& links_ = shape_.links;
  double bytes_ = call_.bytes;
  int protocol_ = static_cast<int>(call_.choice.protocol);
  Hops hops_;
  NcclTime time_;
};

}  // namespace

NcclTime nccl_time(const Hardware& hardware, const Values& values, const NcclCall& call) {
  return NcclModel(hardware, values, call).time();
}

}  // namespace lockstep::timing
