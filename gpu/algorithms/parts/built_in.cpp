#include "algorithms/parts/built_in.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/limits.h"
#include "lockstep/collection.h"

namespace lockstep {

CollectionBuilder& CollectionBuilder::add_defaults() {
#define LOCKSTEP_MAKER(name) algorithms::name,
  for (const auto make : {LOCKSTEP_BUILT_IN_ALGORITHMS(LOCKSTEP_MAKER)}) {
    Algorithm algorithm = make();
    algorithm.proved = true;
    algorithm.keeps_partials_wide = true;
    add(std::move(algorithm));
  }
  return *this;
}

namespace algorithms {

Operands everyone(const PlanBuilder& rank, const Operand& own, Precision precision) {
  const int me = rank.rank();
  return {from(Index::counter()).as(precision).for_each(me), own,
          from(Index::counter() + me + 1).as(precision).for_each(rank.ranks() - me - 1)};
}

Precision input_precision(const Call& call) {
  return call.op == Op::premul_sum ? Precision::wide : Precision::narrow;
}

Precision partial_precision(const Call& call) {
  return needs_wide_partials(call) ? Precision::wide : Precision::narrow;
}

// An addition in f32 errs by up to 2^-24 of its sum. Much longer chains could add up to half of f16's last
// place, and so take an average past the greatest value.
std::string chain_obstacle(const Request& request) {
  constexpr int longest_chain = 4096;
  const Call& call = request.call;
  if (!reduces(call.collective) || call.type != Type::f16 || call.op != Op::avg ||
      request.ranks() <= longest_chain)
    return "";
  return fmt::format("it adds one rank after another, so it averages f16 on at most {}", longest_chain);
}

std::string kernel_name(std::string_view family, Type type) {
  if (is_float(type)) return fmt::format("{}_{}", family, name(type));
  return fmt::format("{}_int{}", family, 8 * size_of(type));
}

std::string native_obstacle(const Request& request, PeerAccess access) {
  if (request.ranks() > kernels::max_step_sources)
    return fmt::format("it takes at most {} ranks", kernels::max_step_sources);
  if (request.access >= access) return "";
  return request.access == PeerAccess::messages ? "not all ranks can reach each other's memory"
                                                : "not all ranks can reach each other's inputs and outputs";
}

bool does(const Algorithm& algorithm, Collective collective) {
  return std::ranges::count(algorithm.collectives, collective) > 0;
}

bool is_one_block(Collective collective) {
  return collective == Collective::all_reduce || has_root(collective);
}

int root_of(const Call& call) { return has_root(call.collective) ? call.root : 0; }

bool rounds_partials(const Call& call) { return wide_ratio(call) > 1 && !needs_wide_partials(call); }

bool proves_exact(const Request& request, const Planner& plan, int most_ranks) {
  if (request.ranks() > most_ranks) return false;
  std::vector<Plan> plans(request.ranks());
  for (int rank = 0; rank < request.ranks(); ++rank) plans[rank] = make_plan({.plan = plan}, request, rank);
  Call call = request.call;
  call.counts.clear();
  const Verdict verdict = verify(call, plans);
  return verdict.ok && verdict.gives_reference_bits(call.type, call.op);
}

}  // namespace algorithms
}  // namespace lockstep
