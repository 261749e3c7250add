// Relay: an all-to-all in which each block passes from neighbour to neighbour, the shorter way round. Each of
// the layout's rings has a lane and an equal share. A rank sends n^2/4 blocks and not n-1, but only on the
// rings' links. Best in a node where only some pairs of GPUs have NVLink, as in a DGX-1.
#include <fmt/core.h>

#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

constexpr int most_relay_lanes = 8;
constexpr int most_relay_ranks = 64;  // The steps grow with the square of the ranks.

int relay_lanes(const Request& request) {
  return shares_memory(request) ? 1 : std::min<int>(request.layout.rings.size(), most_relay_lanes);
}

// Both ways go together, so that in place a block has left before the one from its receiver arrives.
void relay_round_ring(PlanBuilder& rank, const RingOrder& order, int channel, int channels) {
  LaneBuilder lane = rank.add_lane();
  const int n = rank.ranks();
  const int position = order.position_of(rank.rank());
  const auto at = [&](int distance) { return order.rank_at((position + distance + n) % n); };
  const auto chunk = [&](int distance) { return at(distance) * channels + channel; };
  lane.copy(input(chunk(0)), {output(chunk(0))});
  for (int distance = 1; 2 * distance <= n; ++distance) {
    const std::vector<int> ways = 2 * distance < n ? std::vector{1, -1} : std::vector{1};
    for (const int way : ways) lane.copy(input(chunk(way * distance)), {to(at(way), channel)});
    lane.repeat(distance - 1, [&](const Index&) {
      for (const int way : ways) lane.copy(from(at(-way), channel), {to(at(way), channel)});
    });
    for (const int way : ways) lane.copy(from(at(-way), channel), {output(chunk(-way * distance))});
  }
}

void relay_plan(const Request& request, PlanBuilder& rank) {
  const int lanes = relay_lanes(request);
  rank.split_blocks(lanes);
  for (int lane = 0; lane < lanes; ++lane) relay_round_ring(rank, request.layout.rings[lane], lane, lanes);
}

std::string relay_obstacle(const Request& request) {
  return request.ranks() > most_relay_ranks ? fmt::format("it takes at most {} ranks", most_relay_ranks) : "";
}

Work relay_work(const Request& request) {
  const int n = request.ranks();
  const int farthest = n / 2;
  const double sends = farthest * (n - farthest);
  const double bytes = block_bytes(request.call, relay_lanes(request));
  return {.far_hops = farthest * (farthest + 1) / 2.0,
          .messages = sends,
          .local_steps = 1,
          .connections = 2.0 * relay_lanes(request),
          .ring_bytes = sends * bytes,
          .memory_bytes = 2 * (sends + n) * bytes,
          .scratch_bytes = 4 * bytes};
}

}  // namespace

Algorithm relay() {
  return {.name = "relay",
          .summary = "all-to-all from neighbour to neighbour, round the rings",
          .collectives = {Collective::all_to_all},
          .plan = relay_plan,
          .obstacle = relay_obstacle,
          .estimate_us = paced(timed(relay_work), relay_plan)};
}

}  // namespace lockstep::algorithms
