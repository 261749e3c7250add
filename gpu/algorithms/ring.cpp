// Ring: each rank talks to its two neighbours. Reduce-scatter and all-gather take n-1 steps of 1/n of the
// data, and all-reduce is one after the other. Broadcast and reduce flow along the ring as a pipeline. Each
// channel is a lane with an equal share, and follows one of the layout's rings; "ring:C" has C of them. In
// "ring:paired" a lane takes two shares in turn, so that one is moved while the other's flag is under way.
// Best bandwidth; latency grows with n.
#include <algorithm>
#include <cmath>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "algorithms/parts/ranges.h"
#include "vocabulary/text.h"

namespace lockstep::algorithms {
namespace {

constexpr int most_default_channels = 16;
constexpr int most_channels = 32;

struct Ring {
  // The chunk that belongs to the rank `distance` places ahead.
  Index chunk(const Index& distance) const {
    return ((position + distance) % size).through(order.ranks) * channels + channel;
  }
  Operand next() const { return to(order.rank_at((position + 1) % size), channel); }
  Operand previous() const { return from(order.rank_at((position + size - 1) % size), channel); }
  int distance_from(int rank) const { return (position - order.position_of(rank) + size) % size; }

  const RingOrder& order;
  int size;
  int position;
  int channel;
  int channels;
  Precision partial;
};

void reduce_scatter(LaneBuilder& lane, const Ring& ring, const Operands& result) {
  const Operand next = ring.next().as(ring.partial);
  const Operand previous = ring.previous().as(ring.partial);
  lane.copy(input(ring.chunk(-1)), {next});
  lane.repeat(ring.size - 2, [&](const Index& step) {
    lane.reduce({previous, input(ring.chunk(-2 - step))}, {next});
  });
  lane.finish({previous, input(ring.chunk(0))}, result);
}

// After each rank has sent its own chunk.
void gather_the_rest(LaneBuilder& lane, const Ring& ring) {
  lane.repeat(ring.size - 2, [&](const Index& step) {
    lane.copy(ring.previous(), {output(ring.chunk(-1 - step)), ring.next()});
  });
  lane.copy(ring.previous(), {output(ring.chunk(1))});
}

void broadcast(LaneBuilder& lane, const Ring& ring, int root) {
  const int distance = ring.distance_from(root);
  Operands destinations = {output(ring.channel)};
  if (distance + 1 < ring.size) destinations.push_back(ring.next());
  lane.copy(distance == 0 ? input(ring.channel) : ring.previous(), destinations);
}

void reduce(LaneBuilder& lane, const Ring& ring, int root) {
  const int distance = ring.distance_from(root);
  Operands sources = {input(ring.channel)};
  if (distance != 1) sources.push_back(ring.previous().as(ring.partial));
  if (distance == 0) return lane.finish(sources, {output(ring.channel)});
  lane.reduce(sources, {ring.next().as(ring.partial)});
}

void plan_channel(const Call& call, LaneBuilder lane, const Ring& ring) {
  const Operand own = output(ring.chunk(0));
  if (ring.size == 1) {
    return reduces(call.collective) ? lane.finish({input(ring.channel)}, {own})
                                    : lane.copy(input(ring.channel), {own});
  }
  switch (regular_form(call.collective)) {
    case Collective::all_reduce:
      reduce_scatter(lane, ring, {own, ring.next()});
      return gather_the_rest(lane, ring);
    case Collective::reduce_scatter:
      return reduce_scatter(lane, ring, {output(ring.channel)});
    case Collective::all_gather:
      lane.copy(input(ring.channel), {own, ring.next()});
      return gather_the_rest(lane, ring);
    case Collective::broadcast:
      return broadcast(lane, ring, call.root);
    default:
      return reduce(lane, ring, call.root);
  }
}

struct RingForm {
  std::optional<int> channels;
  int shares = 1;  // Of each channel: one or two.
};

int channels_for(const Request& request, std::optional<int> wanted) {
  const int rings = shares_memory(request) ? 1 : static_cast<int>(request.layout.rings.size());
  return wanted.value_or(std::min(rings, most_default_channels));
}

// The two lanes have the same loops, and as many steps in each.
void alternate(LaneBuilder lane, const Lane& first, const Lane& second) {
  for (std::size_t loop = 0; loop < first.loops.size(); ++loop) {
    lane.repeat(first.loops[loop].count, [&](const Index&) {
      for (std::size_t step = 0; step < first.loops[loop].steps.size(); ++step) {
        for (const Lane* share : {&first, &second}) lane.add(share->loops[loop].steps[step]);
      }
    });
  }
}

void ring_plan(RingForm form, const Request& request, PlanBuilder& rank) {
  const Call& call = request.call;
  const int channels = channels_for(request, form.channels);
  const int shares = channels * form.shares;
  const Precision partial = rank.ranks() == 2 ? input_precision(call) : partial_precision(call);
  rank.split_blocks(call.collective == Collective::all_reduce ? shares * rank.ranks() : shares);
  rank.set_depth(std::max(pipeline_depth(call) + 1 - form.shares, 2));
  PlanBuilder apart(rank.rank(), rank.ranks());
  for (int share = 0; share < shares; ++share) {
    const RingOrder& order = request.layout.rings[share % channels % request.layout.rings.size()];
    plan_channel(call, (form.shares == 1 ? rank : apart).add_lane(),
                 {order, rank.ranks(), order.position_of(rank.rank()), share, shares, partial});
  }
  const std::vector<Lane> lanes = apart.take().lanes;
  for (int channel = 0; channel < std::ssize(lanes) / 2; ++channel)
    alternate(rank.add_lane(), lanes[channel], lanes[channel + channels]);
}

Work ring_work(RingForm form, const Request& request) {
  const int channels = channels_for(request, form.channels);
  const Collective collective = request.call.collective;
  const double n = request.ranks();
  const double nodes = request.layout.nodes();
  const double laps = collective == Collective::all_reduce ? 2 : 1;
  const double bytes = block_bytes(request.call, laps == 2 ? channels * n : channels);
  double sent = has_root(collective) ? bytes : laps * (n - 1) * bytes / (laps == 2 ? n : 1);
  const double share_bytes = bytes / form.shares;
  double fill = has_root(collective) ? pipelined_bytes(share_bytes, n - 1) - share_bytes : 0;
  if (has_counts(collective)) {
    // A link carries each block once, while the largest passes through all ranks.
    const double all_bytes = most_bytes_in(request.call, n - 1);
    fill = std::clamp(sent - all_bytes, 0.0, pipelined_bytes(bytes, n - 1) - bytes);
    sent = all_bytes;
  }
  // A hop inside a node fills faster than the network.
  const double near_cost = request.layout.ring_gbs / inside_ring_gbs(request.layout);
  if (nodes > 1) fill *= ((nodes - 1) + (n - nodes) * near_cost) / (n - 1);
  const double busiest_share = std::ceil(1.0 * channels / request.layout.rings.size()) / channels;
  // With one share, a lane waits for each hop in every round.
  const double chunk_bytes = bytes / channels / (laps == 2 ? n : 1);
  const double slices = slices_of(request, chunk_bytes, channels);
  const double rounds =
      has_root(collective) || form.shares > 1 ? 1 : std::max(chunk_bytes / slices / usual_tile_bytes, 1.0);
  const double lap_us = (n - nodes) * hop_us(request.layout, false) +
                        (nodes - 1) * hop_us(request.layout, true) + (n - 1) * fence_us(request);
  return {.near_hops = laps * (n - nodes),
          .far_hops = laps * (nodes - 1),
          .messages = (form.shares - 1) * laps * n,
          .connections = 1.0 * channels,
          .ring_bytes = (sent + fill) * busiest_share * request.layout.rings.size(),
          .memory_bytes = 3 * sent + (has_root(collective) ? 0 : bytes),
          .lane_bytes = 2 * (sent + fill) / channels / slices,
          .relay_us = (rounds - 1) * laps * lap_us,
          .fill_bytes = collective == Collective::reduce ? fill : 0,
          .sent_inputs = n == 2 ? 1.0 : 0.0,
          .sent_partials = n == 2 ? 0.0 : 1.0};
}

Algorithm ring_with(RingForm form) {
  using enum Collective;
  const Planner planner = std::bind_front(ring_plan, form);
  return {.name = "ring",
          .summary = "each rank talks to two neighbours; best bandwidth; ring:C has C channels",
          .collectives = {all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_gather_v,
                          reduce_scatter_v},
          .plan = planner,
          .obstacle = chain_obstacle,
          .reference_order =
              [=](const Request& request) { return request.ranks() <= 2 || proves_exact(request, planner); },
          .estimate_us = paced(timed(std::bind_front(ring_work, form)), planner),
          .ranks_are_alike = [](const Request& request) { return !has_root(request.call.collective); },
          .proved = true,
          .keeps_partials_wide = true};
}

}  // namespace

Algorithm ring() {
  Algorithm algorithm = ring_with({});
  algorithm.with_parameters = [](std::string_view text, const AlgorithmCollection&) {
    if (same_name(text, "paired")) return ring_with({.shares = 2});
    return ring_with({parse_parameter(text, "the number of channels", 1, most_channels)});
  };
  algorithm.variants = {"paired"};
  return algorithm;
}

}  // namespace lockstep::algorithms
