#include "harness/bench/bench.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>
#include <list>
#include <mutex>
#include <utility>

#include "calibration/logs/benchmark_size.h"
#include "harness/backends/launched_job.h"
#include "harness/backends/peer_session.h"
#include "harness/reports/report.h"
#include "net/message.h"

namespace lockstep::harness {
namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

}  // namespace

Call call_of_size(Call call, int ranks, std::uint64_t bytes) {
  call.count = call.collective == Collective::barrier
                   ? 0
                   : bytes / size_of(call.type) / timing::blocks_in_size(call.collective, ranks);
  if (has_counts(call.collective))
    call.counts.assign(call.collective == Collective::all_to_all_v ? std::size_t{1} * ranks * ranks : ranks,
                       std::exchange(call.count, 0));
  return call;
}

std::uint64_t size_of_call(const Call& call, int ranks) {
  return largest_block(call) * size_of(call.type) * timing::blocks_in_size(call.collective, ranks);
}

struct Bench::TimedCall {
  std::size_t bench;
  CaseCall step;
  ByRank<RankBuffers> buffers;
  Repetition repetition;
  std::vector<double> times_us;
  Measurement result;
};

Bench::Bench(Subject subject, Case setting, const RunOptions& options)
    : subject_(subject), case_(std::move(setting)), launched_(options.launched) {
  if (has_own_machine(subject)) {
    emulator::Config config = emulator_config(case_, options);
    if (subject == Subject::ptx) config.gpu = options.emulated_gpu;
    machine_.emplace(config);
  }
  prepare_subject(subject, options);
  session_ = open_session(subject, case_, options);
  streams_.emplace(*session_, 1);
}

Bench::Issue Bench::calls_of(const CaseCall& step, const ByRank<RankBuffers>* buffers) const {
  return [this, &step, buffers](RankRange ranks) {
    const auto issue = [&] {
      for (int rank = ranks.begin; rank < ranks.end; ++rank)
        session_->issue(step, step.call, rank, buffers != nullptr ? (*buffers)[rank].buffers() : Buffers{},
                        streams_->of(rank, 0));
    };
    // A thread with one rank calls as an application would, with no group.
    ranks.end - ranks.begin == 1 && !step.point_to_point ? issue() : session_->group(std::ref(issue));
  };
}

// A rooted call lets some ranks run ahead, so they start together by a barrier. NCCL has none, and needs
// none: its calls end together.
void Bench::line_up(RankRange ranks) const {
  static const CaseCall barrier{.call = {.collective = Collective::barrier}};
  if (subject_ != Subject::nccl) calls_of(barrier, nullptr)(ranks);
  for (int rank = ranks.begin; rank < ranks.end; ++rank) streams_->of(rank, 0).synchronize();
}

double Bench::time_plainly(const Issue& issue, const Repetition& repetition) {
  std::mutex mutex;
  double slowest_us = 0;
  for_rank_ranges(session_->ranks(), case_.settings.threads, [&](RankRange ranks) {
    for (int i = 0; i < repetition.warmups; ++i) issue(ranks);
    line_up(ranks);
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < repetition.iterations; ++i) issue(ranks);
    for (int rank = ranks.begin; rank < ranks.end; ++rank) streams_->of(rank, 0).synchronize();
    const double elapsed_us = microseconds_since(start);
    const std::lock_guard lock(mutex);
    slowest_us = std::max(slowest_us, elapsed_us);
  });
  return slowest_us / repetition.iterations;
}

double Bench::time_graph(const Issue& issue, const Repetition& repetition) {
  const Graphs graphs = streams_->capture(std::array{0}, [&] {
    for (int i = 0; i < repetition.iterations; ++i) issue(session_->ranks());
  });
  const auto launch = [&](int times) {
    for (int i = 0; i < times; ++i) {
      for (const auto& [lead, graph] : graphs) graph.launch(streams_->of(lead, 0));
    }
    streams_->synchronize();
  };
  launch(1);
  const Clock::time_point start = Clock::now();
  launch(repetition.graph_launches);
  return microseconds_since(start) / repetition.iterations / repetition.graph_launches;
}

double Bench::time(const Issue& issue, const Repetition& repetition) {
  const double own_us =
      repetition.graph_launches > 0 ? time_graph(issue, repetition) : time_plainly(issue, repetition);
  session_->check();
  return launched_ != nullptr ? launched_->largest(own_us) : own_us;
}

// The call has been made before, so whatever it sets up is there.
emulator::WorkCounts Bench::count_work(const Issue& issue) {
  const emulator::WorkCounts counts =
      emulator::count_work([&] { for_rank_ranges(session_->ranks(), case_.settings.threads, issue); },
                           [&] { streams_->synchronize(); });
  session_->check();
  return counts;
}

