#include "executor/lower_own.h"

#include <algorithm>
#include <map>
#include <set>

#include "kernels/limits.h"
#include "kernels/program.h"
#include "plan/unroll.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// What one rank's plan takes once it is lowered.
struct Footprint {
  Footprint(const Plan& plan, const Target& target);

  std::map<int, std::uint32_t> semaphores_with;  // By peer, in the direction that has more.
  std::uint32_t semaphores = 0;                  // The sum of those.
  std::uint64_t scratch_units = 0;
  std::uint64_t sender_units = 0;     // What it needs besides if a proxy carries all that it sends.
  std::uint64_t forwarded_units = 0;  // The part of that which it does need.
  std::uint32_t lanes = 0;
  std::uint32_t sources = 0;
  std::uint32_t operands = 0;
  std::size_t bytes =
      sizeof(kernels::ProgramHeader) + 64 + kernels::program_alignment;  // With room for padding.
};

Footprint::Footprint(const Plan& plan, const Target& target)
    : scratch_units(plan.scratch_chunks + plan.wide_scratch_chunks * target.wide_ratio),
      lanes(std::max<std::size_t>(plan.lanes.size(), 1)),
      operands(target.joins_copies ? 2 * kernels::max_step_moves : 0) {
  using End = std::tuple<int, std::int64_t, bool>;  // The peer, the channel, and whether this rank sends.
  std::map<End, std::uint64_t> slot_units;
  std::set<End> signals;
  std::map<std::pair<Precision, std::int64_t>, std::set<const Lane*>> scratch_users;
  for (const Lane& lane : plan.lanes) {
    for (LaneCursor cursor(lane, plan.rank); !cursor.done(); cursor.advance()) {
      const UnrolledStep& step = cursor.step();
      bytes += sizeof(kernels::ProgramStep);
      if (!is_move(step.action)) {
        signals.emplace(step.peer, step.channel, step.action == Action::signal);
        bytes += sizeof(kernels::ProgramSync);
        continue;
      }
      sources = std::max<std::uint32_t>(sources, step.sources.size());
      operands = std::max<std::uint32_t>(operands, step.sources.size() + step.destinations.size());
      for (const auto* places : {&step.sources, &step.destinations}) {
        for (const Place& place : *places) {
          bytes += sizeof(kernels::ProgramOperand);
          for (std::int64_t i = 0; place.space == Space::scratch && i < step.width; ++i)
            scratch_users[{place.precision, place.index + i}].insert(&lane);
          if (place.space != Space::connection) continue;
          std::uint64_t& units = slot_units[{place.rank, place.index, places == &step.destinations}];
          units = std::max<std::uint64_t>(
              units, step.width * (place.precision == Precision::wide ? target.wide_ratio : 1));
          bytes += 2 * sizeof(kernels::ProgramSync);
          if (target.carriage == Carriage::in_buffers)
            bytes += sizeof(kernels::ProgramStep) + 2 * sizeof(kernels::ProgramOperand);
        }
      }
    }
  }
  bytes += lanes * (sizeof(kernels::ProgramLane) + sizeof(kernels::ProgramStep)) +
           slot_units.size() * sizeof(kernels::ProgramSync);
  std::map<int, std::array<std::uint32_t, 2>> own_semaphores;
  for (const auto& [peer, channel, sends] : signals) ++own_semaphores[peer][sends ? 1 : 0];
  for (const auto& [peer, counts] : own_semaphores) semaphores_with[peer] = std::max(counts[0], counts[1]);
  for (const auto& [end, units] : slot_units) {
    const auto [peer, channel, sends] = end;
    ++semaphores_with[peer];
    (sends ? sender_units : scratch_units) += units * plan.depth;
    if (sends && target.forwards && target.forwards(plan.rank, peer)) forwarded_units += units * plan.depth;
  }
  // A lane that shares scratch opens and closes each round with the first lane.
  std::set<const Lane*> guarded;
  for (const auto& [chunk, users] : scratch_users) {
    if (users.size() > 1) guarded.insert(users.upper_bound(plan.lanes.data()), users.end());
  }
  if (!guarded.empty()) semaphores_with[plan.rank] += 2 * guarded.size();
  bytes += guarded.size() * 4 * (sizeof(kernels::ProgramStep) + sizeof(kernels::ProgramSync));
  for (const auto& [peer, count] : semaphores_with) semaphores += count;
}

void raise_limits(Program& limits, const Footprint& rank) {
  limits.scratch_units = std::max(limits.scratch_units, rank.scratch_units + rank.forwarded_units);
  for (const auto& [peer, count] : rank.semaphores_with)
    limits.pair_semaphores = std::max(limits.pair_semaphores, count);
  limits.semaphores = std::max(limits.semaphores, rank.semaphores);
  limits.most_lanes = std::max(limits.most_lanes, rank.lanes);
  limits.most_sources = std::max(limits.most_sources, rank.sources);
  limits.most_operands = std::max(limits.most_operands, rank.operands);
}

Program limits_of_all(const std::function<Plan(int rank)>& plan_of, bool ranks_are_alike,
                      const Target& target) {
  const int ranks = static_cast<int>(target.domains.size());
  Footprint footprint(plan_of(0), target);
  // If every rank is a peer, all plans are made anyway, and their own limits are tighter.
  const bool stands_for_all = ranks_are_alike && std::ssize(footprint.semaphores_with) < ranks - 1;
  Program limits;
  std::map<int, Program::Size> sizes;
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank > 0 && !stands_for_all) footprint = Footprint(plan_of(rank), target);
    if (rank == 0 || !stands_for_all) raise_limits(limits, footprint);
    Program::Size& size = sizes[target.domains[rank]];
    size = {target.domains[rank], size.lanes + footprint.lanes, size.bytes + footprint.bytes};
  }
  for (const auto& [domain, size] : sizes) limits.sizes.push_back(size);
  if (!stands_for_all) return limits;
  // Another rank may have one peer where rank 0 has several, and a network where it has none.
  limits.pair_semaphores = footprint.semaphores;
  if (target.forwards) limits.scratch_units = footprint.scratch_units + footprint.sender_units;
  return limits;
}

auto limits_in(const Program& it) {
  return std::tuple(it.scratch_units, it.pair_semaphores, it.most_lanes, it.most_sources, it.most_operands);
}

}  // namespace

Program lower_own(const std::function<Plan(int rank)>& plan_of, std::span<const int> own,
                  bool ranks_are_alike, const Target& target) {
  Program program = limits_of_all(plan_of, ranks_are_alike, target);
  const auto limits = limits_in(program);
  std::map<int, Plan> by_rank;
  std::set<int> peers;
  const auto add = [&](int rank) {
    const Footprint footprint(by_rank[rank] = plan_of(rank), target);
    raise_limits(program, footprint);
    return footprint.semaphores_with;
  };
  for (const int rank : own) {
    for (const auto& [peer, semaphores] : add(rank)) peers.insert(peer);
  }
  for (const int peer : peers) {
    if (!by_rank.contains(peer)) add(peer);
  }
  if (limits_in(program) != limits)
    refuse("the algorithm says that its ranks are alike, but some need more than rank 0 does");

  std::vector<Plan> plans;
  plans.reserve(by_rank.size());
  for (auto& [rank, plan] : by_rank) plans.push_back(std::move(plan));
  Program lowered = lower(plans, target, own);
  program.parts = std::move(lowered.parts);
  program.extents = std::move(lowered.extents);
  program.pieces = lowered.pieces;
  program.most_moves = lowered.most_moves;
  return program;
}

}  // namespace lockstep
