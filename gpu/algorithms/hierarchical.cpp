// Hierarchical: "hierarchical:A+B" runs A inside each node and B between nodes. All-reduce is a
// reduce-scatter inside, an all-reduce on every rail, and an all-gather inside, so with m ranks to a node
// each NIC carries 1/m of the data, and the phases overlap. hierarchy.h has the other forms, for uneven nodes
// and for an A that lacks those collectives. Best on clusters, at all but the smallest sizes.
#include <algorithm>
#include <bit>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "algorithms/parts/hierarchy.h"
#include "kernels/limits.h"
#include "lockstep/collection.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::algorithms {
namespace {

constexpr int most_ranks_to_prove = 32;

// The phases of one request, each with a call like the slowest node's.
struct Outline : Division {
  Outline(const Hierarchy& hierarchy, const Request& request)
      : Division(hierarchy.divide(request.call.collective, request.layout)) {
    const Layout& layout = request.layout;
    const int workers = form == Form::leaders ? layout.largest_node_size() : layout.smallest_node_size();
    for (const Phase& phase : phases)
      calls.emplace_back(request, phase, phase.level == Level::inside ? workers : layout.nodes());
  }

  std::vector<InnerCall> calls;
};

std::string inner_obstacle(const Hierarchy& hierarchy, const Request& request) {
  Outline outline(hierarchy, request);
  if (outline.form != Form::leaders && party_size(request.layout) > kernels::max_step_sources)
    return fmt::format("one node has over {} times the ranks of another", kernels::max_step_sources);
  for (InnerCall& inner : outline.calls) {
    const Algorithm& algorithm = *inner.phase.algorithm;
    const bool is_inside = inner.phase.level == Level::inside;
    inner.call.reproducible = false;  // That is asked of the whole.
    std::string why = obstacle(algorithm, inner.request());
    if (why.empty() && is_inside && outline.form == Form::leaders)
      why =
          obstacle(algorithm, InnerCall(request, inner.phase, request.layout.smallest_node_size()).request());
    if (!why.empty())
      return fmt::format("{} can't run {} nodes: {}", algorithm.name, is_inside ? "inside" : "between", why);
  }
  return "";
}

// Nodes must be subtrees of the reference's tree, and their sums must pass between phases unrounded.
bool hierarchical_reference_order(const Hierarchy& hierarchy, const Request& request) {
  const Layout& layout = request.layout;
  const int size = layout.largest_node_size();
  if (rounds_partials(request.call) && (size > 1 || request.call.op == Op::premul_sum)) return false;
  if (!layout.fills_nodes_in_order() || request.ranks() <= 4)
    return proves_exact(request, std::bind_front(&Hierarchy::plan, hierarchy), most_ranks_to_prove);
  if (layout.nodes() > 1 && !std::has_single_bit(static_cast<unsigned>(size))) return false;
  const Outline outline(hierarchy, request);
  const int last_size = layout.smallest_node_size();
  if (outline.form != Form::leaders && last_size != size && last_size > 1)
    return false;  // Guests are out of turn.
  if (outline.form == Form::leaders &&
      !is_exact(*hierarchy.inside, InnerCall(request, outline.phases[0], last_size).request()))
    return false;
  return std::ranges::all_of(outline.calls,
                             [](const InnerCall& it) { return is_exact(*it.phase.algorithm, it.request()); });
}

// What lies outside the inner plans: handing over between phases, guests, and putting blocks in order.
Work own_work(const Outline& outline, const Request& request) {
  const Collective collective = request.call.collective;
  const bool is_staged = collective == Collective::all_gather || collective == Collective::reduce_scatter;
  const double blocks = is_staged ? request.ranks() : 1;
  const bool is_wide = needs_wide_partials(request.call);
  const double bytes = blocks * block_bytes(request.call) * (is_wide ? wide_ratio(request.call) : 1);
  const double guests = outline.form == Form::leaders ? 0 : party_size(request.layout) - 1;
  return {.near_hops = guests > 0 ? 2.0 : 0.0,
          .messages = outline.phases.size() - 1.0 + (is_staged && guests > 0 ? blocks : 0),
          .local_steps = is_staged ? blocks : 0,
          // Inner steps are as wide as a rail, and a guest's as all rails.
          .turns = (is_staged ? blocks : 0) + 4 * guests * request.layout.smallest_node_size(),
          .near_bytes = guests * bytes,
          .memory_bytes = (2 + 4 * guests) * bytes,
          .scratch_bytes = is_staged ? 3 * bytes
                           : is_wide ? bytes
                                     : 0};
}

// With wide partial results, a phase moves more than it would as a call of its own: its inputs are wide too,
// and so are its results unless it finishes them.
double phase_us(InnerCall inner) {
  const Phase& phase = inner.phase;
  const double alone_us = estimate_us(*phase.algorithm, inner.request());
  Call& call = inner.call;
  if (!needs_wide_partials(call)) return alone_us;
  const bool returns_narrow = phase.level == Level::between && call.collective == Collective::all_reduce;
  call.count =
      call.count * size_of(call.type) * (wide_ratio(call) + (returns_narrow ? 1 : wide_ratio(call))) / 2;
  call.type = Type::u8;
  call.op = Op::sum;
  return std::max(alone_us, estimate_us(*phase.algorithm, inner.request()));
}

// Latencies add up. Both levels' links work at once, except on the first tile and where phases share scratch.
double total_us(const Hierarchy& hierarchy, const Request& request) {
  Outline outline(hierarchy, request);
  double latency_us = 0;
  double inside_us = 0;
  double between_us = 0;
  for (InnerCall& inner : outline.calls) {
    const double whole_us = phase_us(inner);
    inner.call.count = std::min<std::size_t>(inner.call.count, 1);
    const double least_us = estimate_us(*inner.phase.algorithm, inner.request());
    latency_us += least_us - time_us(inner.request(), {.native = shares_memory(request)});
    (inner.phase.level == Level::inside ? inside_us : between_us) += whole_us - least_us;
  }
  const Work own = own_work(outline, request);
  const double bytes = std::max(block_bytes(request.call, request.ranks()), 1.0);
  const bool overlaps = own.scratch_bytes == 0 && !shares_memory(request);
  const double exposed = overlaps ? pipelined_bytes(bytes, 2) / bytes - 1 : 1;
  if (shares_pcie(request.layout) && !request.on_host)
    return time_us(request, own) + latency_us + (1 + exposed) * inside_us + between_us;
  return time_us(request, own) + latency_us + std::max(inside_us, between_us) +
         exposed * std::min(inside_us, between_us);
}

Algorithm hierarchical_with(const Hierarchy& hierarchy) {
  std::vector<Collective> collectives;
  for (const Collective collective : all_collectives()) {
    if (!hierarchy.divide(collective, Layout::flat(1)).phases.empty()) collectives.push_back(collective);
  }
  const Algorithm& inside = *hierarchy.inside;
  const Algorithm& between = *hierarchy.between;
  if (collectives.empty()) refuse("{} and {} make up no collective together", inside.name, between.name);
  const Planner plan = std::bind_front(&Hierarchy::plan, hierarchy);
  const Estimate total = std::bind_front(total_us, hierarchy);
  return {.name = "hierarchical",
          .summary = "one algorithm inside nodes and one between them, as in hierarchical:ring+tree",
          .collectives = collectives,
          .plan = plan,
          .obstacle = std::bind_front(inner_obstacle, hierarchy),
          .reference_order = std::bind_front(hierarchical_reference_order, hierarchy),
          // The phases have counted the host's traffic already.
          .estimate_us =
              [on_gpus = paced(total, plan), total](const Request& request) {
                return request.on_host ? total(request) : on_gpus(request);
              },
          .proved = inside.proved && between.proved && !inside.even_pieces && !between.even_pieces,
          .keeps_partials_wide = inside.keeps_partials_wide && between.keeps_partials_wide};
}

Algorithm from_names(std::string_view text, const AlgorithmCollection& collection) {
  const std::vector<std::string_view> names = split(text, '+');
  if (names.size() != 2)
    refuse("it takes two algorithms, for inside nodes and between them, as in hierarchical:ring+tree");
  const Hierarchy hierarchy{collection.find(names[0]), collection.find(names[1])};
  if (hierarchy.inside->name == "hierarchical" || hierarchy.between->name == "hierarchical")
    refuse("there are only two levels, so neither can be hierarchical");
  return hierarchical_with(hierarchy);
}

}  // namespace

Algorithm hierarchical() {
  Algorithm algorithm = hierarchical_with(
      {std::make_shared<const Algorithm>(ring()), std::make_shared<const Algorithm>(halving_doubling())});
  algorithm.with_parameters = from_names;
  algorithm.variants = {"direct+recursive_doubling",  "direct+tree:8", "direct+halving_doubling",
                        "direct+double_tree",         "direct+bruck",  "direct+ring",
                        "binomial+recursive_doubling"};
  return algorithm;
}

}  // namespace lockstep::algorithms
