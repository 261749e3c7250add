#include "timing/simulator.h"

#include <algorithm>

#include "executor/tiling.h"
#include "lockstep/collection.h"
#include "timing/long_loops.h"
#include "timing/lower_bound.h"
#include "timing/symmetry.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr std::size_t listed_links = 12;
constexpr double long_round_steps = 4e6;  // Rounds this long hardly overlap, so fewer show the pace.

Symmetry symmetry_of(const Algorithm& algorithm, const Request& request, const Topology& topology,
                     const Conditions& conditions) {
  validate(conditions, topology, request.ranks());
  const bool may_fold = conditions.use_symmetry && conditions.links.empty();
  return may_fold ? find_symmetry(algorithm, request, topology) : Symmetry::none(topology, request.ranks());
}

int blocks_of_a_rank(const Layout& layout, const Topology& topology, const Costs& costs) {
  std::vector<int> ranks(topology.total_gpus());
  for (int rank = 0; rank < layout.ranks; ++rank) ++ranks[layout.gpu_of(rank)];
  const int most = *std::max_element(ranks.begin(), ranks.end());
  return (most == layout.ranks ? costs.blocks_on_one_gpu : costs.blocks_across_gpus) / most;
}

// Loads and times for units of one byte.
std::vector<LinkLoad> busiest_resources(const StepGraph& graph, const Fabric& fabric) {
  std::vector<std::pair<double, Resource>> order;
  for (Resource resource = 0; resource < fabric.resources(); ++resource) {
    const double units = graph.round_units[resource];
    if (units > 0) order.emplace_back(-units * fabric.us_per_byte(resource), resource);
  }
  std::sort(order.begin(), order.end());
  std::vector<LinkLoad> loads;
  for (const auto& [negated_us, resource] : order) {
    if (loads.size() == listed_links) break;
    if (!loads.empty() && -negated_us > (1 - 1e-6) * loads.back().busy_us) continue;
    loads.push_back({fabric.name(resource), graph.round_units[resource], -negated_us});
  }
  return loads;
}

// By simulated rank, from the first start.
std::vector<double> start_times(const Conditions& conditions, int ranks, int period_ranks) {
  std::vector<double> delays_us(ranks);
  for (const auto& [rank, delay_us] : conditions.stragglers)
    delays_us[rank] = std::max(delays_us[rank], delay_us);
  const double first_us = *std::min_element(delays_us.begin(), delays_us.end());
  std::vector<double> starts_us(period_ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    double& start_us = starts_us[rank % period_ranks];
    start_us = std::max(start_us, delays_us[rank] - first_us + conditions.costs.launch_us);
  }
  return starts_us;
}

}  // namespace

struct Simulator::State {
  Rounds rounds_for(std::size_t count) const {
    const std::uint64_t element_bytes = size_of(call.type);
    const std::uint64_t elements =
        has_counts(call.collective) || call.collective == Collective::barrier ? largest_block(call) : count;
    const double chunk_bytes = static_cast<double>(elements * element_bytes) / graph.pieces;
    const int most_slices = std::max<int>(1, blocks_of_a_rank / graph.most_lanes);
    if (is_native) {
      // Packets carry a flag beside each word of data, and need no handshake.
      return {1, chunk_bytes * (sends_packets ? 2 : 1), most_slices, !sends_packets};
    }
    const Program program{.pieces = graph.pieces,
                          .scratch_units = graph.scratch_units,
                          .semaphores = !graph.queues.empty() || !graph.guards.empty()};
    const auto [tiling, slices] =
        choose_tiling(program, {.count = elements,
                                .element_bytes = static_cast<std::uint32_t>(element_bytes),
                                .scratch_bytes = std::max(costs.scratch_bytes, least_scratch_bytes(program)),
                                .most_slices = static_cast<std::uint32_t>(most_slices),
                                .sweep_bytes = costs.sweep_bytes});
    const std::uint64_t rounds = divide_up(tiling.tiles, slices);
    return {rounds, chunk_bytes / rounds, static_cast<int>(slices)};
  }

