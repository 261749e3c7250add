// Data flowing up and down a tree of any shape, as a pipeline.
#pragma once

#include <optional>
#include <vector>

#include "algorithms/parts/cost.h"
#include "lockstep/algorithm.h"

namespace lockstep::algorithms {

struct TreeNode {
  std::optional<int> parent;
  std::vector<int> children;
  int piece = 0;         // The piece that this tree carries, and its channel.
  bool is_star = false;  // All ranks are children of the top one.
};

// Its place in the first or second of two binary trees, in only one of which it has children.
TreeNode double_tree_node_of(int me, int n, int root, int piece);

// An all_reduce, reduce, broadcast or barrier, with a lane for each direction that it uses.
void flow_through(const Call& call, PlanBuilder& rank, const TreeNode& node);

struct TreeShape {
  double depth;
  double arity;
  double trees;  // That share the data. A rank has children in only one.
};

Work tree_work(const Request& request, const TreeShape& shape);

}  // namespace lockstep::algorithms
