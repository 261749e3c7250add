// The cost model. An algorithm counts its work, and time_us() alone turns work into time.
#pragma once

#include <cmath>
#include <functional>

#include "algorithms/parts/built_in.h"
#include "executor/prices.h"

namespace lockstep::algorithms {

inline constexpr std::uint32_t usual_blocks = 32;
inline constexpr double usual_tile_bytes = 16 * prices::sweep_bytes;

// What the busiest rank does or waits for. "Near" is in a node; "far" is between nodes, if there are several.
struct Work {
  double near_hops = 0;  // Messages that each wait for the one before.
  double far_hops = 0;
  double messages = 0;     // Further steps that send or receive, with no wait for the wire.
  double local_steps = 0;  // Steps within a rank's own memory.
  double turns = 0;        // Further chunks in steps of several. Between GPUs, each costs as a step does.
  double posts = 0;        // Further messages to other nodes in steps of several.
  double connections = 0;  // Peers that it hears from. They count only where no link is crossed.

  double near_bytes = 0;  // Sent to one peer at a time.
  double far_bytes = 0;
  double nic_users = HUGE_VAL;  // The most ranks that send their far bytes by one NIC at once.
  double spread_bytes = 0;      // Sent evenly to all ranks.
  double ring_bytes = 0;        // Sent evenly on all the layout's rings.
  double memory_bytes = 0;      // Read and written.
  double lane_bytes = 0;        // Moved by the busiest thread block, while the links work.
  double relay_us = 0;          // What else a full pipeline waits for.
  double fill_bytes = 0;        // Reduced by one rank after another, until a pipeline is full.

  double scratch_bytes = 0;  // What it would take to run in one round. Each further round repeats the steps.
  bool native = false;
  double sent_inputs = 0;    // The part of its reducing traffic that is inputs, which premul_sum sends wide.
  double sent_partials = 0;  // The part that is wide only if the call needs wide partial results.
};

double time_us(const Request& request, const Work& work);

using Estimate = decltype(Algorithm::estimate_us);
Estimate timed(std::function<Work(const Request&)> work);
// The longer of `estimate` and the time that the lanes of two ranks' plans take, tiled as on a usual GPU. It
// includes the next.
Estimate paced(Estimate estimate, Planner planner);
Estimate with_host_traffic(Estimate estimate, Planner planner);
double host_traffic_us(const Request& request, const Planner& planner);  // 0 without a network.

double transfer_us(double bytes, double gbs);
double hop_us(const Layout& layout, bool is_far);  // From sending a small message until it can be received.

inline bool sends_packets(const Request& request) {
  return request.protocol == Protocol::packets && !request.on_host;
}
double fence_us(const Request& request);  // That each message adds to its hop.

// The thread blocks that a rank gets, and those of each of `lanes` for a chunk of this size.
int blocks_of(const Request& request);
double slices_of(const Request& request, double chunk_bytes, double lanes);

// Of a rank's peers, those on other nodes.
inline double far_peers(const Layout& layout) { return layout.ranks - layout.smallest_node_size(); }

// How many plain sends, or plain receives, make one step.
double joined_copies(const Request& request);

// How much longer sending to all of a node takes, where some pairs lack the links that rings use.
double unevenness(const Layout& layout);

// Whether traffic among the GPUs of a node takes the PCIe links that lead to its NICs too.
bool shares_pcie(const Layout& layout);

// What a rank would send on all rings together if they did not leave its node, roughly.
double inside_ring_gbs(const Layout& layout);

// Also true of a peer that does not exist, which a plan that is not yet proved may name.
bool is_on_another_node(const Layout& layout, int rank, std::int64_t peer);

// The part of the `count` peers that an index runs through which are on other nodes, from a few of them.
double far_share(const Layout& layout, int rank, const Index& peer, std::int64_t count);

// Whether all ranks are on the host or on one GPU, so that no byte crosses a link.
bool shares_memory(const Request& request);

// The bytes of the largest block, once padded so that it splits into `pieces`.
double block_bytes(const Call& call, double pieces = 1);

double longer_buffer_bytes(const Request& request);  // Were all its blocks as long as the largest.

// The most that `blocks` of the call's blocks can hold together.
double most_bytes_in(const Call& call, double blocks);

// The mean block between the busiest rank and its peers. It is block_bytes() unless the counts differ.
double busiest_block_bytes(const Call& call, int ranks);

// What one link carries, or idles for, while `bytes` pass through `hops` ranks a round at a time.
double pipelined_bytes(double bytes, double hops);

// The levels of a binary tree over `ranks`, and how many of the lowest stay inside a node.
int levels(int ranks);
int near_levels(const Layout& layout);

}  // namespace lockstep::algorithms
