// One-shot all-reduce: every rank sends its whole input to every other, and reduces what it gets in the
// reference's order. In packets that is one hop with no handshake, but flags double the bytes and each goes
// out n-1 times. Best for small inputs on several GPUs.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

void one_shot_plan(const Request& request, PlanBuilder& rank) {
  const int n = rank.ranks();
  const Precision sent = input_precision(request.call);
  rank.set_depth(1);
  LaneBuilder lane = rank.add_lane();
  if (n > 1) lane.copy(input(0), {to((rank.rank() + 1 + Index::counter()) % n).as(sent).for_each(n - 1)});
  lane.finish(everyone(rank, input(0), sent), {output(0)});
}

Work one_shot_work(const Request& request) {
  const double bytes = block_bytes(request.call);
  // The host is charged as for packets, which keeps this to its smallest calls.
  const double sent = (request.on_host ? 2 : 1) * (request.ranks() - 1) * bytes;
  return {.far_hops = 1,
          .connections = request.ranks() - 1.0,
          .spread_bytes = sent,
          .memory_bytes = 2 * sent + (request.on_host ? 2 : 1) * bytes,
          .native = shares_memory(request)};  // There it costs no more than a kernel of its own.
}

}  // namespace

Algorithm one_shot() {
  return {.name = "one_shot",
          .summary = "flags packed with data, to every rank; best latency",
          .collectives = {Collective::all_reduce},
          .plan = one_shot_plan,
          .obstacle = [](const Request& request) { return native_obstacle(request, PeerAccess::scratch); },
          .reference_order = always,
          .estimate_us = paced(timed(one_shot_work), one_shot_plan),
          .protocol = Protocol::packets};
}

}  // namespace lockstep::algorithms
