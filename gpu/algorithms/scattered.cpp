// Scattered: an all-to-all whose peers are dealt out to lanes, one lane for every 8 ranks and at most 32.
// Each byte crosses the network once. Among many ranks, scratch leaves each peer only a short message in a
// round, and lanes pay the fixed costs of those messages side by side. Best for all-to-all on a cluster.
#include <algorithm>
#include <cmath>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

int scattered_lanes(int ranks) { return std::clamp<int>(ranks / 8, 1, usual_blocks); }

// A lane has the peers at some distances ahead and behind. So both ends of a pair are in the same lane, which
// in place has sent a block by the time that it overwrites it.
void scattered_plan(const Request& /*request*/, PlanBuilder& rank) {
  const int me = rank.rank();
  const int n = rank.ranks();
  const int lanes = scattered_lanes(n);
  for (int first = 1; first <= lanes; ++first) {
    LaneBuilder lane = rank.add_lane();
    const auto for_each_peer = [&](int way, const std::function<void(const Index&)>& deal_with) {
      lane.repeat(((n - 1) / 2 - first + lanes) / lanes, [&](const Index& i) {
        for (const int sign : {way, -way}) deal_with((i * lanes * sign + me + first * sign) % n);
      });
      if (first == lanes && n % 2 == 0) deal_with((me + n / 2) % n);
    };
    for_each_peer(1, [&](const Index& peer) { lane.copy(input(peer), {to(peer)}); });
    if (first == lanes) lane.copy(input(me), {output(me)});
    for_each_peer(-1, [&](const Index& peer) { lane.copy(from(peer), {output(peer)}); });
  }
}

Work scattered_work(const Request& request) {
  const double peers = request.ranks() - 1;
  const double moved = peers * busiest_block_bytes(request.call, request.ranks());
  const double side_by_side = shares_memory(request) ? 1 : scattered_lanes(request.ranks());
  return {.far_hops = 1,
          .messages = 2 * std::ceil(peers / side_by_side),
          .local_steps = 1,
          .connections = peers / side_by_side,
          .spread_bytes = moved,
          .memory_bytes = 4 * moved,
          .scratch_bytes = 2 * moved};
}

}  // namespace

Algorithm scattered() {
  return {.name = "scattered",
          .summary = "all-to-all with the peers dealt out to lanes",
          .collectives = {Collective::all_to_all},
          .plan = scattered_plan,
          .estimate_us = paced(timed(scattered_work), scattered_plan),
          .ranks_are_alike = always};
}

}  // namespace lockstep::algorithms
