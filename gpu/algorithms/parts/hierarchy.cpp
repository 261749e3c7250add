#include "algorithms/parts/hierarchy.h"

#include <algorithm>
#include <cmath>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

std::vector<Phase> wanted_phases(Form form, Collective collective, const Layout& layout) {
  using enum Collective;
  using enum Level;
  const double part = 1.0 / layout.smallest_node_size();
  const double party = party_size(layout);
  const double rail = party * layout.nodes();
  if (form == Form::split_rails) {
    if (collective == all_reduce)
      return {{inside, reduce_scatter, part}, {between, all_reduce, part}, {inside, all_gather, part}};
    if (collective == all_gather) return {{between, all_gather, party}, {inside, all_gather, rail}};
    if (collective == reduce_scatter)
      return {{inside, reduce_scatter, rail}, {between, reduce_scatter, party}};
  } else if (form == Form::leaders) {
    if (collective == all_reduce) return {{inside, reduce}, {between, all_reduce}, {inside, broadcast}};
    if (collective == reduce) return {{inside, reduce}, {between, reduce}};
    if (collective == broadcast) return {{between, broadcast}, {inside, broadcast}};
    if (collective == barrier) return {{inside, barrier}, {between, barrier}, {inside, barrier}};
  } else if (collective == all_reduce) {
    return {{inside, all_reduce}, {between, all_reduce}};
  }
  return {};
}

}  // namespace

Division Hierarchy::divide(Collective collective, const Layout& layout) const {
  using enum Form;
  const bool few_guests = party_size(layout) <= 2;
  const auto can_run = [](const Phase& phase) { return does(*phase.algorithm, phase.collective); };
  for (const Form form : {few_guests ? split_rails : leaders, leaders, split_rails, whole_rails}) {
    std::vector<Phase> phases = wanted_phases(form, collective, layout);
    for (Phase& phase : phases) {
      phase.algorithm = (phase.level == Level::inside ? inside : between).get();
      phase.shares_nics = form != leaders;
    }
    if (!phases.empty() && std::ranges::all_of(phases, can_run)) return {form, std::move(phases)};
  }
  return {whole_rails, {}};
}

InnerCall::InnerCall(const Request& outer, const Phase& which, int ranks)
    : phase(which),
      call{.collective = phase.collective,
           .type = outer.call.type,
           .op = outer.call.op,
           .count = static_cast<std::size_t>(std::ceil(static_cast<double>(outer.call.count) * phase.blocks)),
           .reproducible = outer.call.reproducible,
           .wide_partials = outer.call.wide_partials,
           .wraps_average = outer.call.wraps_average},
      layout(Layout::flat(ranks)),
      on_host(outer.on_host) {
  const bool is_inside = phase.level == Level::inside;
  if (!is_inside || outer.layout.nodes() == 1)
    network_users = phase.shares_nics ? outer.network_users : std::min(outer.network_users, 1);
  // The first phase has applied the scalars.
  if (!is_inside && call.op == Op::premul_sum) call.op = Op::sum;
  if (has_root(outer.call.collective)) {
    const int root = outer.call.root;
    call.root = is_inside ? outer.layout.index_in_node(root) % ranks : outer.layout.node_of(root);
  }
  if (is_inside && ranks == outer.ranks()) {
    layout = outer.layout;
    return;
  }
  Reach reach = is_inside ? outer.layout.inside_node : outer.layout.between_nodes;
  reach.latency_us = hop_us(outer.layout, !is_inside);
  if (!is_inside && !phase.shares_nics) reach.all_peers_gbs = reach.one_peer_gbs;
  layout.inside_node = layout.between_nodes = reach;
  layout.ring_gbs = is_inside ? reach.all_peers_gbs : std::min(reach.all_peers_gbs, reach.one_peer_gbs);
  // Where only some pairs have NVLink, a node's rings keep to those, and are no slower than the cluster's.
  if (is_inside && unevenness(outer.layout) > 1) layout.ring_gbs = outer.layout.ring_gbs;
  layout.memory_bandwidth_gbs = outer.layout.memory_bandwidth_gbs;
}

int party_size(const Layout& layout) {
  return (layout.largest_node_size() - 1) / layout.smallest_node_size() + 1;
}

}  // namespace lockstep::algorithms
