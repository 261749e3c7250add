#include "timing/simulator.h"

#include <algorithm>

#include "executor/tiling.h"
#include "lockstep/collection.h"
#include "timing/long_loops.h"
#include "timing/lower_bound.h"
#include "timing/symmetry.h"
#include "topology/blueprint.h"
#include "topology/catalog.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr std::size_t listed_links = 12;
constexpr int blocks_on_one_gpu = 256;
constexpr double long_round_steps = 4e6;  // Rounds this long hardly overlap, so fewer show the pace.

Symmetry symmetry_of(const Algorithm& algorithm, const Request& request, const Topology& topology,
                     const Conditions& conditions) {
  validate(conditions, topology, request.ranks());
  // No period is shorter than a leaf, and looking for one takes long where plans are large.
  const std::int64_t leaf_gpus =
      std::int64_t{1} * topology.network().nodes_per_leaf * topology.gpus_per_node();
  require_room(algorithm, request, std::min<std::int64_t>(request.ranks(), leaf_gpus), conditions);
  const bool may_fold = conditions.takes_shortcuts && conditions.links.empty();
  return may_fold ? find_symmetry(algorithm, request, topology) : Symmetry::none(topology, request.ranks());
}

int most_ranks_on_a_gpu(const Layout& layout, const Topology& topology) {
  std::vector<int> ranks(topology.total_gpus());
  for (int rank = 0; rank < layout.ranks; ++rank) ++ranks[layout.gpu_of(rank)];
  return *std::max_element(ranks.begin(), ranks.end());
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

bool offers_switch(const Topology& topology, const Layout& layout) {
  const GpuFacts* facts = gpu_in_product_name(topology.gpu().name);
  if (facts == nullptr || facts->architecture < 90 || layout.nodes() > 1 || layout.ranks < 3 ||
      devices_of_kind(topology.blueprint(), ComponentKind::nvswitch).empty() ||
      most_ranks_on_a_gpu(layout, topology) > 1)
    return false;
  for (int rank = 1; rank < layout.ranks; ++rank) {
    if (!topology.has_nvlink(layout.gpu_of(0), layout.gpu_of(rank))) return false;
  }
  return true;
}

struct Simulator::State {
  int blocks_of_a_rank(std::size_t count) const {
    if (sharers == ranks) return blocks_on_one_gpu / sharers;
    Call sized = call;
    sized.count = count;
    const int rank = has_root(call.collective) ? call.root : 0;
    const std::uint64_t elements = std::max(buffer_elements(sized, ranks, rank, Side::input),
                                            buffer_elements(sized, ranks, rank, Side::output));
    return usual_blocks_across_gpus(elements * size_of(call.type), is_one_node) / sharers;
  }

  Rounds rounds_for(std::size_t count) const {
    const std::uint64_t element_bytes = size_of(call.type);
    const std::uint64_t elements =
        has_counts(call.collective) || call.collective == Collective::barrier ? largest_block(call) : count;
    // Packets carry a flag beside each word of data, and need no handshake.
    const double chunk_bytes =
        static_cast<double>(elements * element_bytes) / graph.pieces * (graph.sends_packets ? 2 : 1);
    const int most_slices = std::max<int>(1, blocks_of_a_rank(count) / graph.most_lanes);
    if (is_native) {
      const int slices = std::clamp<double>(chunk_bytes / prices::sweep_bytes, 1, most_slices);
      return {1, chunk_bytes, slices, prices::threads_for(chunk_bytes / slices, 1) * costs.thread_turn_us};
    }
    const Program program{.pieces = graph.pieces,
                          .scratch_units = graph.scratch_units,
                          .semaphores = !graph.queues.empty() || !graph.guards.empty(),
                          .slot_units = graph.inbox_units,
                          .packet_units = graph.packet_units,
                          .laps = graph.packet_units > 0};
    const auto [tiling, slices] = choose_tiling(
        program, {.count = elements,
                  .element_bytes = static_cast<std::uint32_t>(element_bytes),
                  .scratch_bytes = std::max(prices::scratch_bytes * prices::scratch_growth(ranks),
                                            least_scratch_bytes(program)),
                  .most_slices = static_cast<std::uint32_t>(most_slices),
                  .sweep_bytes = prices::sweep_bytes,
                  .slot_bytes = std::max(prices::inbox_bytes, least_slot_bytes(program))});
    const std::uint64_t rounds = divide_up(tiling.tiles, slices);
    const double threads =
        prices::threads_for(static_cast<double>(tiling.tile_length * element_bytes), graph.most_moves);
    return {rounds, chunk_bytes / rounds, static_cast<int>(slices), threads * costs.thread_turn_us,
            !graph.sends_packets};
  }

  std::string algorithm;
  Call call;
  Costs costs;
  double exact_steps;
  double most_steps;
  int ranks;
  int sharers;  // The most ranks on one GPU.
  bool is_one_node;
  bool is_native;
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
            .most_steps = conditions.most_steps,
            .ranks = request.ranks(),
            .sharers = most_ranks_on_a_gpu(request.layout, topology),
            .is_one_node = request.layout.nodes() == 1,
            .is_native = algorithm.native != nullptr,
            .graph = build_graph(algorithm, request, symmetry, conditions),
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
  if (const double steps = round_steps * rounds.played; steps > state_->most_steps) {
    throw TooLarge(fmt::format("{} takes {:.3g} steps here, over the simulator's limit of {:g}",
                               state_->algorithm, steps, state_->most_steps));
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

  Request request{.call = call,
                  .layout = layout,
                  .access = access,
                  .placement = Placement::in_place,
                  .has_switch = access != PeerAccess::messages && offers_switch(topology, layout)};
  if (!obstacle(algorithm, request).empty()) request.placement = Placement::out_of_place;
  if (const std::string why = obstacle(algorithm, request); !why.empty())
    refuse_algorithm("algorithm {} does not apply to {}: {}", algorithm.name, describe(call), why);
  return {Simulator(algorithm, request, topology, conditions).run(call.count).time_us,
          lower_bound_us(call, topology, gpu_of_rank, conditions)};
}

}  // namespace lockstep::timing
