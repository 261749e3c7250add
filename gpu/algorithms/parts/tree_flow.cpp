#include "algorithms/parts/tree_flow.h"

#include <algorithm>

#include "algorithms/parts/built_in.h"

namespace lockstep::algorithms {
namespace {

Operands output_and_children(const TreeNode& node) {
  Operands destinations = {output(node.piece)};
  for (const int child : node.children) destinations.push_back(to(child, node.piece));
  return destinations;
}

void reduce_up(const Call& call, PlanBuilder& rank, const TreeNode& node, const Operands& results) {
  const Precision sent = node.is_star ? input_precision(call) : partial_precision(call);
  std::vector<int> senders = node.children;
  senders.push_back(rank.rank());
  std::ranges::sort(senders);
  Operands terms;
  for (const int sender : senders)
    terms.push_back(sender == rank.rank() ? input(node.piece) : from(sender, node.piece).as(sent));
  if (!node.parent) return rank.add_lane().finish(terms, results);
  rank.add_lane().reduce(terms, {to(*node.parent, node.piece).as(sent)});
}

void meet(LaneBuilder lane, const TreeNode& node) {
  for (const int child : node.children) lane.wait(child, node.piece);
  if (node.parent) {
    lane.signal(*node.parent, node.piece);
    lane.wait(*node.parent, node.piece);
  }
  for (const int child : node.children) lane.signal(child, node.piece);
}

}  // namespace

// The other ranks take the places 1 to n-1, and a place's height is its lowest set bit. So odd places are
// leaves, and the second tree moves every rank on by one.
TreeNode double_tree_node_of(int me, int n, int root, int piece) {
  const int last = n - 1;
  const auto rank_at = [&](int place) { return (root + 1 + (place - 1 + piece) % last) % n; };
  const int top = power_below(last);
  TreeNode node{.piece = piece, .is_star = n <= 2};
  if (me == root) {
    if (n > 1) node.children = {rank_at(top)};
    return node;
  }
  const int place = ((me - root - 1 + n) % n - piece + last) % last + 1;
  const auto above = [](int below) { return (below & (below - 1)) | ((below & -below) * 2); };
  int parent = above(place);
  while (place != top && parent > last) parent = above(parent);
  node.parent = place == top ? root : rank_at(parent);
  int reach = (place & -place) / 2;
  if (reach > 0) node.children.push_back(rank_at(place - reach));
  while (place + reach > last) reach /= 2;
  if (reach > 0) node.children.push_back(rank_at(place + reach));
  return node;
}

void flow_through(const Call& call, PlanBuilder& rank, const TreeNode& node) {
  if (call.collective == Collective::barrier) return meet(rank.add_lane(), node);
  if (call.collective == Collective::reduce) return reduce_up(call, rank, node, {output(node.piece)});
  if (call.collective == Collective::all_reduce) {
    reduce_up(call, rank, node, output_and_children(node));
    if (!node.parent) return;
  }
  rank.add_lane().copy(node.parent ? from(*node.parent, node.piece) : input(node.piece),
                       output_and_children(node));
}

Work tree_work(const Request& request, const TreeShape& shape) {
  const Collective collective = request.call.collective;
  const double passes = has_root(collective) ? 1 : 2;
  const double piece_bytes = block_bytes(request.call, shape.trees) / shape.trees;
  const double arity = std::min(shape.arity, request.ranks() - 1.0);
  const double upward = passes == 2 ? shape.trees : 0;
  const double fill_bytes =
      pipelined_bytes(piece_bytes * shape.trees, passes * shape.depth) / shape.trees - piece_bytes;
  // However many trees there are, all pieces pass the root's link.
  const double pieces = std::max<double>(arity + upward, shape.trees);
  return {.far_hops = passes * shape.depth,
          .messages = collective == Collective::barrier ? shape.depth * (arity - 1) : 0,
          .posts = request.layout.nodes() > 1 ? shape.depth * std::max(arity - 1, 0.0) : 0,
          .connections = passes * shape.depth * arity,
          .far_bytes = pieces * piece_bytes + arity * fill_bytes,
          .nic_users = shape.trees > 1 ? 2 : HUGE_VAL,  // A double tree's lowest levels stay in a node.
          .memory_bytes = passes * (arity + 2 * shape.trees) * piece_bytes,
          .lane_bytes = (arity + 1) * (piece_bytes + fill_bytes) /
                        slices_of(request, piece_bytes, passes * shape.trees),
          .fill_bytes = collective == Collective::reduce ? shape.trees * fill_bytes * (arity + 1) / 2 : 0,
          .sent_inputs = shape.depth <= 1 ? 1.0 : 0.0,
          .sent_partials = shape.depth <= 1 ? 0.0 : 1.0};
}

}  // namespace lockstep::algorithms