  std::string algorithm;
  Call call;
  Costs costs;
  double exact_steps;
  int blocks_of_a_rank;
  bool is_native;
  bool sends_packets;
  StepGraph graph;
  std::vector<double> starts_us;
  std::vector<LinkLoad> busiest;
};

Simulator::Simulator(const Algorithm& algorithm, const Request& request, const Topology& topology,
                     const Conditions& conditions) {
  const Symmetry symmetry = symmetry_of(algorithm, request, topology, conditions);
  state_ = std::make_unique<State>(
      State{.algorithm = algorithm.name,
            .call = request.call,
            .costs = conditions.costs,
            .exact_steps = conditions.exact_steps,
            .blocks_of_a_rank = blocks_of_a_rank(request.layout, topology, conditions.costs),
            .is_native = algorithm.native != nullptr || algorithm.protocol == Protocol::packets,
            .sends_packets = algorithm.protocol == Protocol::packets,
            .graph = build_graph(algorithm, request, symmetry, conditions.costs),
            .starts_us = start_times(conditions, request.ranks(), symmetry.period_ranks)});
  Fabric fabric(topology, conditions, symmetry.period_nodes);
  share_links(state_->graph, request.layout, fabric);
  state_->busiest = busiest_resources(state_->graph, fabric);
}

Simulator::~Simulator() = default;

Simulation Simulator::run(std::size_t count, const Observer& observer) const {
  const StepGraph& graph = state_->graph;
  Rounds rounds = state_->rounds_for(count);
  const LongLoops loops(graph);
  const bool shortens = loops.can_shorten() && !observer && graph.steps_in_a_round > state_->exact_steps;
  const double round_steps =
      (shortens ? loops.steps_in_a_short_round() : graph.steps_in_a_round) + graph.lanes.size() + 1;
  const double affordable =
      std::max(round_steps > long_round_steps ? 4.0 : 8.0, state_->exact_steps / round_steps);
  rounds.played = std::min<double>(rounds.count, affordable);
  if (const double steps = round_steps * rounds.played; steps > max_simulated_steps) {
    refuse(
        "{} takes {:.3g} steps here, over the simulator's limit of {:g}; use fewer nodes or "
        "another algorithm",
        state_->algorithm, steps, max_simulated_steps);
  }
  Simulation result{.time_us = *std::max_element(state_->starts_us.begin(), state_->starts_us.end()),
                    .simulated_ranks = graph.ranks,
                    .shortened_loops = shortens,
                    .rounds = rounds.count,
                    .played_rounds = rounds.played,
                    .busiest = state_->busiest};
  result.time_us = std::max(result.time_us, shortens ? loops.replay_short(rounds, state_->starts_us)
                                                     : replay(graph, rounds, state_->starts_us, observer));
  for (LinkLoad& load : result.busiest) {
    load.bytes *= rounds.unit_bytes * rounds.count;
    load.busy_us *= rounds.unit_bytes * rounds.count;
    // Transfers of different waves may have overlapped by more than the link allows.
    result.time_us = std::max(result.time_us, state_->costs.launch_us + load.busy_us);
  }
  return result;
}

VirtualTime virtual_time(const Call& call, const Algorithm& algorithm, PeerAccess access,
                         const Topology& topology, std::span<const int> gpu_of_rank,
                         const Conditions& conditions) {
  const Layout layout = Layout::of(topology, gpu_of_rank);
  validate(call, layout.ranks);
  // Placement changes no plan, but a plan from a file may be for one placement only.
  Request request{call, layout, access, Placement::in_place, false, true};
  if (!obstacle(algorithm, request).empty()) request.placement = Placement::out_of_place;
  if (const std::string why = obstacle(algorithm, request); !why.empty())
    refuse_algorithm("algorithm {} does not apply to {}: {}", algorithm.name, describe(call), why);
  return {Simulator(algorithm, request, topology, conditions).run(call.count).time_us,
          lower_bound_us(call, topology, gpu_of_rank, conditions)};
}

}  // namespace lockstep::timing
