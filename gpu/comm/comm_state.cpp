#include "comm/comm_state.h"

#include <algorithm>

#include "comm/check_settings.h"
#include "engine/host/host_engine.h"
#include "engine/placement.h"

namespace lockstep {
namespace {

LaunchSets launch_sets_of(std::span<const int> local_ranks, std::span<const Device> devices,
                          const Settings& settings) {
  std::map<int, std::vector<int>> by_gpu;
  for (std::size_t i = 0; i < devices.size(); ++i)
    by_gpu[settings.independent_launches && devices[i].gpu() != nullptr ? devices[i].index() : 0].push_back(
        local_ranks[i]);
  LaunchSets sets;
  for (auto& [gpu, ranks] : by_gpu) sets.push_back(std::move(ranks));
  return sets;
}

Engines make_engines(CommContext& comm) {
  if (!comm.on_host()) return make_gpu_engines(comm);
  Engines one;
  one.push_back(suits_shm_engine(comm) ? make_shm_engine(comm) : std::make_unique<HostEngine>(comm));
  return one;
}

struct RankHandle {
  RankHandle(std::shared_ptr<CommState> its_comm, int its_rank) : comm(std::move(its_comm)), rank(its_rank) {}
  ~RankHandle() { comm->abort().note_departure(rank); }

  std::shared_ptr<CommState> comm;
  int rank;
};

}  // namespace

std::shared_ptr<CommState> CommState::begin(Runtime& runtime, std::shared_ptr<JoinedJob> job,
                                            std::uint64_t id, std::span<const int> holders,
                                            std::span<const Device> local_devices, const Settings& settings) {
  const bool is_alone = holders.size() == local_devices.size();
  if (is_alone) job = std::make_shared<JoinedJob>(runtime.progress_engine());
  const std::vector<int> all_here(is_alone ? holders.size() : 0);
  RankMap map(is_alone ? all_here : holders, job->membership().self());
  std::vector<Device> by_rank(holders.size(), local_devices[0]);
  for (std::size_t i = 0; i < local_devices.size(); ++i) by_rank[map.local_ranks()[i]] = local_devices[i];
  LaunchSets sets = launch_sets_of(map.local_ranks(), local_devices, settings);
  // Ids 0 and 1 are the job's own topics.
  auto group = std::make_unique<ProcessGroup>(std::move(job), id | 2, std::move(map), std::move(sets),
                                              settings.timeout);
  return runtime.own(
      std::make_unique<CommState>(runtime, CommContext{std::move(group), std::move(by_rank), settings}));
}

CommState::CommState(Runtime& its_runtime, CommContext context)
    : CommContext(std::move(context)), runtime(its_runtime), threads(runtime.platform), observer(*this) {
  if (!is_one_launch_set()) runtime.retired.add_user();
}

void CommState::set_up() {
  MachineVariables variables;
  try {
    if (!settings.scratch.empty() && !is_one_launch_set()) {
      refuse("scratch is for communicators within one process{}; give scratch_bytes instead",
             group->processes() == 1 ? ", without independent_launches" : "");
    }
    settings = checked_settings(devices, settings);
    if (settings.layout && settings.layout->ranks != ranks())
      refuse("layout has {} ranks; devices has {}", settings.layout->ranks, ranks());
    observer.read_environment();
    variables = MachineVariables::read(*this);
  } catch (const Error& error) {
    if (group->processes() > 1)
      abort().fail(error.within("set-up failed on " + group->ranks.describe(group->self())));
    throw;
  }
  runtime.retired.free_on(local_gpus());
  routes = agree_on_routes(*group, devices, settings, variables.fingerprints());
  group->connect(routes.to);
  layout = agree_on_layout(*this, variables);
  if (variables.profile) settings.algorithms = tuned_algorithms(*this, layout, *variables.profile);
  regions.offers.set_up(*this);
  for (std::unique_ptr<Engine>& engine : make_engines(*this)) {
    CallQueue& queue = *queues_.emplace_back(std::make_unique<CallQueue>(*this, std::move(engine)));
    for (const int rank : queue.engine().ranks()) ranks_[rank].queue = &queue;
  }
  if (suits_shm_engine(*this) || (on_host() && routes.uses_network && local_ranks().size() == 1))
    repeated_calls_ = std::make_unique<RepeatedCalls>(*this);
  observer.start(++runtime.communicators);
  group->interruption = nullptr;
  if (settings.outlives_processes && !on_host()) abort().outlive_processes();
}

CommState::~CommState() {
  extensions_.clear();
  std::shared_ptr<void> memory = queues_.empty() ? nullptr : queues_[0]->engine().drain();
  if (is_one_launch_set()) return;
  runtime.retired.retire(local_gpus(), queues_.size() > 1 ? std::move(memory) : nullptr);
}

std::shared_ptr<CommState> CommState::handle_for(int rank) {
  return {runtime.own(std::make_unique<RankHandle>(shared_from_this(), rank)), this};
}

Call CommState::completed(const Call& call) const {
  validate(call, ranks());
  Call result = call;
  result.reproducible = call.reproducible || settings.reproducible;
  result.wide_partials = call.wide_partials || settings.wide_partials;
  if (!call.algorithm.empty()) result.algorithm = settings.algorithms.find(call.algorithm)->name;
  return normalized(std::move(result), ranks());
}

std::stop_token CommState::next_abort_of(int local_rank) {
  const std::lock_guard lock(mutex_);
  return ranks_.at(local_rank).next_abort.get_token();
}

void CommState::abort_by(int local_rank) {
  abort().fail(make_error(ErrorCode::aborted, "the communicator was aborted by rank {}", local_rank));
  const std::lock_guard lock(mutex_);
  std::exchange(ranks_.at(local_rank).next_abort, {}).request_stop();
}

Error CommState::departure_of(int absent, std::string_view awaited_in) const {
  return make_error(ErrorCode::network, "rank {} destroyed the communicator, and was waited for in {}",
                    absent, awaited_in);
}

Meeting CommState::meeting(std::string_view purpose, std::span<const int> speakers,
                           std::span<const int> expected) {
  const std::chrono::milliseconds timeout = abort().timeout;
  const auto time_out_error = [=](std::span<const int> absent) {
    return make_error(
        ErrorCode::timeout,
        "the time-out of {} ms ran out: rank {} waits for {} in {}. (Each rank needs a thread for that.)",
        timeout.count(), speakers[0], describe_ranks(absent), purpose);
  };
  const auto is_excused = [this, purpose](int rank) {
    if (abort().flags.has_ended(rank)) abort().flags.stop();
    if (abort().departures.has_left(rank)) abort().fail_and_throw(departure_of(rank, purpose));
    return false;
  };
  return {purpose, expected, speakers, net::bounded(timeout), &abort(), time_out_error, is_excused};
}

}  // namespace lockstep
