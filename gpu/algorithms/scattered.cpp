// Scattered: an all-to-all whose peers are dealt out to pairs of lanes, one pair for every 8 ranks and at
// most
// 16. One lane of a pair sends while the other copies the last round's messages out of scratch, so the links
// never wait for that. Each byte crosses the network once. Best for a large all-to-all through scratch, and
// on a cluster.
#include <algorithm>
#include <cmath>
#include <utility>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

int lane_pairs(int ranks) { return std::clamp<int>(ranks / 8, 1, usual_blocks / 2); }

// Two lanes have the peers at some distances ahead and behind. So in place, the one that overwrites a block
// waits only for the other to have sent it.
void scattered_plan(const Request& /*request*/, PlanBuilder& rank) {
  const int me = rank.rank();
  const int n = rank.ranks();
  const int lanes = lane_pairs(n);
  for (int first = 1; first <= lanes; ++first) {
    LaneBuilder lane = rank.add_lane();
    const auto for_each_peer = [&](int way, const std::function<void(const Index&)>& deal_with) {
      lane.repeat(((n - 1) / 2 - first + lanes) / lanes, [&](const Index& i) {
        for (const int sign : {way, -way}) deal_with((i * lanes * sign + me + first * sign) % n);
      });
      if (first == lanes && n % 2 == 0) deal_with((me + n / 2) % n);
    };
    for_each_peer(1, [&](const Index& peer) { lane.copy(input(peer), {to(peer)}); });
    const LaneBuilder sender = std::exchange(lane, rank.add_lane());
    if (first == lanes) lane.copy(input(me), {output(me)});
    lane.after(sender);
    for_each_peer(-1, [&](const Index& peer) { lane.copy(from(peer), {output(peer)}); });
  }
}

Work scattered_work(const Request& request) {
  const double peers = request.ranks() - 1;
  const double moved = peers * busiest_block_bytes(request.call, request.ranks());
  const double side_by_side = shares_memory(request) ? 1 : lane_pairs(request.ranks());
  return {.far_hops = 1,
          .messages = 2 * std::ceil(peers / side_by_side / joined_copies(request)),

          .local_steps = 1,
          .posts = far_peers(request.layout) / side_by_side,
          .connections = peers / side_by_side,
          .spread_bytes = moved,
          .memory_bytes = 4 * moved,
          .scratch_bytes = (request.layout.nodes() > 1 && !request.on_host ? 4 : 2) * moved};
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
