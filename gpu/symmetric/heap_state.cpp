#include "symmetric/heap_state.h"

#include <algorithm>

#include "lockstep/gpu.h"
#include "vocabulary/agreement.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::symmetric {

std::shared_ptr<void> meet_for(CommState& comm, ThreadRendezvous& threads, std::span<const int> expected,
                               TeamRequest request,
                               const std::function<std::shared_ptr<void>(TeamRequests)>& act) {
  Meeting meeting = comm.meeting("a call on a symmetric heap", request.ranks, expected);
  meeting.time_out_error = [&](std::span<const int> absent) {
    return make_error(ErrorCode::timeout,
                      "the time-out of {} ms ran out: rank {} asked to {}, and waits for {} of its "
                      "process. (A thread that has several ranks must give them all to one Heap.)",
                      comm.abort().timeout.load().count(), request.ranks[0], request.action,
                      describe_ranks(absent));
  };
  const bool has_met = threads.meet(meeting, request, [&](TeamRequests all) {
    const std::shared_ptr<void> result = act(all);
    for (TeamRequest* one : all) one->result = result;
  });
  if (!has_met) comm.abort().throw_verdict();
  return std::move(request.result);
}

Actions actions_of(TeamRequests requests) {
  Actions actions;
  for (const TeamRequest* request : requests) {
    for (const int rank : request->ranks) actions[rank] = request->action;
  }
  return actions;
}

void require_same_action(const Actions& actions) {
  std::vector<Claim> claims;
  for (const auto& [rank, action] : actions) claims.push_back({rank, action});
  require_agreement("the call", claims, "asked to");
}

HeapState::HeapState(CommState& its_comm, std::uint32_t its_number, std::size_t bytes,
                     const HeapOptions& options)
    : kept_alive(its_comm.shared_from_this()),
      comm(its_comm),
      number(its_number),
      slots(options.teams),
      memory(comm, bytes, options),
      allocator(memory.first_byte(), memory.end_byte()) {
  try {
    comm.group->all_or_none([&] {
      for (const char* name : {"symmetric_step", "team_move", "team_reduce"})
        load(comm.local_ranks(), {name});
      world_team = open_team({0, 0, 0, 1, comm.ranks(), false});
      shared_team = open_team({0, 1, 0, 1, static_cast<int>(memory.mapped_ranks().size()), true});
      comm.abort().explain_with(this, [this] { return fault(); });
      if (memory.has_proxy())
        comm.extension<HeapDirectory>().add(number, proxy_.emplace(comm, memory, number));
    });
  } catch (...) {
    withdraw();
    throw;
  }
}

// Others may still read and write this process's memory. If they are not seen to stop, they are stopped.
HeapState::~HeapState() {
  try {
    settle(comm.local_ranks());
    check();
    agree(*world_team, {{comm.local_ranks()[0], "destroy the heap"}}, "");
    if (!memory.on_host()) {  // CUDA forbids freeing what another process still has open.
      memory.close_mappings();
      agree(*world_team, {{comm.local_ranks()[0], "close the others' heaps"}}, "");
    }
  } catch (const Error& error) {
    comm.abort().fail(error);
  }
  withdraw();
}

void HeapState::withdraw() {
  comm.abort().explain_with(this, nullptr);
  comm.extension<HeapDirectory>().remove(number);
}

void HeapState::load(std::span<const int> ranks, const LoadedKernel& kernel) const {
  for (const int rank : ranks) {
    Gpu& gpu = memory.gpu_of(rank);
    const Gpu::Current current(gpu);
    gpu.kernel(kernel.name, kernel.image);
  }
}

void HeapState::settle(std::span<const int> ranks) const {
  for (const int rank : ranks) {
    const Gpu& gpu = memory.gpu_of(rank);
    const Gpu::Current current(gpu);
    gpu.check(gpu.api.synchronize_context(), "waiting for its work");
  }
  for (const int rank : ranks) {
    if (!proxy_ || comm.abort().wait().until([&] { return proxy_->is_idle(rank); }) == net::WaitResult::done)
      continue;
    check();
    fail(ErrorCode::timeout, "the time-out ran out before the puts and gets of rank {} were complete", rank);
  }
}

