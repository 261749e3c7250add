// Recursive doubling: ranks 1, 2, 4, ... apart swap and reduce all their data, so an all-reduce takes only
// log n steps, each of the whole size. Above a power of two, the first ranks pair up beforehand, at two more
// steps. Partial results are wide. Best for small inputs on many ranks.
#include <algorithm>
#include <bit>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

int players_among(int ranks) { return power_below(ranks); }

void recursive_doubling_plan(const Request& /*request*/, PlanBuilder& rank) {
  LaneBuilder lane = rank.add_lane();
  const int me = rank.rank();
  const int players = players_among(rank.ranks());
  const int pairs = rank.ranks() - players;
  const bool is_paired = me < 2 * pairs;
  if (is_paired && me % 2 == 1) {
    lane.copy(input(0), {to(me - 1).as(Precision::wide)});
    return lane.copy(from(me - 1), {output(0)});
  }
  const int player = is_paired ? me / 2 : me - pairs;
  const Operand sum = scratch(rank.allocate_scratch(1, Precision::wide), Precision::wide);
  Operands terms = {input(0)};
  if (is_paired) terms.push_back(from(me + 1).as(Precision::wide));
  for (int distance = 1; distance < players; distance *= 2) {
    const int other = player ^ distance;
    const Operand partner = to(other < pairs ? 2 * other : other + pairs).as(Precision::wide);
    lane.reduce(terms, {sum, partner});
    terms = {sum, partner};
  }
  lane.finish(terms, is_paired ? Operands{output(0), to(me + 1)} : Operands{output(0)});
}

// The pairs fit the reference's tree if the unpaired ranks are one of its subtrees.
bool recursive_doubling_reference_order(const Request& request) {
  return std::has_single_bit(static_cast<unsigned>(2 * players_among(request.ranks()) - request.ranks()));
}

Work recursive_doubling_work(const Request& request) {
  const Call& call = request.call;
  const int players = players_among(request.ranks());
  const double bytes = block_bytes(call) * wide_ratio(call);
  const int pairs = request.ranks() - players;
  const int steps = levels(players) + (pairs > 0 ? 2 : 0);
  int near_steps = near_levels(request.layout);
  if (request.layout.nodes() == 1) {
    near_steps = steps;
  } else if (pairs > 0 && near_steps > 0) {
    // A node has half as many players where they are paired, and the others are shifted by the pairs.
    near_steps = 2 + std::min(near_steps - 1, std::countr_zero(static_cast<unsigned>(pairs)));
  }
  const double near = std::min(near_steps, steps);
  const double far = steps - near;
  return {.near_hops = near,
          .far_hops = far,
          .connections = near + far,
          .near_bytes = near * bytes,
          .far_bytes = far * bytes,
          .memory_bytes = (4 * (near + far) + 2) * bytes,
          .scratch_bytes = 2 * (near + far) * bytes};
}

}  // namespace

Algorithm recursive_doubling() {
  return {.name = "recursive_doubling",
          .summary = "swaps everything with ranks 1, 2, 4, ... away; fewest steps",
          .collectives = {Collective::all_reduce},
          .plan = recursive_doubling_plan,
          .reference_order = recursive_doubling_reference_order,
          .estimate_us = paced(timed(recursive_doubling_work), recursive_doubling_plan),
          .ranks_are_alike = [](const Request& request) {
            return players_among(request.ranks()) == request.ranks();
          }};
}

}  // namespace lockstep::algorithms
