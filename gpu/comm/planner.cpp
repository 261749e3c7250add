#include "comm/planner.h"

#include "algorithms/parts/built_in.h"
#include "executor/lower_own.h"
#include "plan/widen.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// A program that calls with ever new sizes must not grow without bound.
template <class Cache>
void make_room(Cache& cache) {
  if (cache.size() >= 1024) cache.clear();
}

std::vector<Plan> exchange_plans(const std::vector<Message>& messages, int ranks, PeerAccess access) {
  // Every rank follows the list's order, so the earliest unfinished message can always move.
  struct Lanes {
    Lanes(int rank, int size) : builder(rank, size) {}
    LaneBuilder& get(std::optional<LaneBuilder>& lane) {
      return lane ? *lane : lane.emplace(builder.add_lane());
    }
    PlanBuilder builder;
    std::optional<LaneBuilder> sends, receives;
  };
  std::map<int, Lanes> lanes;
  for (std::int64_t i = 0; i < std::ssize(messages); ++i) {
    const auto [sender, receiver] = messages[i];
    Lanes& source = lanes.try_emplace(sender, sender, ranks).first->second;
    Lanes& target = lanes.try_emplace(receiver, receiver, ranks).first->second;
    if (access == PeerAccess::buffers || sender == receiver) {
      source.get(source.sends).copy(input(i), {output(i).of(receiver)});
    } else {
      source.get(source.sends).copy(input(i), {to(receiver)});
      target.get(target.receives).copy(from(sender), {output(i)});
    }
  }
  std::vector<Plan> plans;
  plans.reserve(lanes.size());
  for (auto& [rank, own] : lanes) plans.push_back(own.builder.take());
  return plans;
}

std::string verdict_obstacle(const Verdict& verdict, const Request& request, const Program& program) {
  const Call& call = request.call;
  if ((verdict.touches_peer_buffers && request.access < PeerAccess::buffers) ||
      (verdict.touches_peer_scratch && request.access < PeerAccess::scratch)) {
    return "its plan touches memory of other ranks that not all can reach";
  }
  if (verdict.needs_even_pieces && call.count % program.pieces != 0)
    return fmt::format("its plan needs a count that is a multiple of {}", program.pieces);
  if (call.reproducible && !verdict.gives_reference_bits(call.type, call.op))
    return "its plan does not give the reference's bits";
  return "";
}

}  // namespace

Type working_type(const Call& call) { return reduces(call.collective) ? call.type : Type::u8; }

Planner::Planner(Engine& engine, AlgorithmCollection algorithms)
    : engine_(engine), algorithms_(std::move(algorithms)) {}

const Planner::Lowered& Planner::lowered(const Algorithm& algorithm, const Request& request,
                                         bool is_in_network) {
  const Call& call = request.call;
  const Placement placement = algorithm.proved ? Placement::any : request.placement;
  const CallKey key(call.collective, call.type, call.op, call.root, call.shift, call.reproducible,
                    call.wide_partials, call.wraps_average, request.access, placement, algorithm.name, 0, {},
                    is_in_network);
  if (const auto known = lowered_.find(key); known != lowered_.end()) return known->second;

  // Only a proof, widening, or access to other ranks' memory needs all plans at once.
  const bool lowers_own = algorithm.proved && request.access == PeerAccess::messages &&
                          std::ssize(engine_.ranks()) < request.ranks();
  const bool needs_all = !lowers_own || (needs_wide_partials(call) && !algorithm.keeps_partials_wide);
  std::vector<Plan> plans;
  for (int rank = 0; needs_all && rank < request.ranks(); ++rank)
    plans.push_back(make_plan(algorithm, request, rank));
  Lowered result{{.even_pieces = algorithm.even_pieces}};
  if (!algorithm.proved) {
    Call for_any_counts = call;
    for_any_counts.counts.clear();
    result.verdict = verify(for_any_counts, plans, {.placement = placement});
    if (!result.verdict->ok)
      refuse("algorithm {} has a wrong plan for {}: {}", algorithm.name, describe(call),
             result.verdict->problems[0].text());
    result.code.even_pieces = result.verdict->needs_even_pieces;
  }
  const bool is_wide =
      result.verdict ? result.verdict->keeps_partials_wide(call.op) : algorithm.keeps_partials_wide;
  if (needs_wide_partials(call) && !is_wide) {
    widen_partials(plans);
    if (result.verdict) result.verdict->wide_partials = result.verdict->wide_inputs = true;
  }
  Target target = engine_.target();
  target.sends_packets = algorithm.protocol == Protocol::packets && !request.on_host;
  target.adds_in_switch = target.multicasts && suits_switch_sum(call);
  target.wide_ratio = wide_ratio(call);
  target.extent_per_block = has_counts(call.collective);
  if (is_in_network && (algorithm.proved || placement == Placement::any))
    target.carriage = Carriage::in_buffers;
  target.reduces = reduces(call.collective);
  const auto plan_of = [&](int rank) {
    return needs_all ? plans[rank] : make_plan(algorithm, request, rank);
  };
  const bool are_alike = algorithm.ranks_are_alike && algorithm.ranks_are_alike(request);
  result.code.program = std::make_shared<Program>(
      lowers_own ? lower_own(plan_of, engine_.ranks(), are_alike, target) : lower(plans, target));
  make_room(lowered_);
  return lowered_[key] = std::move(result);
}

