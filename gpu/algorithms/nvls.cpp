// NVLS: an NVSwitch adds what each rank leaves in its own memory, and multicasts the results. An all-reduce
// then puts its bytes on each link once, where a ring puts them twice. One lane copies in, one uses the
// switch, and one copies out. Best for large calls on one switch.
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
    LaneBuilder in = rank.add_lane();
    in.repeat(n, [&](const Index& i) { in.copy(input(i), {to(i, terms)}); });
    if (collective == Collective::reduce_scatter)
      return rank.add_lane().switch_finish(from(me, terms), {output(0)});
    rank.add_lane().switch_finish_and_multicast(from(me, terms), to(me, results));
  }
  LaneBuilder out = rank.add_lane();
  out.repeat(n, [&](const Index& i) { out.copy(from(i, results), {output(i)}); });
}

std::string nvls_obstacle(const Request& request) {
  if (!request.has_switch)
    return "it needs multicast, which takes three or more GPUs on an NVSwitch, with a rank each";
  if (reduces(request.call.collective) && !suits_switch_sum(request.call))
    return "the switch does only sums and averages of f32, f16 and bf16, in an order and precision of its "
           "own";
  return "";
}

Work nvls_work(const Request& request) {
  const bool all_reduces = request.call.collective == Collective::all_reduce;
  const double n = request.ranks();
  const double bytes = block_bytes(request.call) * (all_reduces ? 1 : n);
  return {.far_hops = all_reduces ? 3.0 : 2.0,
          .connections = n,
          .spread_bytes = bytes * (all_reduces ? 1 + 1 / n : 1),
          .memory_bytes = (all_reduces ? 6 : 3) * bytes,
          .scratch_bytes = (all_reduces ? 4 : 2) * bytes};
}

}  // namespace

Algorithm nvls() {
  return {.name = "nvls",
          .summary = "the NVSwitch adds and multicasts",
          .collectives = {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter},
          .plan = nvls_plan,
          .obstacle = nvls_obstacle,
          .estimate_us = timed(nvls_work)};
}

}  // namespace lockstep::algorithms
