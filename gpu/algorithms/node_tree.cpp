// Node tree: NCCL's tree. Each channel adds along a chain through every node, in the order of one of the
// layout's rings, and then up one of two binary trees of nodes; the result comes back the same way. With m
// ranks to a node that takes 2(m + log n) steps, and each NIC sends twice its share of the data. Nodes may be
// of any sizes. Best for large inputs on many nodes.
#include <algorithm>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/ranges.h"
#include "algorithms/parts/tree_flow.h"
#include "lockstep/topology.h"

namespace lockstep::algorithms {
namespace {

constexpr int most_tree_channels = 16;

// Half of them use each tree. A NIC that has a channel of each is equally busy in all nodes.
int tree_channels(const Request& request) {
  if (shares_memory(request)) return 1;
  return std::min<int>((request.layout.nodes() > 1 ? 2 : 1) * request.layout.rings.size(),
                       most_tree_channels);
}

// Starts at the same NIC in every node, though a ring crosses every other one backwards.
std::vector<int> chain_through(const Layout& layout, const RingOrder& ring, int node) {
  std::vector<int> chain = layout.ranks_of(node);
  std::ranges::sort(chain, {}, [&](int rank) { return ring.position_of(rank) * (node % 2 == 0 ? 1 : -1); });
  return chain;
}

// A chain's first rank talks to the other nodes. Where a lane has only one block, which could not add four
// sources at the NICs' pace, the second rank takes one of the two child nodes.
TreeNode place_in_channel(const Layout& layout, int me, int channel, int channels) {
  const auto chain_of = std::bind_front(chain_through, std::cref(layout),
                                        std::cref(layout.rings[channel % layout.rings.size()]));
  const auto among_nodes = [&](int node) {
    return double_tree_node_of(node, layout.nodes(), 0, 2 * channel / channels);
  };
  const auto seat_for = [&](std::size_t child, const std::vector<int>& chain) {
    return channels == most_tree_channels ? child % chain.size() : 0;
  };
  const int node = layout.node_of(me);
  const std::vector<int> chain = chain_of(node);
  const std::size_t seat = std::ranges::find(chain, me) - chain.begin();
  const TreeNode own = among_nodes(node);
  TreeNode place{.piece = channel, .is_star = layout.ranks <= 2};
  if (seat > 0) {
    place.parent = chain[seat - 1];
  } else if (own.parent) {
    const std::vector<int> above = chain_of(*own.parent);
    place.parent = above[seat_for(among_nodes(*own.parent).children[0] == node ? 0 : 1, above)];
  }
  if (seat + 1 < chain.size()) place.children.push_back(chain[seat + 1]);
  for (std::size_t child = 0; child < own.children.size(); ++child) {
    if (seat_for(child, chain) == seat) place.children.push_back(chain_of(own.children[child])[0]);
  }
  return place;
}

void node_tree_plan(const Request& request, PlanBuilder& rank) {
  const int channels = tree_channels(request);
  rank.split_blocks(channels);
  rank.set_depth(pipeline_depth(request.call));
  for (int channel = 0; channel < channels; ++channel)
    flow_through(request.call, rank, place_in_channel(request.layout, rank.rank(), channel, channels));
}

std::string node_tree_obstacle(const Request& request) {
  return request.layout.largest_node_size() > max_domain_gpus ? chain_obstacle(request) : "";
}

Work node_tree_work(const Request& request) {
  const Layout& layout = request.layout;
  const int channels = tree_channels(request);
  const int nodes = layout.nodes();
  const double piece_bytes = block_bytes(request.call, channels) / channels;
  const double far = 2.0 * levels(nodes);
  const double near = 2.0 * (layout.largest_node_size() - 1) + (channels == most_tree_channels ? far : 0);
  const double slices = slices_of(request, piece_bytes, 2 * channels);
  const double round_bytes = std::min(piece_bytes, slices * usual_tile_bytes);
  const double sources = nodes == 1 ? 2 : channels == most_tree_channels || nodes == 2 ? 3 : 4;
  const double near_cost = layout.ring_gbs / inside_ring_gbs(layout);
  // Without NVLink, a first rank sends to its chain and to other nodes over one link.
  const double sends = nodes <= 2 ? 1 : shares_pcie(layout) && unevenness(layout) == 1 ? 2.5 : 2;
  const auto relay_us = [&](double reads, double ring_gbs) {
    return std::max(transfer_us(reads * round_bytes / slices, prices::reduce_gbs),
                    transfer_us(2 * channels * round_bytes, ring_gbs));
  };
  return {.near_hops = near,
          .far_hops = far,
          .connections = 2.0 * channels,
          .ring_bytes = std::max(sends, 2 * near_cost) * channels * (piece_bytes - round_bytes),
          .memory_bytes =
              (shares_memory(request) ? 8 : 6) * channels * piece_bytes,  // In one memory, as for `tree`.
          .lane_bytes = sources * (piece_bytes - round_bytes) / slices,
          .relay_us = near * relay_us(2, inside_ring_gbs(layout)) + far * relay_us(sources, layout.ring_gbs),
          .sent_inputs = layout.ranks == 2 ? 1.0 : 0.0,
          .sent_partials = layout.ranks == 2 ? 0.0 : 1.0};
}

}  // namespace

Algorithm node_tree() {
  return {.name = "node_tree",
          .summary = "chains inside nodes and two binary trees between them, on every NIC",
          .collectives = {Collective::all_reduce},
          .plan = node_tree_plan,
          .obstacle = node_tree_obstacle,
          .reference_order = [](const Request& request) { return proves_exact(request, node_tree_plan); },
          .estimate_us = with_host_traffic(timed(node_tree_work), node_tree_plan)};
}

}  // namespace lockstep::algorithms