// Makes the call once, and judges it.
void Bench::enter(TimedCall& timed, const Expected& expected, const Repetition& repetition) {
  const CaseCall& step = timed.step;
  case_.calls = {step};
  timed.buffers = {session_->ranks(), [&](int rank) { return RankBuffers(*session_, expected, rank, true); }};
  const Issue issue = calls_of(step, &timed.buffers);
  if (launched_ != nullptr)
    launched_->all_gather("");  // Or the first to be ready would spin on the cores of the rest.
  session_->record_launches(true);
  for_rank_ranges(session_->ranks(), case_.settings.threads, issue);
  streams_->synchronize();
  session_->check();
  const Launch launch = session_->take_launch(step);
  session_->record_launches(false);
  timed.result.algorithm = launch.algorithm;
  if (repetition.check) {
    Judgement judgement = judge(expected, timed.buffers.all(), standard_for(*session_, step, launch));
    if (launched_ != nullptr) {
      std::vector<Judgement> parts;
      for (const std::string& part : launched_->all_gather(net::encode(judgement)))
        parts.push_back(net::decode<Judgement>(part));
      judgement = merge_judgements(case_.ranks, parts);
    }
    timed.result.failure = judgement.failure;
    timed.result.wrong = std::max<std::size_t>(judgement.wrong_elements, judgement.failure.empty() ? 0 : 1);
  }
  timed.repetition = repetition;
  if (is_emulated(subject_)) {
    timed.times_us = {is_another_library(subject_) ? std::numeric_limits<double>::quiet_NaN()
                                                   : virtual_time_of(case_, step, launch)->time_us};
    if (repetition.counts_work && runs_emulated_ptx(subject_) && launched_ == nullptr)
      timed.result.counts = count_work(issue);
  } else if (repetition.round_us > 0) {
    const double once_us = time(issue, {.warmups = 0, .iterations = 2});
    timed.repetition.iterations = static_cast<int>(std::clamp(repetition.round_us / once_us, 2.0, 1e5));
    timed.repetition.warmups = std::min(repetition.warmups, timed.repetition.iterations / 2);
  }
}

std::vector<Measurement> Bench::measure_in_turns(std::span<Bench* const> benches, const CaseCall& step,
                                                 const Repetition& repetition) {
  Case asked = benches[0]->case_;
  asked.calls = {step};
  Expectations expectations(asked);
  std::list<TimedCall> timed_calls;
  for (std::size_t index = 0; index < benches.size(); ++index) {
    const Subject subject = benches[index]->subject_;
    const bool is_rival = index > 0 && is_another_library(subject);
    std::vector<std::string> algorithms;
    if (is_peer(subject)) algorithms = peer_plugin(subject).algorithms(step.call.collective);
    if (algorithms.empty()) algorithms = {is_rival ? "" : step.call.algorithm};
    for (const std::string& algorithm : algorithms) {
      TimedCall& timed = timed_calls.emplace_back(TimedCall{index, step});
      timed.step.call.algorithm = algorithm;
      timed.step.call.reproducible = step.call.reproducible && !is_rival;
      timed.step.call.wide_partials = step.call.wide_partials && !is_rival;
      benches[index]->enter(timed, expectations.of(0), repetition);
    }
  }
  for (int round = 0; round < repetition.rounds; ++round) {
    for (TimedCall& timed : timed_calls) {
      Bench& bench = *benches[timed.bench];
      if (is_emulated(bench.subject_)) continue;
      timed.times_us.push_back(bench.time(bench.calls_of(timed.step, &timed.buffers), timed.repetition));
    }
  }
  std::vector<Measurement> results;
  for (TimedCall& timed : timed_calls) {
    std::sort(timed.times_us.begin(), timed.times_us.end());
    timed.result.time_us = timed.times_us[timed.times_us.size() / 2];
    if (timed.bench == results.size()) results.push_back(timed.result);
    Measurement& best = results.back();
    if (best.failure.empty() && (timed.result.time_us < best.time_us || !timed.result.failure.empty()))
      best = timed.result;
  }
  return results;
}

Measurement Bench::measure(const CaseCall& step, const Repetition& repetition) {
  return measure_in_turns(std::array{this}, step, repetition)[0];
}

double Bench::copy_bandwidth_gbs() {
  // Together they are past any cache.
  const std::size_t bytes = std::max(1 << 20, (128 << 20) / case_.ranks);
  const ByRank<Memory> halves(session_->ranks(), [&](int rank) {
    Memory memory(session_->device(rank), 2 * bytes);
    memory.device().fill(memory.data(), std::byte{1}, memory.size());
    memory.device().synchronize();
    return memory;
  });
  const Issue copy = [&](RankRange ranks) {
    for (int rank = ranks.begin; rank < ranks.end; ++rank)
      session_->device(rank).copy(halves[rank].data(), halves[rank].data() + bytes, bytes,
                                  streams_->of(rank, 0));
  };
  // With more ranks than cores, each may be done within its own turn on a core. The barrier waits for all.
  const Issue copy_all = [&](RankRange ranks) {
    for (int i = 0; i < 3; ++i) copy(ranks);
    line_up(ranks);
  };
  return 3.0 * bytes * case_.ranks / time(copy_all, {.warmups = 0, .iterations = 1}) / 1e3;
}

}  // namespace lockstep::harness
