// Centralized: the root, or else rank 0, takes every input, does all the work in the reference's order, and
// sends out the results. Two steps, but n times the data crosses the hub's links. Best for tiny inputs on a
// few ranks with slow links, and as the baseline for the others.
#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "kernels/limits.h"

namespace lockstep::algorithms {
namespace {

// A power of two, so that groups are subtrees of the reference's tree.
constexpr int group_size = kernels::max_step_sources;
static_assert(group_size * group_size >= max_ranks);

class Hub {
 public:
  Hub(const Call& call, PlanBuilder& rank, LaneBuilder& lane)
      : lane_(lane), me_(rank.rank()), n_(rank.ranks()), sent_(input_precision(call)) {
    if (n_ > group_size && reduces(call.collective)) rank.allocate_scratch(groups(), Precision::wide);
  }

  void reduce(const Operand& own, const Operand& result) {
    if (groups() == 1) return lane_.finish(group(0, own, sent_), {result});
    for (int i = 0; i < groups(); ++i) lane_.reduce(group(i, own, sent_), {scratch(i, Precision::wide)});
    lane_.finish({scratch(Index::counter(), Precision::wide).for_each(groups())}, {result});
  }

  void send_to_all(const Operand& source) {
    for (int i = 0; n_ > 1 && i < groups(); ++i) {
      if (i * group_size != me_ || me_ + 1 < n_)
        lane_.copy(source, group(i, std::nullopt, Precision::narrow));
    }
  }

 private:
  int groups() const { return (n_ + group_size - 1) / group_size; }

  Operands group(int number, const std::optional<Operand>& own, Precision precision) const {
    const int first = number * group_size;
    const int end = std::min(first + group_size, n_);
    const auto peers = [&](int low, int high) {
      return from(Index::counter() + low).as(precision).for_each(high - low);
    };
    if (me_ < first || me_ >= end) return {peers(first, end)};
    if (own) return {peers(first, me_), *own, peers(me_ + 1, end)};
    return {peers(first, me_), peers(me_ + 1, end)};
  }

  LaneBuilder& lane_;
  int me_;
  int n_;
  Precision sent_;
};

void plan_hub(const Call& call, PlanBuilder& rank, LaneBuilder lane) {
  const int n = rank.ranks();
  Hub hub(call, rank, lane);
  switch (regular_form(call.collective)) {
    case Collective::all_reduce:
      hub.reduce(input(0), output(0));
      return hub.send_to_all(output(0));
    case Collective::reduce:
      return hub.reduce(input(0), output(0));
    case Collective::broadcast:
      hub.send_to_all(input(0));
      return lane.copy(input(0), {output(0)});
    case Collective::reduce_scatter:
      hub.reduce(input(0), output(0));
      return lane.repeat(n - 1, [&](const Index& i) { hub.reduce(input(i + 1), to(i + 1)); });
    case Collective::all_gather:
      lane.copy(input(0), {output(0)});
      lane.repeat(n - 1, [&](const Index& i) { lane.copy(from(i + 1), {output(i + 1)}); });
      return lane.repeat(n, [&](const Index& i) { hub.send_to_all(output(i)); });
    default:
      lane.repeat(n - 1, [&](const Index& i) { lane.wait(i + 1); });
      return lane.repeat(n - 1, [&](const Index& i) { lane.signal(i + 1); });
  }
}

void plan_spoke(const Call& call, int n, LaneBuilder lane) {
  const Collective collective = regular_form(call.collective);
  const int hub = root_of(call);
  if (collective == Collective::barrier) {
    lane.signal(hub);
    return lane.wait(hub);
  }
  const Precision sent = reduces(collective) ? input_precision(call) : Precision::narrow;
  if (collective != Collective::broadcast) {
    lane.repeat(collective == Collective::reduce_scatter ? n : 1,
                [&](const Index& i) { lane.copy(input(i), {to(hub).as(sent)}); });
  }
  if (collective != Collective::reduce) {
    lane.repeat(collective == Collective::all_gather ? n : 1,
                [&](const Index& i) { lane.copy(from(hub), {output(i)}); });
  }
}

void centralized_plan(const Request& request, PlanBuilder& rank) {
  if (rank.rank() == root_of(request.call)) return plan_hub(request.call, rank, rank.add_lane());
  plan_spoke(request.call, rank.ranks(), rank.add_lane());
}

Work centralized_work(const Request& request) {
  const Collective collective = request.call.collective;
  const double n = request.ranks();
  const double passes = has_root(collective) ? 1 : 2;
  const double bytes = block_bytes(request.call);
  const double moved = (n - 1) * bytes * (is_one_block(collective) ? passes : n + 1);
  // A connection holds two blocks, so each further pair waits for a round trip.
  return {.far_hops = is_one_block(collective) ? passes : n,
          .messages = is_one_block(collective) ? 0 : 2 * (n - 1),
          .local_steps = 1,
          .turns = is_one_block(collective) ? 0 : 2 * n,
          .posts = collective == Collective::reduce ? 0 : far_peers(request.layout),
          .connections = passes * (n - 1),
          .spread_bytes = moved,
          .memory_bytes = 2 * moved + 2 * bytes,
          .lane_bytes = (moved + bytes) / slices_of(request, bytes, 1),
          .scratch_bytes = 2 * n * bytes,
          .sent_inputs = 1};
}

}  // namespace

Algorithm centralized() {
  using enum Collective;
  return {.name = "centralized",
          .summary = "one rank does all the work",
          .collectives = {all_reduce, reduce, broadcast, all_gather, reduce_scatter, barrier, all_gather_v,
                          reduce_scatter_v},
          .plan = centralized_plan,
          .reference_order = always,
          .estimate_us = paced(timed(centralized_work), centralized_plan)};
}

}  // namespace lockstep::algorithms
