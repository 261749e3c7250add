// Tree: each rank has up to K children ("tree:K"; 2 by default, and 1 makes a chain). Data flows up and down
// as a pipeline, through log_K n ranks each way, and a rank sends the whole size to each child. A higher
// arity trades bandwidth for steps. Best for small inputs on very many ranks.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/tree_flow.h"
#include "kernels/limits.h"

namespace lockstep::algorithms {
namespace {

TreeNode tree_node_of(int me, int n, int root, int arity) {
  const std::int64_t place = (me - root + n) % n;
  TreeNode node{.is_star = arity >= n - 1};
  if (place > 0) node.parent = ((place - 1) / arity + root) % n;
  for (std::int64_t child = place * arity + 1; child <= (place + 1) * arity && child < n; ++child)
    node.children.push_back(static_cast<int>((child + root) % n));
  return node;
}

double depth_of(int n, int arity) {
  if (arity == 1) return n - 1;
  int depth = 0;
  for (int place = n - 1; place > 0; place = (place - 1) / arity) ++depth;
  return depth;
}

Algorithm tree_with(int arity) {
  const Planner plan = [=](const Request& request, PlanBuilder& rank) {
    flow_through(request.call, rank, tree_node_of(rank.rank(), rank.ranks(), root_of(request.call), arity));
  };
  return {
      .name = "tree",
      .summary = "up and down a tree, pipelined; tree:K has arity K",
      .collectives = {Collective::all_reduce, Collective::reduce, Collective::broadcast, Collective::barrier},
      .plan = plan,
      .obstacle = [=](const Request& request) { return arity == 1 ? chain_obstacle(request) : ""; },
      .reference_order =
          [=](const Request& request) { return arity >= request.ranks() - 1 || proves_exact(request, plan); },
      .estimate_us =
          with_host_traffic(timed([=](const Request& request) {
                              return tree_work(request, {depth_of(request.ranks(), arity), 1.0 * arity, 1});
                            }),
                            plan),
      .proved = true,
      .keeps_partials_wide = true};
}

}  // namespace

Algorithm tree() {
  Algorithm algorithm = tree_with(2);
  algorithm.with_parameters = [](std::string_view text, const AlgorithmCollection&) {
    return tree_with(parse_parameter(text, "the arity", 1, kernels::max_step_sources - 1));
  };
  algorithm.variants = {"8"};
  return algorithm;
}

}  // namespace lockstep::algorithms
