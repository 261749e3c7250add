#include "nccl/group.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

struct Group {
  int depth = 0;
  Result failure = Result::success;
  std::vector<Batch> batches;
  std::vector<AsyncJob> jobs;
  std::vector<SharedComm> comms;  // Of both, each once.
  bool stays_on_thread = false;
};

Group* open_group() { return static_cast<Group*>(thread_context().open_nccl_group); }

void include(const SharedComm& comm) {
  if (std::ranges::count(open_group()->comms, comm) == 0) open_group()->comms.push_back(comm);
}

Result first_failure(Result earlier, Result later) { return earlier == Result::success ? later : earlier; }

Result run_jobs_of(const Group& group, const SharedComm& comm) {
  Result result = Result::success;
  for (const AsyncJob& job : group.jobs) {
    if (job.comm == comm) result = first_failure(result, guarded(job.function, job.work));
  }
  if (!comm->state()) comm->set_failure(result);
  return result;
}

// The ranks wait for each other, so each needs a thread.
Result run_jobs(const Group& group) {
  if (group.jobs.empty()) return Result::success;
  std::vector<Result> results(group.comms.size());
  const auto run_one = [&](std::size_t i) { results[i] = run_jobs_of(group, group.comms[i]); };
  std::vector<std::unique_ptr<net::Thread>> others;
  for (std::size_t i = 1; i < group.comms.size(); ++i)
    others.push_back(net::this_platform().start_thread("lockstep-nccl", [=] { run_one(i); }));
  run_one(0);
  others.clear();
  return std::accumulate(results.begin(), results.end(), Result::success, first_failure);
}

Result run(Group& group, const char* function) {
  const Result launched = guarded(function, [&] { launch(group.batches); });
  group.batches.clear();
  Result done = Result::success;
  const Result started = guarded(function, [&] { done = run_jobs(group); });
  group.jobs.clear();
  return first_failure(launched, first_failure(started, done));
}

Result run_in_background(const std::shared_ptr<Group>& group, const char* function) {
  const auto finish = [group](Result result) {
    for (const SharedComm& comm : group->comms) comm->end_background(result);
  };
  for (const SharedComm& comm : group->comms) comm->begin_background();
  const Result started = guarded(function, [&] {
    net::this_platform().start_thread("lockstep-nccl", [=] { finish(run(*group, function)); })->detach();
  });
  if (started == Result::success) return Result::in_progress;
  finish(started);
  return started;
}

void require_one_mode(const Group& group) {
  for (const SharedComm& comm : group.comms) {
    if (comm->blocking != group.comms[0]->blocking && !group.stays_on_thread)
      refuse("a group can't hold both blocking and non-blocking communicators");
  }
}

Result finish_group(std::unique_ptr<Group> group, const char* function) {
  if (group->failure == Result::success)
    group->failure = guarded(function, [&] { require_one_mode(*group); });
  if (group->failure != Result::success) {
    for (const SharedComm& comm : group->comms) {
      if (!comm->state()) comm->set_failure(group->failure);
    }
    return group->failure;
  }
  if (group->comms.empty()) return Result::success;
  if (group->comms[0]->blocking || group->stays_on_thread) return run(*group, function);
  return run_in_background(std::move(group), function);
}

}  // namespace

void add_to_group(Handle handle, CallInfo info) {
  const SharedComm comm = find_comm(handle);
  std::shared_ptr<RankState> state = comm->open();
  if (info.reducer < Reducer::sum || info.reducer >= Reducer::count)
    info.premultiplier = comm->premultiplier(info.reducer);
  info.validate(state->communicator.size());
  if (info.count == 0 && !comm->settings.strict) return;  // In NCCL it waits for no other rank.
  std::vector<Batch>& batches = open_group()->batches;
  auto batch = std::ranges::find(batches, comm, &Batch::comm);
  if (batch == batches.end()) batch = batches.insert(batch, {comm, std::move(state)});
  // Ranks make collectives in one order, which a message that only some of them make must not change.
  if (!info.is_message() && std::ranges::all_of(batch->infos, &CallInfo::is_message))
    batch = std::rotate(batch, std::next(batch), batches.end());
  batch->infos.push_back(info);
  if (std::ranges::count(batch->streams, info.stream) == 0) batch->streams.push_back(info.stream);
  include(comm);
  if (is_per_thread(info.stream)) open_group()->stays_on_thread = true;
}

void add_to_group(AsyncJob job) {
  include(job.comm);
  if (job.ends_comm) open_group()->stays_on_thread = true;
  open_group()->jobs.push_back(std::move(job));
}

void start_group() {
  if (open_group() == nullptr) thread_context().open_nccl_group = new Group();
  ++open_group()->depth;
}

Result end_group(const char* function, Result so_far) {
  if (open_group() == nullptr)
    return guarded(function, [] { misuse("no group was started on this thread"); });
  open_group()->failure = first_failure(open_group()->failure, so_far);
  if (--open_group()->depth > 0) return so_far;
  std::unique_ptr<Group> ended(open_group());
  thread_context().open_nccl_group = nullptr;
  return finish_group(std::move(ended), function);
}

Result simulate_group(Simulation* simulation) {
  constexpr const char* function = "ncclGroupSimulateEnd";
  if (open_group() == nullptr || open_group()->depth > 1 || simulation == nullptr) return end_group(function);
  const std::vector<Batch> batches = std::exchange(open_group()->batches, {});
  if (open_group()->jobs.empty()) open_group()->comms.clear();
  const Result estimated = guarded(function, [&] {
    if (simulation->size < sizeof(Simulation) || simulation->magic != Simulation::wanted_magic)
      refuse("simInfo was not set up with NCCL_SIM_INFO_INITIALIZER");
    simulation->time_us = static_cast<float>(estimate_us(batches));
  });
  return end_group(function, estimated);
}

}  // namespace lockstep::nccl
