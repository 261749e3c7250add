// Joining. Participants that turn out to be threads of one process are merged, so that ranks on one GPU share
// their launches: the last of them to come makes the communicator for all.
#include <algorithm>

#include "bootstrap/launcher.h"
#include "comm/check_settings.h"
#include "comm/comm_state.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

// What a participant tells all others.
struct Participant {
  ProcessAddress process;
  std::uint64_t nonce = 0;
  int devices = 0;
  std::vector<int> ranks;
  LOCKSTEP_FIELDS(process, nonce, devices, ranks)
};

// One of this process's, in its thread.
struct Joiner {
  const Job& job;
  const Participant& participant;
  std::span<const Device> devices;
  const Settings& settings;
  std::vector<std::shared_ptr<CommState>> handles;
};

std::vector<Participant> read_participants(std::span<const std::string> texts) {
  std::vector<Participant> all;
  std::size_t size = 0;
  for (const std::string& text : texts) {
    Participant& one = all.emplace_back(net::decode<Participant>(text));
    for (int i = 0; std::ssize(one.ranks) < one.devices; ++i) one.ranks.push_back(static_cast<int>(size) + i);
    size += one.ranks.size();
  }
  if (size > max_ranks) refuse("the job has {} ranks; a communicator has at most {}", size, max_ranks);
  std::vector<bool> taken(size);
  for (const Participant& one : all) {
    for (const int rank : one.ranks) {
      if (rank < 0 || rank >= size)
        refuse("a participant joined as rank {}, but the job has {} ranks", rank, size);
      if (taken[rank]) refuse("two participants joined as rank {}", rank);
      taken[rank] = true;
    }
  }
  return all;
}

// The first thread's settings stand for the process.
void require_same_settings(std::span<Joiner* const> joiners) {
  const auto compare = [&](std::string_view field, auto value_of) {
    std::vector<Claim> claims;
    for (const Joiner* joiner : joiners) {
      const std::string value = fmt::format("{}", std::invoke(value_of, joiner->settings));
      for (const int rank : joiner->participant.ranks) claims.push_back({rank, value});
    }
    require_agreement(field, claims);
  };
  compare("reproducible", &Settings::reproducible);
  compare("wide_partials", &Settings::wide_partials);
  compare("scratch_bytes", &Settings::scratch_bytes);
  compare("compare_results", &Settings::compare_results);
  compare("independent_launches", &Settings::independent_launches);
  compare("sends", [](const Settings& it) { return name(it.sends); });
  compare("uses_switch", &Settings::uses_switch);
  compare("outlives_processes", &Settings::outlives_processes);
  compare("transport", [](const Settings& it) { return it.transport.empty() ? "none" : it.transport; });
  compare("algorithms or their tuning profile",
          [](const Settings& it) { return it.algorithms.fingerprint(); });
}

void join_for_process(Runtime& runtime, std::span<const Participant> all, std::span<Joiner* const> joiners) {
  std::map<ProcessId, int> numbers;
  std::vector<ProcessAddress> processes;
  std::vector<int> holders;
  for (const Participant& one : all) {
    if (numbers.emplace(one.process.id, processes.size()).second) processes.push_back(one.process);
    holders.resize(std::max<std::size_t>(holders.size(), 1 + *std::ranges::max_element(one.ranks)));
    for (const int rank : one.ranks) holders[rank] = numbers[one.process.id];
  }
  std::map<int, std::pair<const Joiner*, std::size_t>> local;
  for (const Joiner* joiner : joiners) {
    for (std::size_t i = 0; i < joiner->devices.size(); ++i)
      local[joiner->participant.ranks[i]] = {joiner, i};
  }
  std::vector<Device> devices;
  Settings settings = joiners[0]->settings;
  settings.scratch.clear();
  for (const auto& [rank, place] : local) {
    const auto& [joiner, index] = place;
    devices.push_back(joiner->devices[index]);
    settings.max_blocks = least_bound(settings.max_blocks, joiner->settings.max_blocks);
    if (!joiner->settings.scratch.empty()) settings.scratch.push_back(joiner->settings.scratch[index]);
  }

  const auto job =
      std::make_shared<JoinedJob>(runtime.progress_engine(), all[0].nonce, processes,
                                  numbers.at(joiners[0]->participant.process.id), joiners[0]->job.mpi);
  const std::shared_ptr<CommState> comm =
      CommState::begin(runtime, job, all[0].nonce, holders, devices, settings);
  try {
    if (joiners.size() > 1) require_same_settings(joiners);
  } catch (const Error& error) {
    comm->abort().fail(error);
    throw;
  }
  comm->group->interruption = [&](bool /*has_begun*/) -> std::optional<Error> {
    for (const Joiner* joiner : joiners) {
      if (joiner->job.stop.stop_requested())
        return Error(ErrorCode::aborted,
                     "the join was aborted by " + describe_ranks(joiner->participant.ranks));
    }
    return std::nullopt;
  };
  comm->set_up();
  for (Joiner* joiner : joiners) {
    for (const int rank : joiner->participant.ranks) joiner->handles.push_back(comm->handle_for(rank));
  }
}

}  // namespace

