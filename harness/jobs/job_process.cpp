// The program that each process of a job runs. It takes the case's phases in turn. After any error it aborts,
// shrinks to those that remain, and goes on with them at a later phase.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/backends/library_session.h"
#include "harness/jobs/job_record.h"
#include "lockstep/crc32.h"
#include "lockstep/gpu.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

using namespace std::chrono_literals;
using Origin = Generation::Origin;

constexpr std::size_t spare_recoveries = 4;  // Beside one for each phase.

int index_in(const std::vector<int>& members, int rank) {
  const auto found = std::ranges::find(members, rank);
  return found != members.end() ? static_cast<int>(found - members.begin()) : -1;
}

// Like NCCL, the drop-in skips an empty call, and compares only the bytes of one that reduces nothing.
bool drop_in_sees_disagreement(const CaseCall& step, int ranks) {
  const Call one = call_by(step, step.disagree->rank, ranks);
  const Call other = call_by(step, (step.disagree->rank + 1) % ranks, ranks);
  if (one.count == 0 || other.count == 0) return false;
  return step.disagree->field != "type" || reduces(one.collective) ||
         size_of(one.type) != size_of(other.type);
}

class JobProgram {
 public:
  JobProgram(JobRecord& record, int process)
      : record_(record), case_(record.test_case), process_(process), spec_(record.job.processes[process]) {}

  void run() {
    const bool has_joined = attempt([&] { join(); });
    bool is_well = has_joined && attempt([&] { go_on(); });
    for (std::size_t left = phases() + spare_recoveries; has_joined && !is_well && left > 0; --left) {
      if (!attempt([&] { recover(); })) break;
      is_well = attempt([&] { go_on(); });
    }
    record_.progress[process_].has_given_up = !is_well;
    enter(Stage::end);
    record_.progress[process_].is_ending = true;
    ranks_.clear();
    record_.progress[process_].is_done = true;
  }

 private:
  std::size_t phase() const { return position_ / 2; }
  std::size_t first_call() const { return record_.phase_starts[std::min(phase(), phases())]; }
  std::size_t phases() const { return record_.phase_starts.size() - 1; }
  std::chrono::milliseconds timeout() const { return std::chrono::milliseconds(case_.settings.timeout_ms); }

  void enter(Stage stage) {
    stage_ = stage;
    for (const JobFault& it : record_.job.faults) {
      const bool is_in_phase =
          phase() < phases() && it.call >= first_call() && it.call < record_.phase_starts[phase() + 1];
      if (it.fault.process != process_ || it.during != stage ||
          ((stage == Stage::regroup || stage == Stage::calls) && !is_in_phase) ||
          !record_.begun_faults.insert(&it).second)
        continue;
      if (it.deed == JobFault::Deed::exit) emulator::SimulatedCluster::exit();
      it.deed == JobFault::Deed::late_join ? emulator::SimulatedCluster::sleep(it.fault.duration)
                                           : record_.cluster.inject_after_steps(it.steps, it.fault);
    }
  }

  bool attempt(const std::function<void()>& work) try {
    work();
    return true;
  } catch (const Error& error) {
    Incident incident{process_, stage_, first_call(), error, record_.cluster.now()};
    if (const Communicator* own = ranks_.empty() || origin_ ? nullptr : ranks_[0]->communicator()) {
      for (const int lost : own->lost_ranks()) {
        const int rank = generation_.members()[lost], holder = record_.process_of(rank);
        if (!record_.has_died(holder) && !record_.progress[holder].is_ending)
          incident.living_lost_ranks.push_back(rank);
      }
    }
    record_.incidents.push_back(std::move(incident));
    return false;
  }

  // The id is passed on outside the library, as by a framework's store.
  const JobRecord::Invitation* await_invitation(std::size_t call,
                                                const std::function<bool()>& is_hopeless) const {
    for (std::chrono::microseconds pause = 10us; !record_.invitations.contains(call); pause += pause / 2) {
      if (is_hopeless()) return nullptr;
      emulator::SimulatedCluster::sleep(pause = std::min<std::chrono::microseconds>(pause, 50ms));
    }
    return &record_.invitations.at(call);
  }