std::string Planner::try_algorithm(const Algorithm& algorithm, const Request& request, Prepared& prepared) {
  const bool is_native = !request.on_host && algorithm.native;
  prepared.exact = is_exact(algorithm, request);
  if (engine_.has_host_kernel(algorithm)) {
    prepared.code = {.host_kernel = engine_.host_kernel(request.call)};
    return "";
  }
  if (!is_native || !algorithm.proved) {
    const Lowered& plan = lowered(algorithm, request, prepared.is_in_network);
    prepared.code = plan.code;
    prepared.exact = prepared.exact && !plan.code.program->adds_in_switch;
    if (plan.verdict) {
      if (std::string why = verdict_obstacle(*plan.verdict, request, *plan.code.program); !why.empty())
        return why;
    }
  }
  if (is_native) prepared.code = {.native = algorithm.native(request)};
  return engine_.obstacle(prepared.code, working_type(request.call));
}

// The cost model is of links. It knows nothing of a HostKernel, which beats every plan that the host can run.
Decision Planner::decide(const Request& request, Prepared& prepared, bool compares) {
  const auto limits = [&](const Algorithm& algorithm) { return try_algorithm(algorithm, request, prepared); };
  const auto ask = [&](const Request& asked) {
    return compares ? algorithms_.compare(asked, limits) : algorithms_.decide(asked, limits);
  };
  if (!request.call.algorithm.empty() || !algorithms_.selects_by_cost()) return ask(request);
  for (const SharedAlgorithm& algorithm : algorithms_.algorithms()) {
    if (!engine_.has_host_kernel(*algorithm) || !obstacle(*algorithm, request).empty()) continue;
    Call named = request.call;
    named.algorithm = algorithm->name;
    Decision decision = ask({named, request.layout, request.access, request.placement, request.on_host});
    decision.reason = "the host has code of its own for it, where processes of one machine have a rank each";
    return decision;
  }
  return ask(request);
}

const Prepared& Planner::prepare(const Request& request, bool is_in_network) {
  const Call& call = request.call;
  const auto key = std::tie(call.collective, call.type, call.op, call.root, call.shift, call.reproducible,
                            call.wide_partials, call.wraps_average, request.access, request.placement,
                            call.algorithm, call.count, call.counts, is_in_network);
  if (const auto known = prepared_.find(key); known != prepared_.end()) return known->second;
  Prepared prepared{.is_in_network = is_in_network};
  prepared.decision = decide(request, prepared, false);
  Call chosen = call;
  chosen.algorithm = prepared.decision.algorithm->name;
  if (const LaunchShape shape = prepared.decision.shape; shape.blocks != 0 || shape.threads != 0)
    chosen.algorithm += fmt::format(" in {} blocks of {} threads", shape.blocks, shape.threads);
  prepared.descriptor = std::make_shared<CallDescriptor>(chosen);
  make_room(prepared_);
  return prepared_[key] = std::move(prepared);
}

Decision Planner::compare(const Request& request) {
  Prepared unused;
  return decide(request, unused, true);
}

const Code& Planner::prepare(const std::vector<Message>& messages, int ranks, PeerAccess access) {
  const auto key = std::pair(messages, access);
  if (const auto known = exchanges_.find(key); known != exchanges_.end()) return known->second;
  Target target = engine_.target();
  target.extent_per_block = true;
  const Code code{
      .program = std::make_shared<Program>(lower(exchange_plans(messages, ranks, access), target)),
      .has_no_alternative = true};
  if (const std::string why = engine_.obstacle(code, Type::u8); !why.empty())
    refuse_algorithm("the group's {} messages can't be sent together: {}", messages.size(), why);
  make_room(exchanges_);
  return exchanges_[key] = code;
}

}  // namespace lockstep
