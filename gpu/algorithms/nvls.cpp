// NVLS: an NVSwitch adds what each rank leaves in its own memory, and multicasts the results. An all-reduce
// then puts its bytes on each link once, where a ring puts them twice. One lane copies in, one uses the
// switch, and one copies out. Best for large calls on one switch. Where the switch can't be used, the same
// steps run as plain messages, in the reference's order.
#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "executor/lower.h"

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
    // Each rank starts at itself, so that without a switch not all send to one at once.
    in.repeat(n, [&](const Index& i) { in.copy(input((me + i) % n), {to((me + i) % n, terms).as(sent)}); });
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
  const double passes = all_reduces ? 2 : 1;
  if (!uses_switch(request)) {
    return {.far_hops = passes + 1,
            .messages = 2 * passes * n / joined_copies(request),
            .posts = passes * far_peers(request.layout),
            .connections = n,
            .spread_bytes = passes * bytes,
            .memory_bytes = (4 * passes + 1) * bytes,
            .scratch_bytes = 2 * passes * bytes,
            .sent_inputs = 1};
  }
  const double slices = slices_of(request, bytes / n, passes + 1);
  // There are two slots for each rank, on the way in and on the way out.
  const double round_bytes =
      std::min({bytes, n * slices * usual_tile_bytes, prices::scratch_bytes / (2 * passes)});
  const double link_share = (all_reduces ? 1 + 1 / n : 1) / prices::switch_speed;
  const double link_us = transfer_us(link_share * round_bytes, request.layout.inside_node.all_peers_gbs);
  const double copy_us = transfer_us(round_bytes / slices, prices::copy_gbs);
  const double turns_us = bytes / std::max(round_bytes, 1.0) * prices::turn_us(round_bytes / slices);
  return {.far_hops = passes,
          .turns = reduces(request.call.collective) ? 4.0 : 0.0,  // As long as a load through the switch.
          .spread_bytes = prices::local_speed * link_share * (bytes - round_bytes),
          .memory_bytes = 3 * passes * bytes,
          .lane_bytes = (bytes - round_bytes) / slices,
          .relay_us = link_us + passes * copy_us + turns_us};
}

// `paced` would take the switch's steps for plain ones.
double nvls_us(const Request& request) {
  return uses_switch(request) ? time_us(request, nvls_work(request))
                              : paced(timed(nvls_work), nvls_plan)(request);
}

}  // namespace

Algorithm nvls() {
  return {.name = "nvls",
          .summary = "the NVSwitch adds and multicasts",
          .collectives = {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter},
          .plan = nvls_plan,
          .obstacle = [](const Request& request) { return native_obstacle(request, PeerAccess::messages); },
          .reference_order = std::not_fn(uses_switch),
          .estimate_us = nvls_us};
}

}  // namespace lockstep::algorithms
