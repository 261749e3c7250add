// What must hold of a whole job, beside the results of its calls. The less that was done to it, the more.
#include <fmt/format.h>

#include <algorithm>

#include "harness/jobs/job_record.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

using FaultKind = emulator::Fault::Kind;

// What the faults that began can excuse.
struct Harm {
  explicit Harm(const JobRecord& record) {
    std::chrono::microseconds held_up{};
    for (const JobFault* it : record.begun_faults) {
      const auto is = [&](FaultKind kind) {
        return it->deed == JobFault::Deed::none && it->fault.kind == kind;
      };
      if (it->deed == JobFault::Deed::late_join || is(FaultKind::pause)) held_up += it->fault.duration;
      if (is(FaultKind::delay)) held_up += 500 * it->fault.duration;  // For each of a call's many rounds.
      early_death |= is(FaultKind::kill) || (it->deed == JobFault::Deed::exit && it->during != Stage::end);
      last_exit |= it->deed == JobFault::Deed::exit && it->during == Stage::end;
      cut |= is(FaultKind::crash) || is(FaultKind::partition) || is(FaultKind::one_way_partition);
      broken_connection |= is(FaultKind::reset) || is(FaultKind::failed_send);
      damage |= is(FaultKind::flipped_bit);
      shortage |= is(FaultKind::failed_allocation);
    }
    slowness = held_up > held_up.zero();
    silence = held_up > std::chrono::seconds(1) && record.job.machines() > 1;
    stall = 2 * held_up > std::chrono::milliseconds(record.test_case.settings.timeout_ms);
  }

  bool any_but_deaths() const { return stall || cut || broken_connection || damage || shortage; }
  bool any() const { return early_death || last_exit || any_but_deaths(); }

  bool slowness = false, stall = false;  // The second is long enough for a time-out.
  bool silence = false;  // Long enough to miss heartbeats, after which a closed port proves no death.
  bool early_death = false, last_exit = false;
  bool cut = false, broken_connection = false, damage = false, shortage = false;
};

std::string describe(const Incident& it) {
  return fmt::format("process {} got an error during {}: {}", it.process, name(it.stage), it.error.what());
}

// A rank that recovers may call shrink while another is at one of the case's, which leaves out others.
bool is_explained(const Incident& it, const Harm& harm, const JobRecord& record) {
  const bool is_nccl = record.job.api != CaseJob::Api::lockstep;
  switch (it.error.code()) {
    case ErrorCode::mismatch:
      return record.has_disagreed || (harm.any() && it.stage != Stage::calls);
    case ErrorCode::aborted:
    case ErrorCode::network:
    case ErrorCode::timeout:
      return harm.any() || record.has_disagreed;
    case ErrorCode::corrupt:
      return harm.damage;
    case ErrorCode::out_of_memory:
      return harm.shortage;
    case ErrorCode::unavailable:  // A dead process's memory can't be mapped.
      return harm.any();
    case ErrorCode::device:
      return is_nccl && harm.any();
    case ErrorCode::invalid_argument:
      break;
  }
  return false;
}

std::string wrong_error(const JobRecord& record, const Harm& harm) {
  for (const Incident& it : record.incidents) {
    if (!is_explained(it, harm, record)) return "no fault explains that " + describe(it);
    if (!it.living_lost_ranks.empty() && !harm.cut)
      return fmt::format("{} lived and could be reached, but counted as lost when {}",
                         describe_ranks(it.living_lost_ranks), describe(it));
  }
  if (record.incidents.empty()) return "";
  const Incident& first = record.incidents[0];
  const auto tells_of_disagreement = [](const Incident& it) {
    return std::string_view(it.error.what()).find("ranks disagree on") != std::string_view::npos;
  };
  if (!harm.any() && std::ranges::none_of(record.incidents, tells_of_disagreement))
    return "ranks disagreed, but no report says so: " + describe(first);
  if (!harm.any_but_deaths() && first.error.code() == ErrorCode::timeout && first.stage == Stage::calls)
    return "only the time-out noticed a death: " + describe(first);
  return "";
}

// Those that left out ranks by name have taken the matter on themselves.
std::string split_brain(const JobRecord& record) {
  const auto has_survivor = [&](const Generation& it) {
    return std::ranges::any_of(it.members(),
                               [&](int rank) { return !record.has_died(record.process_of(rank)); });
  };
  for (const auto& [one, earlier] : record.generations) {
    for (const auto& [other, later] : record.generations) {
      const auto [left, right] = std::ranges::mismatch(one.steps, other.steps);
      if (earlier > later || left == one.steps.end() || right == other.steps.end() || left->members.empty() ||
          right->members.empty() || left->origin != Generation::Origin::recovery ||
          right->origin != Generation::Origin::recovery || !has_survivor(one) ||
          std::ranges::find_first_of(left->members, right->members) != left->members.end())
        continue;
      return fmt::format("two parts of the job went on: {}, and {}", describe_ranks(left->members),
                         describe_ranks(right->members));
    }
  }
  return "";
}

// Where processes only die, the rest can always go on, unless they were waiting for the dead to join.
std::string missed_recovery(const JobRecord& record, const Harm& harm) {
  const auto regroups = [](const CaseCall& step) {
    return step.before && step.before->kind >= Regroup::Kind::shrink;
  };
  const auto is_of_join = [](const Incident& it) { return it.stage == Stage::join; };
  if (harm.any_but_deaths() || (harm.silence && harm.any()) || record.job.api != CaseJob::Api::lockstep ||
      std::ranges::any_of(record.test_case.calls, regroups) ||
      std::ranges::any_of(record.incidents, is_of_join))
    return "";
  for (auto last = record.incidents.rbegin(); last != record.incidents.rend(); ++last) {
    const JobRecord::Progress& progress = record.progress[last->process];
    if (progress.has_given_up) return "a survivor could not go on: " + describe(*last);
    if (progress.unfinished_calls > 0 && !harm.early_death && !harm.slowness && !record.has_disagreed)
      return "a process exited after its last call, and another could not finish it: " + describe(*last);
  }
  return "";
}

std::string leak(const JobRecord& record) {
  bool all_returned = true;
  for (int process = 0; process < std::ssize(record.progress); ++process) {
    const emulator::ProcessStatus status = record.cluster.status(process);
    const bool has_returned = status.state == emulator::ProcessStatus::State::returned;
    if (has_returned && !status.left_open.empty())
      return fmt::format("leak: process {} destroyed its communicators, and still had {}", process,
                         status.left_open);
    all_returned = all_returned && has_returned;
  }
  const emulator::Counters counters = record.cluster.gpu_counters();
  if (!all_returned || counters.allocations + counters.handles == 0) return "";
  return fmt::format("leak: {} allocations and {} handles of GPUs outlived the job", counters.allocations,
                     counters.handles);
}

}  // namespace

std::string broken_property(const JobRecord& record) {
  const Harm harm(record);
  for (const std::string& broken :
       {split_brain(record), wrong_error(record, harm), missed_recovery(record, harm), leak(record)}) {
    if (!broken.empty()) return broken;
  }
  return "";
}

}  // namespace lockstep::harness
