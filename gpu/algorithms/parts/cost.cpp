#include "algorithms/parts/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "executor/tiling.h"
#include "kernels/limits.h"

namespace lockstep::algorithms {
namespace {

// Where no link is crossed they are assumed. They rank the algorithms, and a profile overrides the ranking.
struct Overheads {
  double launch_us;
  double interpreter_us;  // What a plan costs over a native kernel.
  double message_us;      // A step with a fence and a flag.
  double local_step_us;
  double connection_us;
};
constexpr Overheads one_gpu_overheads = {3, 1, 0.7, 0.2, 0.02};
constexpr Overheads host_overheads = {1, 0, 0.3, 0.05, 0.01};

// A fence waits for all stores that are under way, other kernels' too, and the prices are of idle GPUs. An
// all-reduce usually runs beside such kernels, so it keeps to packets unless another way is this much
// quicker.
constexpr double packets_lead_us = 7;

constexpr double host_memory_gbs = 20;
constexpr double host_network_hop_us = 5;  // Beside what host_traffic_us counts.

constexpr double usual_round_bytes = 3 << 20;  // What all blocks move in one step.
constexpr double least_piece_bytes = 16;

double busy_gbs(const Reach& reach) { return std::min(reach.one_peer_gbs, reach.all_peers_gbs); }

double wire_us(const Layout& layout, const Work& work) {
  const double near_share = layout.ranks == 1 ? 1 : (layout.smallest_node_size() - 1.0) / (layout.ranks - 1);
  const double far_gbs =
      std::max(busy_gbs(layout.between_nodes), layout.between_nodes.one_peer_gbs / work.nic_users);
  const double spread_us = std::max(
      unevenness(layout) * transfer_us(work.spread_bytes * near_share, layout.inside_node.all_peers_gbs),
      transfer_us(work.spread_bytes * (1 - near_share),
                  std::max(layout.between_nodes.all_peers_gbs, far_gbs)));
  return spread_us + transfer_us(work.near_bytes, busy_gbs(layout.inside_node)) +
         transfer_us(work.far_bytes, far_gbs) + transfer_us(work.ring_bytes, layout.ring_gbs);
}

// By wide operands, and by the flags of packets.
double widening(const Request& request, const Work& work) {
  const Call& call = request.call;
  const double part = (call.op == Op::premul_sum ? work.sent_inputs : 0) +
                      (needs_wide_partials(call) ? work.sent_partials : 0);
  return (sends_packets(request) ? 2 : 1) *
         (1 + part * (call.collective == Collective::all_reduce ? 0.5 : 1) * (wide_ratio(call) - 1));
}

double rounds_of(const Request& request, const Work& work) {
  return std::max(1.0, work.scratch_bytes / prices::scratch_bytes / prices::scratch_growth(request.ranks()));
}

double unlinked_us(const Request& request, const Work& work) {
  const Overheads& overheads = request.on_host ? host_overheads : one_gpu_overheads;
  const double memory_gbs = request.on_host ? host_memory_gbs : request.layout.memory_bandwidth_gbs;
  const double bytes_us = widening(request, work) * (transfer_us(work.memory_bytes, memory_gbs) *
                                                     (request.network_users > 0 ? 1 : request.ranks()));
  const double hops = work.near_hops + work.far_hops;
  const double network_hops = request.network_users == 0    ? 0
                              : request.layout.nodes() == 1 ? hops
                                                            : work.far_hops;
  const double round_us = (hops + work.messages) * overheads.message_us +
                          work.local_steps * overheads.local_step_us +
                          work.connections * overheads.connection_us;
  return overheads.launch_us + (work.native ? 0 : overheads.interpreter_us) +
         rounds_of(request, work) * round_us + bytes_us + network_hops * host_network_hop_us;
}

double bytes_us(const Request& request, const Work& work) {
  const double fill_us = transfer_us(2 * work.fill_bytes, usual_blocks * prices::reduce_gbs);  // Two sources.
  const double speed = request.layout.nodes() > 1 ? prices::network_speed : prices::local_speed;
  const double flow_us = std::max(wire_us(request.layout, work) / speed + fill_us,
                                  transfer_us(work.lane_bytes, prices::reduce_gbs));
  // Links are so much slower than memory that the two overlap well.
  return std::hypot(flow_us + work.relay_us,
                    transfer_us(work.memory_bytes, request.layout.memory_bandwidth_gbs));
}

// A chain of hops has one step more than hops, and but for packets it starts with a handshake.
double linked_us(const Request& request, const Work& work) {
  const double near_us = hop_us(request.layout, false) + fence_us(request);
  const double far_us = hop_us(request.layout, true) + fence_us(request);
  const double hops = work.near_hops + work.far_hops;
  const double turns = hops + std::min(hops, 1.0) + work.messages + work.local_steps;
  // Steps of several chunks come in plans of many pieces, whose tiles are short.
  const double turns_us =
      turns * prices::turn_us(block_bytes(request.call)) + work.turns * prices::turn_us(0);
  const double round_us =
      work.near_hops * near_us + work.far_hops * far_us + turns_us + work.posts * prices::next_message_us;
  const bool may_take_packets =
      request.call.collective == Collective::all_reduce && request.access != PeerAccess::messages;
  const double opening_us = sends_packets(request) ? 0 : far_us + (may_take_packets ? packets_lead_us : 0);
  return (work.native ? prices::launch_us : prices::kernel_us) + opening_us +
         rounds_of(request, work) * round_us + widening(request, work) * bytes_us(request, work);
}

}  // namespace

double transfer_us(double bytes, double gbs) { return bytes / (gbs * 1e3); }

double hop_us(const Layout& layout, bool is_far) {
  if (!is_far) return layout.inside_node.latency_us;
  return layout.between_nodes.latency_us + (layout.nodes() > 1 ? prices::network_message_us : 0);
}

double longer_buffer_bytes(const Request& request) {
  const Collective collective = request.call.collective;
  const bool has_one_block = collective == Collective::all_reduce || collective == Collective::broadcast ||
                             collective == Collective::reduce || collective == Collective::send_recv;
  return block_bytes(request.call) * (has_one_block ? 1 : request.ranks());
}

int blocks_of(const Request& request) {
  return usual_blocks_across_gpus(static_cast<std::uint64_t>(std::min(longer_buffer_bytes(request), 1e18)),
                                  request.layout.nodes() == 1);
}

double slices_of(const Request& request, double chunk_bytes, double lanes) {
  return std::max(std::floor(std::min(chunk_bytes / prices::sweep_bytes, blocks_of(request) / lanes)), 1.0);
}

double joined_copies(const Request& request) { return shares_memory(request) ? 1 : kernels::max_step_moves; }

double unevenness(const Layout& layout) {
  return layout.inside_node.all_peers_gbs < layout.ring_gbs / 2 ? 1.25 : 1;
}

bool shares_pcie(const Layout& layout) {
  return layout.nodes() > 1 && layout.inside_node.all_peers_gbs < 2 * layout.between_nodes.one_peer_gbs;
}

// Between the slowest pair's pace and that of all links, but where rings keep to NVLink, well above the
// NICs'.
double inside_ring_gbs(const Layout& layout) {
  if (layout.nodes() == 1) return layout.ring_gbs;
  if (unevenness(layout) > 1) return 2 * layout.ring_gbs;
  return std::max(layout.ring_gbs,
                  std::sqrt(layout.inside_node.one_peer_gbs * layout.inside_node.all_peers_gbs));
}

bool is_on_another_node(const Layout& layout, int rank, std::int64_t peer) {
  return peer < 0 || peer >= layout.ranks || layout.node_of(static_cast<int>(peer)) != layout.node_of(rank);
}

double far_share(const Layout& layout, int rank, const Index& peer, std::int64_t count) {
  const std::int64_t peers = peer.is_constant() ? 1 : count;
  const std::int64_t samples = std::min<std::int64_t>(peers, 16);
  double far = 0;
  for (std::int64_t i = 0; i < samples; ++i)
    far += is_on_another_node(layout, rank, peer.at(i * peers / samples)) ? 1 : 0;
  return far / static_cast<double>(samples);
}

double fence_us(const Request& request) { return sends_packets(request) ? 0 : prices::fence_us; }

double time_us(const Request& request, const Work& work) {
  return shares_memory(request) ? unlinked_us(request, work) : linked_us(request, work);
}

Estimate timed(std::function<Work(const Request&)> work) {
  return [count = std::move(work)](const Request& request) { return time_us(request, count(request)); };
}

bool shares_memory(const Request& request) {
  const Layout& layout = request.layout;
  // Only a path from a GPU to itself has no latency, and the layout gives the worst.
  return request.on_host || layout.ranks == 1 ||
         (layout.nodes() == 1 && layout.inside_node.latency_us == 0 &&
          layout.gpu_of(0) == layout.gpu_of(layout.ranks - 1));
}

double block_bytes(const Call& call, double pieces) {
  if (call.collective == Collective::barrier) return 0;
  const double bytes = static_cast<double>(largest_block(call)) * static_cast<double>(size_of(call.type));
  return pieces > 1 ? std::max(bytes, pieces * least_piece_bytes) : bytes;
}

double most_bytes_in(const Call& call, double blocks) {
  const double bytes = blocks * block_bytes(call);
  if (!has_counts(call.collective) || call.counts.empty()) return bytes;
  const double elements = std::accumulate(call.counts.begin(), call.counts.end(), 0.0);
  return std::min(bytes, elements * static_cast<double>(size_of(call.type)));
}

double busiest_block_bytes(const Call& call, int ranks) {
  // Any other sends its largest block to every rank, or gets it from every rank.
  const bool is_pairwise = call.collective == Collective::all_to_all_v;
  if (ranks == 1 || !has_counts(call.collective) || call.counts.empty() ||
      !(is_pairwise || has_root(call.collective)))
    return block_bytes(call);
  double most = 0;
  for (int rank = is_pairwise ? 0 : call.root; rank < (is_pairwise ? ranks : call.root + 1); ++rank) {
    for (const Side side : {Side::input, Side::output}) {
      if (block_count(call, ranks, rank, side) < ranks) continue;
      const std::size_t own = block_elements(call, ranks, rank, side, rank);
      most = std::max<double>(most, buffer_elements(call, ranks, rank, side) - own);
    }
  }
  return most * static_cast<double>(size_of(call.type)) / (ranks - 1);
}

double pipelined_bytes(double bytes, double hops) {
  return bytes + std::max(hops - 1, 0.0) * std::min(bytes, usual_round_bytes);
}

int levels(int ranks) { return std::bit_width(static_cast<unsigned>(ranks - 1)); }

int near_levels(const Layout& layout) {
  if (layout.nodes() == 1) return levels(layout.ranks);
  return std::countr_zero(static_cast<unsigned>(layout.largest_node_size()));
}

}  // namespace lockstep::algorithms
