// Bruck: in each of log n steps, for any n, a rank sends to the one a power of two ahead and hears from the
// one as far behind. All-gather and reduce-scatter send the data once, and all-reduce is one after the other.
// All-to-all forwards blocks, so it sends half of them at every step. The barrier is the dissemination
// barrier. Best for small blocks on many ranks.
#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "algorithms/parts/ranges.h"

namespace lockstep::algorithms {
namespace {

struct Seat {
  int ahead(int distance) const { return (me + distance) % n; }
  int behind(int distance) const { return (me - distance + n) % n; }

  int me;
  int n;
};

// Each rank starts with its own block of the output, and comes to hold those after it.
void gather_the_rest(RangeLane& lane, const Seat& seat) {
  for (int distance = 1; distance < seat.n; distance *= 2) {
    const int count = std::min(distance, seat.n - distance);
    const Operand next = to(seat.behind(distance));
    const int sender = seat.ahead(distance);
    const int sent_unwrapped = std::min(count, seat.n - seat.me);
    const int got_unwrapped = std::min(count, seat.n - sender);
    lane.exchange(
        {{{output(seat.me)}, {next}, sent_unwrapped}, {{output(0)}, {next}, count - sent_unwrapped}},
        {{{from(sender)}, {output(sender)}, got_unwrapped},
         {{from(sender)}, {output(0)}, count - got_unwrapped}});
  }
}

void reduce_scatter(const Call& call, PlanBuilder& rank, RangeLane& lane, const Seat& seat,
                    const Operand& result) {
  if (seat.n == 1) return lane.run({{input(0)}, {result}, 1, Action::finish});
  const Precision partial = partial_precision(call);
  const Row sums = Row::in_scratch(rank, {0, seat.n}, partial);  // Chunk i is for the rank i ahead.
  lane.run({{input(seat.me)}, {sums.at(0)}, seat.n - seat.me});
  lane.run({{input(0)}, {sums.at(seat.n - seat.me)}, seat.me});
  for (int distance = 1 << (levels(seat.n) - 1); distance >= 1; distance /= 2) {
    const int count = std::min(distance, seat.n - distance);
    const Operands terms = {sums.at(0), from(seat.behind(distance)).as(partial)};
    lane.exchange({{{sums.at(distance)}, {to(seat.ahead(distance)).as(partial)}, count}},
                  {distance == 1 ? RangeStep{terms, {result}, 1, Action::finish}
                                 : RangeStep{terms, {sums.at(0)}, count}});
  }
}

// A block with i ranks to go stays in scratch chunk i, and moves on at each set bit of i.
void all_to_all(PlanBuilder& rank, const Seat& seat) {
  LaneBuilder lane = rank.add_lane();
  const int n = seat.n;
  rank.allocate_scratch(n);
  const std::int64_t outgoing = rank.allocate_scratch(n / 2);
  lane.copy(input(seat.me), {scratch(0)}, n - seat.me);
  if (seat.me > 0) lane.copy(input(0), {scratch(n - seat.me)}, seat.me);
  for (int distance = 1; distance < n; distance *= 2) {
    const std::int64_t runs = n / (2 * distance);
    const std::int64_t rest = std::max<std::int64_t>(n % (2 * distance) - distance, 0);
    const auto each_run = [&](const auto& move) {
      const auto move_run = [&](const Index& run, std::int64_t width) {
        move(scratch(run * (2 * distance) + distance), scratch(run * distance + outgoing), width);
      };
      lane.repeat(runs, [&](const Index& run) { move_run(run, distance); });
      if (rest > 0) move_run(runs, rest);
    };
    each_run([&](const auto& held, const auto& packed, auto width) { lane.copy(held, {packed}, width); });
    lane.copy(scratch(outgoing), {to(seat.ahead(distance))}, runs * distance + rest);
    lane.copy(from(seat.behind(distance)), {scratch(outgoing)}, runs * distance + rest);
    each_run([&](const auto& held, const auto& packed, auto width) { lane.copy(packed, {held}, width); });
  }
  lane.repeat(n, [&](const Index& i) { lane.copy(scratch(i), {output((seat.me - i) % n)}); });
}

void barrier(LaneBuilder lane, const Seat& seat) {
  for (int distance = 1; distance < seat.n; distance *= 2) {
    lane.signal(seat.ahead(distance));
    lane.wait(seat.behind(distance));
  }
}

void bruck_plan(const Request& request, PlanBuilder& rank) {
  const Collective collective = regular_form(request.call.collective);
  const Seat seat{rank.rank(), rank.ranks()};
  if (collective == Collective::barrier) return barrier(rank.add_lane(), seat);
  if (collective == Collective::all_to_all) return all_to_all(rank, seat);
  RangeLane lane(request.call, rank);
  if (collective == Collective::reduce_scatter)
    return reduce_scatter(request.call, rank, lane, seat, output(0));
  if (collective == Collective::all_reduce) {
    rank.split_blocks(seat.n);
    reduce_scatter(request.call, rank, lane, seat, output(seat.me));
  } else {
    lane.run({{input(0)}, {output(seat.me)}});
  }
  gather_the_rest(lane, seat);
}

Work bruck_work(const Request& request) {
  const Call& call = request.call;
  const double n = request.ranks();
  const double steps = levels(request.ranks());
  const double passes = call.collective == Collective::all_reduce ? 2 : 1;
  const double bytes = passes == 2 ? block_bytes(call, n) : n * block_bytes(call);
  const bool forwards = call.collective == Collective::all_to_all;
  double sent = forwards ? steps * bytes / 2 : passes * bytes * (n - 1) / n;
  if (call.collective == Collective::all_gather_v) {  // Reduce-scatter's partial sums are padded.
    sent = 0;
    for (int distance = 1; distance < n; distance *= 2)
      sent += most_bytes_in(call, std::min<double>(distance, n - distance));
  }
  const double hops = has_counts(call.collective) ? n - 1 : passes * steps;  // A _v form goes block by block.
  return {.far_hops = hops,
          .messages = call.collective == Collective::barrier ? 0 : hops,
          .local_steps = forwards ? 3 * n : 2,
          .turns = has_counts(call.collective) || call.collective == Collective::barrier
                       ? 0
                       : (forwards ? 2 * steps - 1 : 2 * passes + (reduces(call.collective) ? 1 : 0)) * n,
          .connections = passes * steps,
          .far_bytes = sent,
          .memory_bytes = (forwards ? 8 : 4) * sent + 2 * bytes,
          .scratch_bytes = 2 * sent + bytes,
          .sent_partials = 1};
}

}  // namespace

Algorithm bruck() {
  using enum Collective;
  return {.name = "bruck",
          .summary = "sends 1, 2, 4, ... ranks ahead; log steps for any rank count",
          .collectives = {all_reduce, all_gather, reduce_scatter, all_to_all, barrier, all_gather_v,
                          reduce_scatter_v},
          .plan = bruck_plan,
          .reference_order = [](const Request& request) { return proves_exact(request, bruck_plan); },
          .estimate_us = paced(timed(bruck_work), bruck_plan),
          // Elsewhere a run of blocks is cut where it wraps round, which differs from rank to rank.
          .ranks_are_alike = [](const Request& request) { return request.call.collective == barrier; }};
}

}  // namespace lockstep::algorithms
