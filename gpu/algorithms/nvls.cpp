// NVLS: an NVSwitch adds what each rank leaves in its own memory, and multicasts the results. An all-reduce
// then puts its bytes on each link once, where a ring puts them twice. One lane copies in, one uses the
// switch, and one copies out. Best for large calls on one switch. Where the switch can't be used, the same
// steps run as plain messages, in the reference's order.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

void nvls_plan(const Request& request, PlanBuilder& rank) {
  constexpr int terms = 0, results = 1;  // Channels.
  const int me = rank.rank();
  const int n = rank.ranks();
  const Collective collective = request.call.collective;
  if (collective == Collective::all_reduce) rank.split_blocks(n);
  if (collective == Collective::all_gather) {
    rank.add_lane().multicast(input(0), to(me, results));
  } else {
    const Precision sent = input_precision(request.call);
    LaneBuilder in = rank.add_lane();
    in.repeat(n, [&](const Index& i) { in.copy(input(i), {to(i, terms).as(sent)}); });
    const bool scatters = collective == Collective::reduce_scatter;
    rank.add_lane().add({.action = Action::finish,
                         .sources = {from(Index::counter(), terms).as(sent).for_each(n)},
                         .destinations = {scatters ? output(0) : to(Index::counter(), results).for_each(n)},
                         .reduces_in_switch = sent == Precision::narrow,
                         .multicasts = !scatters});
    if (scatters) return;
  }
  LaneBuilder out = rank.add_lane();
  out.repeat(n, [&](const Index& i) { out.copy(from(i, results), {output(i)}); });
}

bool uses_switch(const Request& request) {
  return request.has_switch && request.protocol == Protocol::simple &&
         (!reduces(request.call.collective) || suits_switch_sum(request.call));
}

Work nvls_work(const Request& request) {
  const bool all_reduces = request.call.collective == Collective::all_reduce;
  const double n = request.ranks();
  const double bytes = block_bytes(request.call) * (all_reduces ? 1 : n);
  return {.far_hops = all_reduces ? 3.0 : 2.0,
          .connections = n,
          .spread_bytes = bytes * (!all_reduces           ? 1
                                   : uses_switch(request) ? 1 + 1 / n
                                                          : 2),
          .memory_bytes = (all_reduces ? 6 : 3) * bytes,
          .scratch_bytes = (all_reduces ? 4 : 2) * bytes};
}

}  // namespace

Algorithm nvls() {
  return {.name = "nvls",
          .summary = "the NVSwitch adds and multicasts",
          .collectives = {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter},
          .plan = nvls_plan,
          .obstacle = [](const Request& request) { return native_obstacle(request, PeerAccess::messages); },
          .reference_order = std::not_fn(uses_switch),
          .estimate_us = timed(nvls_work)};
}

}  // namespace lockstep::algorithms