std::vector<Communicator> Communicator::create(std::span<const Device> devices, const Settings& settings) {
  checked_settings(devices, settings);
  const std::shared_ptr<CommState> comm = CommState::begin(
      Runtime::of_this_process(), nullptr, 0, std::vector<int>(devices.size()), devices, settings);
  comm->set_up();
  std::vector<Communicator> ranks;
  ranks.reserve(devices.size());
  for (int rank = 0; rank < comm->ranks(); ++rank) ranks.push_back({comm->handle_for(rank), rank});
  return ranks;
}

std::vector<Communicator> Communicator::join(const Job& job, std::span<const Device> devices,
                                             const Settings& settings) {
  if (!job.exchange) refuse("job has no exchange; make it with one of Job's from_ functions");
  if (!job.ranks.empty() && job.ranks.size() != devices.size())
    refuse("job names {} ranks for this participant, and devices has {}", job.ranks.size(), devices.size());
  checked_settings(devices, settings);

  Runtime& runtime = Runtime::of_this_process();
  const net::Address interface = NetworkSettings::read(runtime.platform).interface;
  const std::shared_ptr<ProgressEngine> engine = runtime.progress_engine();
  const ProgressEngine::Joining joining(*engine);
  Participant own{
      .nonce = runtime.platform.random(), .devices = static_cast<int>(devices.size()), .ranks = job.ranks};
  {
    const auto lock = engine->lock_control();
    own.process = engine->links.listen(interface);
  }
  const std::vector<Participant> all = read_participants(job.exchange(net::encode(own), settings.timeout));
  const auto self = std::ranges::find(all, own.nonce, &Participant::nonce);
  if (self == all.end()) refuse("job's exchange did not return what this participant gave it");

  std::vector<int> local_ranks;
  for (const Participant& one : all) {
    if (one.process.id == own.process.id)
      local_ranks.insert(local_ranks.end(), one.ranks.begin(), one.ranks.end());
  }
  std::ranges::sort(local_ranks);
  net::StopWhen is_stopped([&](bool /*thorough*/) { return job.stop.stop_requested(); });
  const auto gave_up = [](std::span<const int> absent) {
    return make_error(ErrorCode::timeout, "the thread of {} did not finish joining", describe_ranks(absent));
  };
  const Meeting meeting{"join",      local_ranks, self->ranks, net::bounded(settings.timeout),
                        &is_stopped, gave_up,     {},          all[0].nonce};
  Joiner joiner{job, *self, devices, settings};
  if (!runtime.joining_threads.meet(meeting, joiner,
                                    [&](auto joiners) { join_for_process(runtime, all, joiners); }))
    fail(ErrorCode::aborted, "the join was aborted");
  std::vector<Communicator> ranks;
  ranks.reserve(devices.size());
  for (std::size_t i = 0; i < devices.size(); ++i)
    ranks.push_back({std::move(joiner.handles[i]), self->ranks[i]});
  return ranks;
}

Communicator Communicator::join(const Job& job, const Device& device, const Settings& settings) {
  return std::move(join(job, std::span(&device, 1), settings)[0]);
}

}  // namespace lockstep
