// The cost model. An algorithm counts its work, and time_us() alone turns work into time.
#pragma once

#include <functional>

#include "algorithms/parts/built_in.h"

namespace lockstep::algorithms {

inline constexpr std::uint64_t usual_scratch_bytes = 24 << 20;  // What plans have of a large GPU's.
inline constexpr double gpu_message_us = 0.7;                   // A step with a fence and a flag.
inline constexpr std::uint32_t usual_blocks = 32;
inline constexpr double block_gbs = 35;  // What one thread block reads or writes.

// What the busiest rank does or waits for. "Near" is in a node; "far" is between nodes, if there are several.
struct Work {
  double near_hops = 0;  // Messages that each wait for the one before.
  double far_hops = 0;
  double messages = 0;     // Further steps that send or receive, with no wait for the wire.
  double local_steps = 0;  // Steps within a rank's own memory.
  double connections = 0;  // Peers that it hears from.

  double near_bytes = 0;  // Sent to one peer at a time.
  double far_bytes = 0;
  double spread_bytes = 0;  // Sent evenly to all ranks.
  double ring_bytes = 0;    // Sent evenly on all the layout's rings.
  double memory_bytes = 0;  // Read and written.
  double fill_bytes = 0;    // Reduced by one rank after another, until a pipeline is full.

  double scratch_bytes = 0;  // What it would take to run in one round. Each further round repeats the steps.
  bool native = false;
  double sent_inputs = 0;    // The part of its reducing traffic that is inputs, which premul_sum sends wide.
  double sent_partials = 0;  // The part that is wide only if the call needs wide partial results.
};

double time_us(const Request& request, const Work& work);

using Estimate = decltype(Algorithm::estimate_us);
Estimate timed(std::function<Work(const Request&)> work);
// The longer of `estimate` and the time that the lanes of two ranks' plans take, tiled as on a usual GPU.
Estimate paced(Estimate estimate, Planner planner);

double transfer_us(double bytes, double gbs);
double hop_us(const Layout& layout, bool is_far);  // From sending a small message until it can be received.

// How much longer sending to all of a node takes, where some pairs lack the links that rings use.
double unevenness(const Layout& layout);

// Also true of a peer that does not exist, which a plan that is not yet proved may name.
bool is_on_another_node(const Layout& layout, int rank, std::int64_t peer);

// Whether all ranks are on the host or on one GPU, so that no byte crosses a link.
bool shares_memory(const Request& request);

// The bytes of the largest block, once padded so that it splits into `pieces`.
double block_bytes(const Call& call, double pieces = 1);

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
