#include "progress/process_group.h"

#include <numeric>

namespace lockstep {
namespace {

constexpr int job_hub = 0;  // Every process has a connection to it from the job's first all-gather.
constexpr std::chrono::seconds patience_with_machines(5);
constexpr std::chrono::seconds time_for_collector(2);  // To say who is missing.

struct ChannelAddresses {
  std::string call_log;
  std::map<TransportKind, TransportAddress> transports;
  LOCKSTEP_FIELDS(call_log, transports)
};

}  // namespace

ProcessGroup::Series::Series(ProcessGroup& group, std::uint64_t key) : group_(group) {
  const auto has_left = [&group](int job_process) {
    return group.abort.has_closed(group.ranks.from_job[job_process]);
  };
  const auto concluded = [this] {
    has_concluded_ = true;
    group_.abort.bell.ring();
  };
  const auto lock = group.job->engine->lock_control();
  series_.emplace(group.job->all_gather(), CallLog::mix(group.id, key), job_hub,
                  AllGather::Series::Hooks{has_left, concluded});
}

ProcessGroup::Series::~Series() {
  const auto lock = group_.job->engine->lock_control();
  series_.reset();
}

ProcessGroup::Series::Outcome ProcessGroup::Series::exchange(std::span<const int> processes, std::string mine,
                                                             std::optional<std::uint64_t> label,
                                                             net::StopSource& stop) {
  ProgressEngine& engine = *group_.job->engine;
  const RankMap& map = group_.ranks;
  AbortState& state = group_.abort;
  std::vector<int> in_job;
  for (const int process : processes) in_job.push_back(map.in_job[process]);
  auto lock = engine.lock_control();
  has_concluded_ = false;
  const std::shared_ptr<const AllGather::Round> round =
      series_->start(std::move(in_job), std::move(mine), label.has_value(), label.value_or(0));
  net::Time next_give_up = engine.platform.now() +
                           std::min<net::Duration>(patience_with_machines, net::bounded(state.timeout) / 2);
  const auto await = [&](net::Duration timeout) {
    lock.unlock();
    const net::WaitResult result = net::Wait{engine.platform, timeout, &stop, &state.bell}.until([&] {
      // No call may have timed out, so survivors stop waiting for machines that do not answer.
      if (label && !has_concluded_ && engine.platform.now() >= next_give_up) {
        const auto give_up_lock = engine.lock_control();
        group_.job->membership().give_up_unreachable();
        next_give_up = engine.platform.now() + Links::heartbeat_period;
        engine.wake();
      }
      if (!has_concluded_ && state.departures.any()) {
        const auto review_lock = engine.lock_control();
        series_->review();
      }
      return has_concluded_.load();
    });
    lock.lock();
    return result;
  };
  net::WaitResult result = await(net::bounded(state.timeout));
  if (result == net::WaitResult::timed_out) {
    series_->give_up();
    result = await(time_for_collector);
  }
  Outcome outcome;
  if (!round->outcome) {
    series_->withdraw();
    outcome.was_stopped = result == net::WaitResult::stopped;
    // The collector is silent. If it is not of the group, there is no telling who else is.
    const int collector = round->collector < std::ssize(map.from_job) ? map.from_job[round->collector] : -1;
    std::ranges::copy_if(processes, std::back_inserter(outcome.late), [&](int process) {
      return collector >= 0 ? process == collector : process != map.self;
    });
    return outcome;
  }
  for (const auto& [process, part] : round->outcome->parts) outcome.parts[map.from_job[process]] = part.bytes;
  for (const int process : round->outcome->gone) outcome.gone.push_back(map.from_job[process]);
  for (const int process : round->outcome->late) outcome.late.push_back(map.from_job[process]);
  return outcome;
}

ProcessGroup::Series::Parts ProcessGroup::Series::gather(std::span<const int> processes, std::string mine,
                                                         std::string_view doing) {
  AbortState& state = group_.abort;
  net::StopWhen stop([&](bool thorough) {
    if (const auto reason = group_.interruption ? group_.interruption(group_.has_begun_) : std::nullopt)
      state.fail(*reason);
    if (state.has_withdrawal()) state.flags.stop();
    return state.should_stop(thorough);
  });
  Outcome outcome = exchange(processes, std::move(mine), std::nullopt, stop);
  if (outcome.was_stopped) state.throw_verdict();
  if (!outcome.gone.empty()) {
    // The collector may know more than this process yet does, and a leaver's verdict is the better report.
    std::vector<int> lost;
    net::Wait{group_.platform(), time_for_collector, &state, &state.bell}.until([&] {
      const auto lock = group_.job->engine->lock_control();
      lost = outcome.gone;
      std::erase_if(lost, [&](int process) { return !state.is_lost(process); });
      return !lost.empty() || state.has_closed(outcome.gone[0]);
    });
    auto lock = group_.job->engine->lock_control();
    const Error reason =
        lost.empty()
            ? Error(ErrorCode::network, group_.ranks.describe(outcome.gone) + " left without taking part")
            : state.loss_of(lost);
    lock.unlock();
    state.fail_and_throw(reason);
  }
  if (!outcome.late.empty()) {
    state.fail_and_throw(make_error(
        ErrorCode::timeout,
        "the time-out of {} ms ran out, and the communicator was aborted: {} {}, and waited for {}",
        state.timeout.load().count(), group_.ranks.describe(group_.self()), doing,
        group_.ranks.describe(outcome.late)));
  }
  if (this == &group_.set_up_) group_.has_begun_ = true;
  return std::move(outcome.parts);
}

ProcessGroup::Series::Parts ProcessGroup::Series::gather_remaining(std::span<const int> processes,
                                                                   std::uint64_t label, std::string mine,
                                                                   net::StopSource& stop) {
  Outcome outcome = exchange(processes, std::move(mine), label, stop);
  if (outcome.was_stopped) fail(ErrorCode::aborted, "the communicator was aborted during shrink");
  if (!outcome.late.empty()) {
    fail(ErrorCode::timeout,
         "the time-out of {} ms ran out: {} did not call shrink, and is not known to be dead",
         group_.abort.timeout.load().count(), group_.ranks.describe(outcome.late));
  }
  // Whether they have ended is asked next, and this process may not have heard yet what the collector has.
  net::Wait{group_.platform(), time_for_collector, &stop, &group_.abort.bell}.until([&] {
    const auto lock = group_.job->engine->lock_control();
    return std::ranges::all_of(outcome.gone, [&](int process) {
      return group_.abort.is_lost(process) || group_.abort.has_closed(process);
    });
  });
  return std::move(outcome.parts);
}

ProcessGroup::ProcessGroup(std::shared_ptr<JoinedJob> its_job, std::uint64_t its_id, RankMap its_ranks,
                           LaunchSets sets, std::chrono::milliseconds timeout)
    : job(std::move(its_job)),
      id(its_id),
      ranks(std::move(its_ranks)),
      launch_sets(std::move(sets)),
      log(ranks.processes(), launch_sets),
      abort(*job, id, ranks, launch_sets, log, timeout),
      proxy(*job, ranks, log, abort),
      survivors(*this, 0),
      all_processes_(ranks.processes()),
      set_up_(*this, 1) {
  std::iota(all_processes_.begin(), all_processes_.end(), 0);
}

void ProcessGroup::connect(std::span<const TransportKind> route_to) {
  const auto carrier = [&](int process) { return std::max(route_to[process], TransportKind::shm); };
  const std::vector<ChannelAddresses> all = all_or_none([&] {
    ChannelAddresses own;
    for (const int process : all_processes_) {
      if (process == self() || own.transports.contains(carrier(process))) continue;
      if (carrier(process) == TransportKind::shm) own.call_log = log.share(platform());
      own.transports[carrier(process)] = proxy.open(carrier(process), id);
    }
    return own;
  });
  all_or_none([&] {
    for (const int process : all_processes_) {
      if (process == self()) continue;
      if (carrier(process) == TransportKind::shm) log.map(platform(), process, all[process].call_log);
      proxy.connect(process, carrier(process), all[process].transports.at(carrier(process)));
    }
  });
}

std::vector<int> ProcessGroup::lost_ranks() {
  const auto lock = job->engine->lock_control();
  std::vector<int> lost;
  for (int rank = 0; rank < ranks.ranks(); ++rank) {
    if (abort.is_lost(ranks.process_of[rank])) lost.push_back(rank);
  }
  return lost;
}

}  // namespace lockstep
