// Double tree: two binary trees hang from the root and carry half of the data each. A rank with children in
// one is a leaf in the other, so it sends the whole size once in each direction, as in a ring, but through
// only log n ranks. Best for large inputs on very many ranks.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/tree_flow.h"

namespace lockstep::algorithms {
namespace {

void double_tree_plan(const Request& request, PlanBuilder& rank) {
  rank.split_blocks(2);
  const Call& call = request.call;
  for (const int piece : {0, 1})
    flow_through(call, rank, double_tree_node_of(rank.rank(), rank.ranks(), root_of(call), piece));
}

}  // namespace

Algorithm double_tree() {
  return {.name = "double_tree",
          .summary = "two binary trees with half of the data each; log steps at a ring's bytes",
          .collectives = {Collective::all_reduce, Collective::reduce, Collective::broadcast},
          .plan = double_tree_plan,
          .reference_order = [](const Request& request) { return proves_exact(request, double_tree_plan); },
          .estimate_us = with_host_traffic(timed([](const Request& request) {
                                             return tree_work(request, {1.0 * levels(request.ranks()), 2, 2});
                                           }),
                                           double_tree_plan)};
}

}  // namespace lockstep::algorithms
