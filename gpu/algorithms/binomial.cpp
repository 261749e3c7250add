// Binomial tree: the reference's own tree, in which each range of ranks is led by the root if it is there,
// and else by its first rank. It takes log n steps, or twice that for all-reduce, and the root handles the
// whole size at each. Partial results are wide. Best for small inputs of the collectives that have a root.
#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "algorithms/parts/ranges.h"

namespace lockstep::algorithms {
namespace {

struct Branch {
  int leader;
  Range ranks;
};

struct Family {
  std::optional<int> parent;
  std::vector<Branch> children;  // Smallest first.
  Range ranks;                   // This rank and all below it.
};

Family family_of(int me, int n, int root) {
  const auto branch = [&](int first, int size) {
    return Branch{root >= first && root < first + size ? root : first, {first, std::min(size, n - first)}};
  };
  Family family{.ranks = {me, 1}};
  for (int size = 1; size < n && !family.parent; size *= 2) {
    const int sibling = (me / size * size) ^ size;
    if (sibling >= n) continue;
    const Branch both = branch(sibling & ~size, 2 * size);
    if (both.leader == me) {
      family.children.push_back(branch(sibling, size));
      family.ranks = both.ranks;
    } else {
      family.parent = both.leader;
    }
  }
  return family;
}

Operands output_and_children(const Family& family) {
  Operands destinations = {output(0)};
  for (const Branch& child : family.children) destinations.push_back(to(child.leader));
  return destinations;
}

void reduce_up(PlanBuilder& rank, RangeLane& lane, const Family& family, const Operands& results) {
  const Operand sum = Row::in_scratch(rank, {0, 1}, Precision::wide).start;
  Operands terms = {input(0)};
  for (const Branch& child : family.children) {
    if (terms.size() == 2) {
      lane.run({terms, {sum}});
      terms = {sum};
    }
    terms.push_back(from(child.leader).as(Precision::wide));
  }
  lane.run(family.parent ? RangeStep{terms, {to(*family.parent).as(Precision::wide)}}
                         : RangeStep{terms, results, 1, Action::finish});
}

void gather(PlanBuilder& rank, RangeLane& lane, const Family& family) {
  if (family.parent && family.children.empty()) return lane.run({{input(0)}, {to(*family.parent)}});
  const Row blocks = family.parent ? Row::in_scratch(rank, family.ranks) : Row{output(0)};
  lane.run({{input(0)}, {blocks.at(rank.rank())}});
  for (const Branch& child : family.children) lane.copy({from(child.leader)}, blocks, child.ranks);
  if (family.parent) lane.copy(blocks, {to(*family.parent)}, family.ranks);
}

void scatter(PlanBuilder& rank, RangeLane& lane, const Family& family) {
  if (family.parent && family.children.empty()) return lane.run({{from(*family.parent)}, {output(0)}});
  const Row blocks = family.parent ? Row::in_scratch(rank, family.ranks) : Row{input(0)};
  if (family.parent) lane.copy({from(*family.parent)}, blocks, family.ranks);
  for (auto child = family.children.rbegin(); child != family.children.rend(); ++child)
    lane.copy(blocks, {to(child->leader)}, child->ranks);
  lane.run({{blocks.at(rank.rank())}, {output(0)}});
}

void binomial_plan(const Request& request, PlanBuilder& rank) {
  const Family family = family_of(rank.rank(), rank.ranks(), root_of(request.call));
  RangeLane lane(request.call, rank);
  switch (regular_form(request.call.collective)) {
    case Collective::all_reduce:
      reduce_up(rank, lane, family, output_and_children(family));
      if (family.parent) lane.run({{from(*family.parent)}, output_and_children(family)});
      return;
    case Collective::reduce:
      return reduce_up(rank, lane, family, {output(0)});
    case Collective::broadcast:
      return lane.run({{family.parent ? from(*family.parent) : input(0)}, output_and_children(family)});
    case Collective::gather:
      return gather(rank, lane, family);
    default:
      return scatter(rank, lane, family);
  }
}

Work binomial_work(const Request& request) {
  const Call& call = request.call;
  const Collective collective = regular_form(call.collective);
  const double passes = collective == Collective::all_reduce ? 2 : 1;
  const int near = near_levels(request.layout);
  const int far = levels(request.ranks()) - near;
  const bool moves_blocks = collective == Collective::gather || collective == Collective::scatter;
  const double growth = wide_ratio(call);
  const double bytes = block_bytes(call) * (growth + passes - 1);
  const double near_blocks = moves_blocks ? std::min(1 << near, request.ranks()) - 1 : near;
  const double far_blocks = moves_blocks ? request.ranks() - 1 - near_blocks : far;
  // A rank sends to all its children at once, so the first round waits at each level for all that lie below.
  const bool spreads = collective == Collective::broadcast || passes == 2;
  const double round_bytes = spreads ? pipelined_bytes(block_bytes(call), 2) - block_bytes(call) : 0;
  // A _v form goes block by block, and the largest child's wait for free slots.
  const double credit_hops =
      has_counts(call.collective) && !shares_memory(request) ? request.ranks() / 2.0 : 0;
  // A branch's blocks are received, and half of them sent on, one level after another.
  const double passed_blocks = moves_blocks ? 4.0 * request.ranks() : 0;
  return {.near_hops = passes * near,
          .far_hops = passes * far + credit_hops,
          .messages = has_counts(call.collective) ? request.ranks() : 0.0,
          .turns = passed_blocks,
          .posts = spreads ? far * (far - 1) / 2.0 : 0,
          .connections = 1.0 * (near + far),
          .near_bytes = near_blocks * bytes + near * (near - 1) * round_bytes / 2,
          .far_bytes =
              pipelined_bytes(far_blocks * bytes, moves_blocks ? 2 : 1) + far * (far - 1) * round_bytes / 2,
          .nic_users = 1,
          .memory_bytes = (3 * (near_blocks + far_blocks) + 2) * bytes,
          .lane_bytes = ((near + far) * (near + far + 3) * round_bytes / 2 + passed_blocks * bytes) /
                        slices_of(request, block_bytes(call), 1),
          .scratch_bytes = 2 * (near_blocks + far_blocks) * bytes};
}

}  // namespace

Algorithm binomial() {
  using enum Collective;
  return {.name = "binomial",
          .summary = "the reference's tree, from the root; log steps, reproducible",
          .collectives = {all_reduce, reduce, broadcast, gather, scatter, gather_v, scatter_v},
          .plan = binomial_plan,
          .reference_order = always,
          .estimate_us = paced(timed(binomial_work), binomial_plan)};
}

}  // namespace lockstep::algorithms