  UniqueId share_id(std::size_t call, bool makes_it) {
    if (makes_it) record_.invitations.try_emplace(call, JobRecord::Invitation{api_->make_id(), generation_});
    const auto deadline = record_.cluster.now() + timeout();
    const auto* found = await_invitation(call, [&] { return record_.cluster.now() > deadline; });
    if (found == nullptr || found->parent != generation_)
      fail(ErrorCode::timeout, "the unique id never came");
    return found->id;
  }

  std::vector<int> ranks_that_join_at(std::size_t call) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < case_.ranks; ++rank) {
      if (record_.job.processes[record_.process_of(rank)].joins_at == call) ranks.push_back(rank);
    }
    return ranks;
  }

  // A machine's ranks take its GPUs in turn.
  std::vector<Device> open_devices() const {
    const Backend backend = backend_of(record_.subject);
    int place = 0;
    for (const JobProcess& earlier : std::span(record_.job.processes).first(process_))
      place += earlier.machine == spec_.machine ? earlier.ranks : 0;
    std::vector<Device> devices;
    devices.reserve(spec_.ranks);
    const int gpus = Device::count(backend);
    for (int i = 0; i < spec_.ranks; ++i)
      devices.push_back(i < gpus ? Device((place + i) % gpus, backend) : Device(devices[i % gpus]));
    return devices;
  }

  Settings settings() const {
    const auto note_choice = [&record = record_](const LaunchRecord& launch) {
      record.has_lent_buffers |= launch.request.access == PeerAccess::buffers;
      record.chosen[key_of(launch.request.call)] = launch.decision.algorithm->name;
    };
    return {.scratch_bytes = case_.settings.scratch_bytes,
            .timeout = timeout(),
            .compare_results = record_.job.compare_results,
            .independent_launches = record_.job.independent_launches,
            .algorithms = record_.options.algorithms(),
            .shape = case_.settings.launch,
            .first_epoch = case_.settings.first_epoch,
            .on_launch = note_choice};
  }

  void join() {
    api_ = record_.job.api == CaseJob::Api::lockstep ? make_library_api(case_, settings())
                                                     : make_nccl_api(case_);
    const std::vector<int> joining = ranks_that_join_at(spec_.joins_at);
    const int first = record_.job.first_rank_of(process_);
    own_.resize(spec_.ranks);
    std::iota(own_.begin(), own_.end(), first);
    if (spec_.joins_at == 0) {
      enter(Stage::join);
      const bool by_id = record_.job.join == CaseJob::Joining::id;
      ranks_ = api_->join(by_id ? std::optional(share_id(SIZE_MAX, process_ == 0)) : std::nullopt,
                          static_cast<int>(joining.size()), first, open_devices());
      generation_ = {{{Origin::join, joining}}};
      return;
    }
    const auto* invitation = await_invitation(spec_.joins_at, [&] { return are_earlier_processes_over(); });
    position_ = 2 * phases();
    if (invitation == nullptr) return;
    position_ =
        2 * (std::ranges::find(record_.phase_starts, spec_.joins_at) - record_.phase_starts.begin()) + 1;
    enter(Stage::join);
    generation_ = invitation->parent;
    const auto old = static_cast<int>(generation_.members().size());
    ranks_ = api_->join(invitation->id, old + static_cast<int>(joining.size()),
                        old + index_in(joining, first), open_devices());
    origin_ = Origin::grow;
  }

  bool are_earlier_processes_over() const {
    for (int other = 0; record_.job.processes[other].joins_at < spec_.joins_at; ++other) {
      if (!record_.progress[other].is_done && !record_.has_died(other)) return false;
    }
    return true;
  }

  void go_on() {
    while (!ranks_.empty() && (origin_ || phase() < phases())) {
      if (origin_) {
        call_roll();
      } else if (position_ % 2 == 0) {
        regroup();
      } else {
        make_calls();
        ++position_;
      }
    }
  }

  void replace_ranks(Origin origin, const std::function<JobRank::Pointer(JobRank&)>& derive) {
    JobRanks made(ranks_.size());
    api_->together(static_cast<int>(made.size()), [&](int index) { made[index] = derive(*ranks_[index]); });
    for (const JobRank::Pointer& rank : made) rank->size();  // Throws if there is none after all.
    ranks_ = std::move(made);
    origin_ = origin;
  }

  // With NCCL, the roll of a communicator that has just been made may be unknown.
  void recover() {
    if (stage_ != Stage::recovery) position_ = 2 * std::min(phase() + 1, phases());
    enter(Stage::recovery);
    for (const JobRank::Pointer& rank : ranks_) rank->abort();
    std::vector<int> dead;
    for (int rank = 0; !origin_ && rank < std::ssize(generation_.members()); ++rank) {
      if (record_.has_died(record_.process_of(generation_.members()[rank]))) dead.push_back(rank);
    }
    if (!origin_) dead = record_.known_dead.try_emplace(generation_, dead).first->second;
    if (origin_) generation_.steps.push_back({*origin_, {}});
    replace_ranks(Origin::recovery, [&](JobRank& rank) { return rank.recover(dead); });
  }

  void regroup() {
    const std::optional<Regroup>& step = case_.calls[first_call()].before;
    if (step && step->kind == Regroup::Kind::grow) {
      enter(Stage::regroup);
      const UniqueId id = share_id(first_call(), ranks_[0]->rank() == 0);
      const auto size =
          generation_.members().size() + (first_call() > 0 ? ranks_that_join_at(first_call()).size() : 0);
      replace_ranks(Origin::grow, [&](JobRank& rank) { return rank.grow(id, static_cast<int>(size)); });
    } else if (step && step->kind == Regroup::Kind::shrink) {
      enter(Stage::regroup);
      std::vector<int> left_out;
      for (const int rank : std::set(step->left_out.begin(), step->left_out.end())) {
        if (const int index = index_in(generation_.members(), rank); index >= 0) left_out.push_back(index);
        if (const int index = index_in(own_, rank); index >= 0) {
          ranks_.erase(ranks_.begin() + index);
          own_.erase(own_.begin() + index);
        }
      }
      if (!ranks_.empty())
        replace_ranks(Origin::shrink, [&](JobRank& rank) { return rank.shrink(left_out); });
    }
    ++position_;
  }

  // Gathers each rank's number in the job, and how far it has come.
  std::vector<std::uint64_t> gather_positions(const std::vector<JobRank*>& ranks) const {
    const CaseCall step{.call = {.collective = Collective::all_gather, .type = Type::u64, .count = 1}};
    std::vector<Buffer<std::uint64_t>> rolls;
    std::vector<Stream> streams;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const std::vector<std::uint64_t> own(ranks[i]->size(), std::uint64_t{position_} << 32 | own_[i]);
      rolls.emplace_back(ranks[i]->device, std::span(own));
      streams.emplace_back(ranks[i]->device);
    }
    api_->group([&] {
      for (std::size_t i = 0; i < ranks.size(); ++i)
        ranks[i]->issue(step, step.call, {&rolls[i].span()[ranks[i]->rank()], rolls[i].span().data()},
                        streams[i]);
    });
    for (const Stream& stream : streams) stream.synchronize();
    for (JobRank* rank : ranks) rank->check();
    return rolls[0].read();
  }

  std::vector<JobRank*> main_ranks() const {
    std::vector<JobRank*> all;
    for (const JobRank::Pointer& rank : ranks_) all.push_back(rank.get());
    return all;
  }

  void call_roll() {
    std::vector<int> members;
    for (const std::uint64_t entry : gather_positions(main_ranks())) {
      members.push_back(static_cast<int>(entry));
      position_ = std::max<std::size_t>(position_, entry >> 32);
    }
    if (std::ranges::adjacent_find(members, std::greater_equal()) != members.end() || members[0] < 0 ||
        members.back() >= case_.ranks || position_ > 2 * phases()) {
      record_.fail(
          fmt::format("a new communicator's first all_gather gave ranks {}", fmt::join(members, " ")));
      return ranks_.clear();
    }
    generation_.steps.push_back({*std::exchange(origin_, std::nullopt), members});
    record_.generations.try_emplace(generation_, record_.cluster.now());
  }

  void make_calls() {
    const std::optional<Regroup>& step = case_.calls[first_call()].before;
    if (!step || step->kind != Regroup::Kind::split)
      return make_calls_on(main_ranks(), generation_.members(), -1);
    enter(Stage::regroup);
    JobRanks children(ranks_.size());
    api_->together(static_cast<int>(ranks_.size()), [&](int index) {
      children[index] = ranks_[index]->split(step->colors[own_[index]], step->is_reversed ? -own_[index] : 0);
    });
    std::map<int, std::vector<int>> members;
    std::map<int, std::vector<JobRank*>> own;
    const auto add = [&](auto& list, auto item) {
      list.insert(step->is_reversed ? list.begin() : list.end(), item);
    };
    for (const int rank : generation_.members()) add(members[step->colors[rank]], rank);
    for (std::size_t i = 0; i < children.size(); ++i) {
      if (!children[i]) continue;
      const std::vector<int>& expected = members[step->colors[own_[i]]];
      if (children[i]->rank() != index_in(expected, own_[i]) || children[i]->size() != std::ssize(expected)) {
        return record_.fail(fmt::format("a split made rank {} number {} of {}, not {} of {}", own_[i],
                                        children[i]->rank(), children[i]->size(), index_in(expected, own_[i]),
                                        expected.size()));
      }
      add(own[step->colors[own_[i]]], children[i].get());
    }
    for (const auto& [color, ranks] : own) make_calls_on(ranks, members[color], color);
  }

  // A named algorithm may not suit the ranks that are left.
  Case cut_out_phase(JobRank& own, const std::vector<int>& members, int color) const {
    Case calls = restricted_to(case_, members);
    calls.calls = {calls.calls.begin() + first_call(),
                   calls.calls.begin() + record_.phase_starts[phase() + 1]};
    calls.seed += 1000 * (generation_.steps.size() - 1) + 100'000 * static_cast<std::uint64_t>(color + 1);
    for (Delay& delay : calls.delays) delay.call -= static_cast<int>(first_call());
    for (std::size_t call = first_call(); CaseCall & step : calls.calls) {
      if (step.seed = step.seed.value_or(call++); calls.seed != case_.seed) step.expect_crc32.clear();
      if (step.disagree && disagreeable_fields(step.call, calls.ranks).empty()) step.disagree.reset();
      if (step.disagree && record_.job.api != CaseJob::Api::lockstep &&
          !drop_in_sees_disagreement(step, calls.ranks))
        step.disagree.reset();
      // Processes compare the algorithms that they chose, and not those that they named.
      if (step.disagree && step.disagree->field == "algorithm" && step.call.algorithm.empty())
        step.call.algorithm = "direct";
      try {
        if (calls.ranks != case_.ranks && !step.call.algorithm.empty()) own.communicator()->decide(step.call);
      } catch (const Error&) {
        step.call.algorithm.clear();
      }
    }
    return calls;
  }

  void make_calls_on(const std::vector<JobRank*>& ranks, const std::vector<int>& members, int color) {
    enter(Stage::calls);
    const std::tuple key(generation_, first_call(), color);
    if (!record_.phases.contains(key))
      record_.phases.try_emplace(key, cut_out_phase(*ranks[0], members, color));
    JobRecord::Phase& phase = record_.phases.at(key);
    const bool disagrees = phase.calls.calls.back().disagree.has_value();
    record_.has_disagreed = record_.has_disagreed || disagrees;
    JobSession session(*api_, ranks, phase.calls, record_.chosen);
    std::optional<CaseRun> run;
    Outcome outcome{record_.subject};
    try {
      session.set_up();
      run.emplace(phase.calls, session, phase.expectations, first_call()).run(outcome);
    } catch (const Error&) {
      record_.has_aborted = true;
      session.abort_all();
      for (const JobRank::Pointer& rank : ranks_) rank->abort();
      if (run) run->synchronize();
      if (run && (record_.subject == Subject::host || !session.may_be_cut_short()))
        run->judge_returned(outcome);
      note(outcome, phase, members);
      for (int rank = session.ranks().begin; rank < session.ranks().end; ++rank) {
        if (disagrees && record_.subject == Subject::host && run && run->have_all_returned_on(rank))
          note_success(phase.calls, rank);
      }
      throw;
    }
    note(outcome, phase, members);
    if (disagrees) expect_mismatch(phase.calls, session);
  }

  std::string describe_disagreement(const Case& calls) const {
    return fmt::format("{}: the ranks disagree on {}",
                       describe_call(calls, calls.calls.size() - 1, first_call()),
                       calls.calls.back().disagree->field);
  }

  // Whoever gets no data from the odd rank may return, but can't finish another call.
  void note_success(const Case& calls, int rank) {
    if (call_by(calls.calls.back(), rank, calls.ranks).collective == Collective::all_reduce)
      record_.fail(fmt::format("{}, and it succeeded on rank {}", describe_disagreement(calls), rank));
  }

  void expect_mismatch(const Case& calls, JobSession& session) {
    for (int rank = session.ranks().begin; rank < session.ranks().end; ++rank) note_success(calls, rank);
    try {
      gather_positions(session.ranks_of(calls.calls.back().communicator));
    } catch (const Error&) {
      session.abort_all();
      throw;
    }
    record_.fail(describe_disagreement(calls) + ", and it succeeded, and so did the next call");
  }

  void note(const Outcome& own, JobRecord::Phase& phase, const std::vector<int>& members) {
    record_.progress[process_].unfinished_calls += phase.calls.calls.size() - own.calls.size();
    const std::string where = std::ssize(members) == case_.ranks && std::ranges::is_sorted(members)
                                  ? ""
                                  : fmt::format("among the job's ranks {}: ", fmt::join(members, " "));
    if (!own.failure.empty()) record_.fail(where + own.failure);
    for (const std::string& transport : own.transports) {
      if (std::ranges::count(record_.outcome.transports, transport) == 0)
        record_.outcome.transports.push_back(transport);
    }
    for (std::size_t call = 0; call < own.calls.size(); ++call) {
      const Judgement& judged = own.calls[call].judgement;
      CallOutcome& all = record_.outcome.calls[first_call() + call];
      all.launch.algorithm = own.calls[call].launch.algorithm;
      all.measured_us = std::max(all.measured_us, own.calls[call].measured_us);
      all.virtual_us = all.measured_us;
      for (int rank = 0; rank < std::ssize(judged.crc32); ++rank) {
        if (!judged.crc32[rank]) continue;
        all.judgement.crc32[members[rank]] = judged.crc32[rank];
        all.judgement.values[members[rank]] = judged.values[rank];
        const auto& [first, crc] =
            phase.shared_crcs.try_emplace(call, rank, *judged.crc32[rank]).first->second;
        if (!judged.wants_same_bits || crc == judged.crc32[rank]) continue;
        record_.fail(fmt::format("{}{}: rank {}'s result has other bits than rank {}'s: CRC-32 {} against {}",
                                 where, describe_call(phase.calls, call, first_call()), rank, first,
                                 format_crc32(*judged.crc32[rank]), format_crc32(crc)));
      }
    }
  }

  JobRecord& record_;
  const Case& case_;
  const int process_;
  const JobProcess& spec_;
  std::unique_ptr<JobApi> api_;
  JobRanks ranks_;
  std::vector<int> own_;  // Their numbers in the job.
  Generation generation_;
  std::optional<Origin> origin_;  // Of `ranks_`, until their roll has been called.
  std::size_t position_ = 0;      // Twice the phase, and one more once its shrink or grow is over.
  Stage stage_ = Stage::join;
};

}  // namespace

// Device memory that another process has open is freed after it has closed it.
void run_job_process(JobRecord& record, int process) {
  JobProgram(record, process).run();
  if (record.subject == Subject::host) return;
  for (int other = 0; other < std::ssize(record.progress); ++other) {
    for (std::chrono::microseconds pause = 100us; !record.progress[other].is_done && !record.has_died(other);
         pause *= 2)
      emulator::SimulatedCluster::sleep(pause = std::min<std::chrono::microseconds>(pause, 500ms));
  }
  // And what a NIC may write, once its process has said that it is done, or the fabric has given up on it.
  if (record.job.gpu_direct && !record.job.faults.empty()) emulator::SimulatedCluster::sleep(10s);
  free_closed_exports();
}

}  // namespace lockstep::harness