// Returns the bitwise "and" of the offers, which have one length, or throws a mismatch in every process.
std::string HeapState::agree(TeamState& team, const Actions& own, const std::string& offer) {
  auto all = team.all_gathers.value().all_gather(team.processes, std::pair(own, offer),
                                                 "asked to " + own.begin()->second);
  Actions actions;
  for (auto& [process, theirs] : all) actions.merge(theirs.first);
  require_same_action(actions);
  std::string common = offer;
  for (const auto& [process, theirs] : all) {
    for (std::size_t i = 0; i < common.size(); ++i) common[i] &= theirs.second.at(i);
  }
  return common;
}

std::shared_ptr<void> HeapState::decide(TeamState& team, std::vector<int> ranks, const Step& step) {
  check();
  TeamRequest request{std::move(ranks), step.action};
  return meet_for(comm, team.threads, team.local_ranks, std::move(request), [&](TeamRequests all) {
    const bool is_unanimous = std::ranges::count(all, step.action, &TeamRequest::action) == std::ssize(all);
    if (is_unanimous && step.prepare) step.prepare();
    const std::string offers = agree(team, actions_of(all), is_unanimous && step.offer ? step.offer() : "");
    return step.act ? step.act(offers) : nullptr;
  });
}

void HeapState::require_allocated(const Region& region, const char* field) const {
  if (region.bytes == 0) return;
  if (region.heap != number) refuse("{} is outside the symmetric heap: it is an array of another", field);
  if (!allocator.covers(region.offset, region.bytes)) {
    refuse("{} is outside the symmetric heap's allocations: {} bytes at offset {}, which may have been freed",
           field, region.bytes, offset_shown(region));
  }
}

int HeapState::rank_at(const TeamHandle& team, int member) const {
  const int position = team.start + member * team.stride;
  return team.among_mapped ? memory.mapped_ranks()[position] : position;
}

int HeapState::member_of(const TeamHandle& team, int rank) const {
  const std::vector<int>& mapped = memory.mapped_ranks();
  const auto found = std::ranges::lower_bound(mapped, rank);
  if (rank < 0 || (team.among_mapped && (found == mapped.end() || *found != rank))) return -1;
  return member_at(team, team.among_mapped ? static_cast<int>(found - mapped.begin()) : rank);
}

std::string HeapState::free_slots(const TeamState& team) {
  const std::lock_guard lock(teams_mutex_);
  std::string free(slots, 1);
  for (const auto& [rank, slot] : taken_slots_) {
    if (member_of(team.handle, rank) >= 0) free[slot] = 0;
  }
  return free;
}

std::shared_ptr<TeamState> HeapState::open_team(TeamHandle handle) {
  const std::lock_guard lock(teams_mutex_);
  handle.serial = ++last_serial_;
  auto team = comm.runtime.own(std::make_unique<TeamState>(comm, handle));
  std::set<int> processes;
  for (int member = 0; member < handle.size; ++member)
    processes.insert(comm.process_of(rank_at(handle, member)));
  team->processes.assign(processes.begin(), processes.end());
  // The teams that are alive differ in their slot or their first member.
  const std::uint64_t key =
      CallLog::mix(CallLog::mix(CallLog::mix(0, number), handle.slot), rank_at(handle, 0));
  if (processes.contains(comm.group->self())) team->all_gathers.emplace(*comm.group, key);
  for (const int rank : comm.local_ranks()) {
    if (member_of(handle, rank) < 0) continue;
    team->local_ranks.push_back(rank);
    team->orders.try_emplace(comm.devices[rank].index(), memory.site_of(rank).device);
    memory.label_area(rank, handle.slot, handle.serial);
    taken_slots_.emplace(rank, handle.slot);
  }
  return team;
}

void HeapState::close_team(TeamState& team) {
  const std::lock_guard lock(teams_mutex_);
  team.destroyed = true;
  for (const int rank : team.local_ranks) {
    memory.clear_area(rank, team.handle.slot);
    taken_slots_.erase({rank, team.handle.slot});
  }
}

std::vector<int> Participant::members_in(const TeamState& team) const {
  std::vector<int> members = ranks;
  std::erase_if(members, [&](int rank) { return heap->member_of(team.handle, rank) < 0; });
  return members;
}

}  // namespace lockstep::symmetric
