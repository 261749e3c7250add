// Direct: every rank deals with every other at once. One step, or two for all-reduce, and each byte crosses
// one link. Reductions are in the reference's order. Where ranks can reach each other's buffers, nothing is
// copied through scratch. Best where all pairs are joined alike and the ranks are few.
#include <cmath>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "kernels/limits.h"

namespace lockstep::algorithms {
namespace {

bool fits_one_step(int ranks) { return 2 * ranks <= kernels::max_step_operands; }
Index next_ranks(const PlanBuilder& rank) { return (rank.rank() + 1 + Index::counter()) % rank.ranks(); }

// Packets are messages.
bool works_in_buffers(const Request& request) {
  return request.access == PeerAccess::buffers && request.protocol == Protocol::simple;
}

void plan_in_buffers(const Call& call, PlanBuilder& rank, LaneBuilder lane) {
  const int me = rank.rank();
  const int n = rank.ranks();
  const auto on_all = [&](const Operand& chunk) { return chunk.of(Index::counter()).for_each(n); };
  switch (regular_form(call.collective)) {
    case Collective::all_reduce:
      rank.split_blocks(n);
      if (fits_one_step(n)) return lane.finish({on_all(input(me))}, {on_all(output(me))});
      lane.finish({on_all(input(me))}, {output(me)});
      return lane.copy(output(me), {output(me).of(next_ranks(rank)).for_each(n - 1)});
    case Collective::reduce:
      rank.split_blocks(n);
      return lane.finish({on_all(input(me))}, {output(me).of(call.root)});
    case Collective::reduce_scatter:
      return lane.finish({on_all(input(me))}, {output(0)});
    case Collective::broadcast:
      return lane.copy(input(0).of(call.root), {output(0)});
    case Collective::all_gather:
      return lane.copy(input(0), {on_all(output(me))});
    case Collective::gather:
      return lane.copy(input(0), {output(me).of(call.root)});
    case Collective::scatter:
      return lane.copy(input(me).of(call.root), {output(0)});
    case Collective::send_recv:
      return lane.copy(input(0), {output(0).of(send_recv_target(call, n, me))});
    default:
      return lane.repeat(
          n, [&](const Index& i) { lane.copy(input((me + i) % n), {output(me).of((me + i) % n)}); });
  }
}

void plan_by_messages(const Call& call, PlanBuilder& rank, LaneBuilder lane) {
  const int me = rank.rank();
  const int n = rank.ranks();
  const bool is_root = me == call.root;
  const Precision sent = reduces(call.collective) ? input_precision(call) : Precision::narrow;
  const auto send_blocks = [&] {
    lane.repeat(n - 1,
                [&](const Index& i) { lane.copy(input((me + 1 + i) % n), {to((me + 1 + i) % n).as(sent)}); });
  };
  const auto receive_blocks = [&] {
    lane.repeat(n - 1,
                [&](const Index& i) { lane.copy(from((me - 1 - i) % n), {output((me - 1 - i) % n)}); });
  };
  switch (regular_form(call.collective)) {
    case Collective::all_reduce:
      rank.split_blocks(n);
      send_blocks();
      lane.finish(everyone(rank, input(me), sent),
                  fits_one_step(n) ? everyone(rank, output(me)) : Operands{output(me)});
      if (!fits_one_step(n)) lane.copy(output(me), {to(next_ranks(rank)).for_each(n - 1)});
      return receive_blocks();
    case Collective::reduce:
      if (!is_root) return lane.copy(input(0), {to(call.root).as(sent)});
      return lane.finish(everyone(rank, input(0), sent), {output(0)});
    case Collective::reduce_scatter:
      send_blocks();
      return lane.finish(everyone(rank, input(me), sent), {output(0)});
    case Collective::broadcast:
      if (!is_root) return lane.copy(from(call.root), {output(0)});
      return lane.copy(input(0), everyone(rank, output(0)));
    case Collective::all_gather:
      lane.copy(input(0), everyone(rank, output(me)));
      return receive_blocks();
    case Collective::gather:
      if (!is_root) return lane.copy(input(0), {to(call.root)});
      lane.copy(input(0), {output(me)});
      return receive_blocks();
    case Collective::scatter:
      if (!is_root) return lane.copy(from(call.root), {output(0)});
      send_blocks();
      return lane.copy(input(me), {output(0)});
    case Collective::send_recv:
      lane.copy(input(0), {to(send_recv_target(call, n, me))});
      return lane.copy(from(send_recv_source(call, n, me)), {output(0)});
    default:
      send_blocks();
      lane.copy(input(me), {output(me)});
      return receive_blocks();
  }
}

void direct_plan(const Request& request, PlanBuilder& rank) {
  LaneBuilder lane = rank.add_lane();
  const int me = rank.rank();
  const int n = rank.ranks();
  if (request.call.collective == Collective::barrier) {
    lane.repeat(n - 1, [&](const Index& i) { lane.signal((me + 1 + i) % n); });
    lane.repeat(n - 1, [&](const Index& i) { lane.wait((me - 1 - i) % n); });
  } else if (works_in_buffers(request)) {
    plan_in_buffers(request.call, rank, lane);
  } else {
    plan_by_messages(request.call, rank, lane);
  }
}

std::string direct_obstacle(const Request& request) {
  const Collective collective = regular_form(request.call.collective);
  const bool names_all_ranks =
      reduces(collective) || collective == Collective::broadcast || collective == Collective::all_gather;
  return names_all_ranks ? native_obstacle(request, PeerAccess::messages) : "";
}

Work direct_work(const Request& request) {
  const Collective collective = regular_form(request.call.collective);
  const double n = request.ranks();
  double bytes = busiest_block_bytes(request.call, request.ranks());
  // A rank with far more to receive than the rest need not share its node's NICs.
  if (request.call.collective == Collective::reduce_scatter_v && request.layout.nodes() > 1) {
    const Reach& far = request.layout.between_nodes;
    bytes = std::max(most_bytes_in(request.call, n) / n,
                     bytes * std::min(1.0, 2 * far.all_peers_gbs / far.one_peer_gbs));
  }
  // A block's threads share out the signals.
  if (collective == Collective::barrier)
    return {.far_hops = 1, .messages = request.on_host ? n - 1 : std::ceil((n - 1) / 8)};
  const bool in_buffers = works_in_buffers(request);
  const bool all_reduces = collective == Collective::all_reduce;
  const bool is_split = all_reduces || (in_buffers && collective == Collective::reduce);
  const double peers = collective == Collective::send_recv ? 1 : n - 1;
  const double moved = (all_reduces ? 2 : 1) * peers * bytes / (is_split ? n : 1);
  Work result = {.connections = peers};
  (collective == Collective::send_recv ? result.far_bytes : result.spread_bytes) = moved;
  if (in_buffers) {
    if (collective == Collective::reduce) result.spread_bytes = moved + bytes;
    result.far_hops = shares_memory(request) ? 0 : 1;
    result.local_steps = collective == Collective::all_to_all ? std::ceil(n / joined_copies(request)) : 1;
    result.memory_bytes = has_root(collective) || all_reduces ? 2 * bytes : moved + 2 * bytes;
    return result;
  }
  if (has_root(collective)) result.nic_users = 1;
  result.far_hops = all_reduces ? 2 : 1;
  const bool is_one_step = collective == Collective::broadcast || collective == Collective::reduce;
  result.messages = is_one_step ? 0 : (all_reduces || collective == Collective::all_to_all ? 2 : 1) * peers;
  result.messages = std::floor(result.messages / joined_copies(request));
  const bool spreads = collective != Collective::send_recv && collective != Collective::gather &&
                       collective != Collective::reduce;
  result.posts = spreads ? (all_reduces ? 2 : 1) * far_peers(request.layout) : 0;
  if (!sends_packets(request))
    result.lane_bytes = (has_root(collective) ? moved + bytes : 2 * moved) /
                        slices_of(request, bytes / (is_split ? n : 1), 1);
  result.memory_bytes = 4 * moved + (sends_packets(request) ? 2 * bytes : 0);
  result.sent_inputs = 1;
  result.scratch_bytes = 2 * peers * bytes / (is_split ? n : 1);
  return result;
}

}  // namespace

bool is_direct(const Algorithm& algorithm) {
  const auto* plan = algorithm.plan.target<decltype(&direct_plan)>();
  return plan != nullptr && *plan == direct_plan;
}

Algorithm direct() {
  return {.name = "direct",
          .summary = "every rank deals with every other at once",
          .collectives = {all_collectives().begin(), all_collectives().end()},
          .plan = direct_plan,
          .obstacle = direct_obstacle,
          .reference_order = always,
          .estimate_us = paced(timed(direct_work), direct_plan),
          .variants = {"/packets"}};
}

}  // namespace lockstep::algorithms
