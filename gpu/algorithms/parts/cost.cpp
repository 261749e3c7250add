#include "algorithms/parts/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace lockstep::algorithms {
namespace {

// Assumed, not measured: they rank the algorithms, and a tuning profile overrides the ranking.
struct Overheads {
  double launch_us;
  double interpreter_us;  // What a plan costs over a native kernel.
  double message_us;      // A step with a fence and a flag.
  double local_step_us;
  double connection_us;
};
constexpr Overheads gpu_overheads = {3, 1, gpu_message_us, 0.2, 0.02};
constexpr Overheads host_overheads = {1, 0, 0.3, 0.05, 0.01};
constexpr double host_memory_gbs = 20;
constexpr double usual_round_bytes = 4 << 20;  // What all blocks move in one step.
constexpr double least_piece_bytes = 16;

double busy_gbs(const Reach& reach) { return std::min(reach.one_peer_gbs, reach.all_peers_gbs); }

double wire_us(const Layout& layout, const Work& work) {
  const double near_share = layout.ranks == 1 ? 1 : (layout.smallest_node_size() - 1.0) / (layout.ranks - 1);
  const double spread_us = std::max(
      unevenness(layout) * transfer_us(work.spread_bytes * near_share, layout.inside_node.all_peers_gbs),
      transfer_us(work.spread_bytes * (1 - near_share), layout.between_nodes.all_peers_gbs));
  return spread_us + transfer_us(work.near_bytes, busy_gbs(layout.inside_node)) +
         transfer_us(work.far_bytes, busy_gbs(layout.between_nodes)) +
         transfer_us(work.ring_bytes, layout.ring_gbs);
}

double widening(const Call& call, const Work& work) {
  const double part = (call.op == Op::premul_sum ? work.sent_inputs : 0) +
                      (needs_wide_partials(call) ? work.sent_partials : 0);
  return 1 + part * (call.collective == Collective::all_reduce ? 0.5 : 1) * (wide_ratio(call) - 1);
}

double bytes_us(const Request& request, const Work& work) {
  const double memory_us =
      transfer_us(work.memory_bytes, request.on_host ? host_memory_gbs : request.layout.memory_bandwidth_gbs);
  if (shares_memory(request)) return memory_us * request.ranks();
  const double fill_us = transfer_us(2 * work.fill_bytes, usual_blocks * block_gbs);  // Two sources.
  const double links_us = wire_us(request.layout, work) + fill_us;
  // A network is so much slower than memory that the two overlap well.
  return request.layout.nodes() > 1 ? std::hypot(links_us, memory_us) : links_us + memory_us;
}

}  // namespace

double transfer_us(double bytes, double gbs) { return bytes / (gbs * 1e3); }

double hop_us(const Layout& layout, bool is_far) {
  constexpr double network_message_us = 4;  // A proxy posts and completes it.
  if (!is_far) return layout.inside_node.latency_us;
  return layout.between_nodes.latency_us + (layout.nodes() > 1 ? network_message_us : 0);
}

double unevenness(const Layout& layout) {
  return layout.inside_node.all_peers_gbs < layout.ring_gbs / 2 ? 1.25 : 1;
}

bool is_on_another_node(const Layout& layout, int rank, std::int64_t peer) {
  return peer < 0 || peer >= layout.ranks || layout.node_of(static_cast<int>(peer)) != layout.node_of(rank);
}

double time_us(const Request& request, const Work& work) {
  const Overheads& overheads = request.on_host ? host_overheads : gpu_overheads;
  const Layout& layout = request.layout;
  double round_us = (work.near_hops + work.far_hops + work.messages) * overheads.message_us +
                    work.local_steps * overheads.local_step_us + work.connections * overheads.connection_us;
  if (!shares_memory(request))
    round_us += work.near_hops * hop_us(layout, false) + work.far_hops * hop_us(layout, true);
  const double rounds = std::max(1.0, work.scratch_bytes / usual_scratch_bytes);
  if (request.protocol == Protocol::packets && !request.on_host) {
    const double hops_us = shares_memory(request) ? overheads.message_us : hop_us(layout, false);
    return overheads.launch_us + rounds * (work.near_hops + work.far_hops) * (0.2 + hops_us) +
           2 * widening(request.call, work) * bytes_us(request, work);
  }
  return overheads.launch_us + (work.native ? 0 : overheads.interpreter_us) + rounds * round_us +
         widening(request.call, work) * bytes_us(request, work);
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
