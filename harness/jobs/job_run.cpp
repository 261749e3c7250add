#include "harness/jobs/job_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/backends/library_session.h"
#include "harness/jobs/job_record.h"
#include "lockstep/crc32.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

using Variables = emulator::SimulatedCluster::Variables;

constexpr int most_compared_ranks = 64;
constexpr std::uint64_t seeds_for_each_repeat = 8;

// What the job's launcher would set.
Variables launcher_variables(const CaseJob& job, int process) {
  std::set<int> machines;
  int size = 0, local = 0, local_size = 0;
  for (; size < std::ssize(job.processes) && job.processes[size].joins_at == 0; ++size) {
    machines.insert(job.processes[size].machine);
    if (job.processes[size].machine != job.processes[process].machine) continue;
    ++local_size;
    local += size < process ? 1 : 0;
  }
  Variables variables;
  const auto set = [&](std::initializer_list<const char*> names) {
    const int numbers[] = {process, size, local, local_size};
    for (int i = 0; const char* name : names) variables[name] = std::to_string(numbers[i++]);
  };
  const std::string first_host = fmt::format("node{}", job.processes[0].machine);
  using Joining = CaseJob::Joining;
  if (job.join == Joining::by_hand) set({"LOCKSTEP_RANK", "LOCKSTEP_SIZE", "LOCKSTEP_LOCAL_RANK"});
  if (job.join == Joining::hydra) set({"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"});
  if (job.join == Joining::open_mpi)
    set({"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
         "OMPI_COMM_WORLD_LOCAL_SIZE"});
  if (job.join == Joining::torchrun) {
    set({"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
    variables.insert({{"TORCHELASTIC_RUN_ID", "job"}, {"MASTER_ADDR", first_host}, {"MASTER_PORT", "29500"}});
  } else if (job.join == Joining::slurm) {
    set({"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"});
    variables.insert({{"SLURM_JOB_ID", "7"},
                      {"SLURM_STEP_NUM_NODES", std::to_string(machines.size())},
                      {"SLURM_STEP_NODELIST",
                       fmt::format("node[{},{}]", job.processes[0].machine, fmt::join(machines, ","))}});
  } else if (machines.size() > 1) {
    variables["LOCKSTEP_RENDEZVOUS"] = first_host + ":29400";
  }
  if (machines.size() > 1 || job.join == Joining::by_hand) variables["LOCKSTEP_TOKEN"] = "the job's secret";
  return variables;
}

Variables environment_of(const Case& test_case, Subject subject, int process) {
  Variables variables =
      test_case.job->join == CaseJob::Joining::id ? Variables() : launcher_variables(*test_case.job, process);
  variables["LOCKSTEP_BACKEND"] = name(subject);
  variables["LOCKSTEP_TRANSPORT"] = test_case.job->transport;
  variables["LOCKSTEP_NCCL_TIMEOUT_MS"] = std::to_string(test_case.settings.timeout_ms);
  return variables;
}

// Each phase may take a time-out to fail, and another to recover.
emulator::ClusterConfig cluster_for(const Case& test_case, Subject subject, const RunOptions& options) {
  using namespace std::chrono;
  const CaseJob& job = *test_case.job;
  std::vector<int> ranks_on(job.machines());
  for (const JobProcess& process : job.processes) ranks_on[process.machine] += process.ranks;
  const int gpus =
      std::min(test_case.settings.gpus > 0 ? test_case.settings.gpus : 8, std::ranges::max(ranks_on));
  Case one_machine = test_case;
  one_machine.ranks = std::ranges::max(ranks_on);
  one_machine.settings.gpus = gpus;
  emulator::ClusterConfig config{.seed = test_case.seed,
                                 .machines = job.machines(),
                                 .gpus = subject == Subject::host ? 0 : std::min(gpus, 64),
                                 .rdma = job.rdma,
                                 .gpu_config = emulator_config(one_machine, options),
                                 .gpu_direct = job.gpu_direct};
  // Kernels that disagree lay out scratch differently, and may run before the processes have compared notes.
  if (std::ranges::any_of(test_case.calls, [](const CaseCall& it) { return it.disagree.has_value(); }))
    config.gpu_config.detect_races = false;
  config.gpu_config.can_access_peer = [linked = job.are_gpus_linked](int, int) { return linked; };
  microseconds limit =
      minutes(3) + milliseconds(test_case.settings.timeout_ms) * (12 + 2 * test_case.calls.size());
  for (const Delay& delay : test_case.delays) limit += microseconds(delay.duration_us) * max_graph_replays;
  for (const JobFault& it : job.faults)
    limit += it.fault.duration < hours(2) ? it.fault.duration : microseconds();
  config.time_limit = std::min<seconds>(duration_cast<seconds>(limit), days(30));
  return config;
}

std::string tell_story(const JobRecord& record) {
  constexpr std::size_t most_lines = 24;
  std::multimap<std::chrono::nanoseconds, std::string> lines;
  std::set<std::string_view> told;
  for (const Incident& it : record.incidents) {
    const std::vector<std::string_view> report = split(it.error.what(), '\n');
    const bool is_told_in_full = report.size() == 1 || told.insert(it.error.what()).second;
    lines.emplace(it.time, fmt::format("process {}, during {}: {}", it.process, name(it.stage),
                                       is_told_in_full ? fmt::format("{}", fmt::join(report, "\n  "))
                                                       : "the same report"));
  }
  for (const auto& [generation, time] : record.generations)
    lines.emplace(time, "a new communicator has " + describe_ranks(generation.members()));
  std::string story;
  for (std::size_t number = 0; const auto& [time, line] : lines) {
    if (number++ < most_lines || number == lines.size())
      story += fmt::format("  at {:.6f} s, {}\n", std::chrono::duration<double>(time).count(), line);
  }
  std::size_t not_begun = record.job.faults.size() - record.begun_faults.size();
  for (int process = 0; process < std::ssize(record.progress); ++process)
    not_begun += record.cluster.status(process).faults_not_begun;
  if (not_begun > 0)
    story += fmt::format("  {} of its {} faults did not happen: the stage or step never came\n", not_begun,
                         record.job.faults.size());
  return story +
         fmt::format("  the job ended at {:.6f} s of simulated time; its trace has the digest {:016x}\n",
                     std::chrono::duration<double>(record.cluster.now()).count(),
                     record.cluster.trace_digest());
}

// After an abort, a rank's stream goes on to reuse buffers that a peer's kernel may not have left yet. And a
// kernel that gives up drops a packet of which it has seen half.
bool is_race_after_abort(std::string_view stopped, const JobRecord& record) {
  const auto says = [&](std::string_view text) { return stopped.find(text) != std::string_view::npos; };
  const bool is_reuse =
      record.has_lent_buffers && says("race on") && (says("by a fill") || says("by a copy"));
  return (record.has_aborted || record.has_disagreed || !record.begun_faults.empty()) &&
         (is_reuse || says("reliance on a vector store"));
}

struct JobResult {
  Outcome outcome;
  bool was_disturbed;
  bool raced_after_abort;
  std::vector<Generation> generations;
};

JobResult run_once(const Case& test_case, Subject subject, const RunOptions& options, bool lists_events) {
  emulator::ClusterConfig config = cluster_for(test_case, subject, options);
  config.keeps_trace = lists_events;
  emulator::SimulatedCluster cluster(config);
  JobRecord record(test_case, subject, options, cluster);
  for (int process = 0; const JobProcess& spec : record.job.processes) {
    cluster.start(
        spec.machine, [&record, process] { run_job_process(record, process); },
        environment_of(test_case, subject, process));
    ++process;
  }
  const std::string stopped = cluster.run();
  for (const Incident& it : record.incidents) {
    if (it.error.lacks_algorithm()) throw Error(it.error);
  }
  record.fail(stopped);
  if (stopped.empty()) record.fail(broken_property(record));
  record.outcome.story = cluster.trace() + tell_story(record);
  JobResult result{std::move(record.outcome), !record.begun_faults.empty() || record.has_disagreed,
                   is_race_after_abort(stopped, record)};
  for (const auto& [generation, time] : record.generations) result.generations.push_back(generation);
  return result;
}

// The processes that join together become one, with a thread for each rank.
Case among_threads(Case test_case) {
  CaseJob& job = *test_case.job;
  std::vector<JobProcess> merged;
  for (const JobProcess& process : job.processes) {
    if (merged.empty() || merged.back().joins_at != process.joins_at)
      merged.push_back({0, 0, process.joins_at});
    merged.back().ranks += process.ranks;
  }
  job = {.api = job.api, .processes = merged};
  test_case.settings.threads = test_case.ranks;
  test_case.settings.scratch_bytes = 0;
  for (CaseCall& step : test_case.calls) step.call.algorithm.clear();
  return test_case;
}

std::string difference(const JobResult& processes, const JobResult& threads) {
  if (!threads.outcome.failure.empty()) return "among threads: " + threads.outcome.failure;
  if (processes.generations != threads.generations) return "among threads, its communicators get other ranks";
  for (std::size_t call = 0; call < threads.outcome.calls.size(); ++call) {
    const CallOutcome &one = processes.outcome.calls[call], &other = threads.outcome.calls[call];
    if (one.launch.exact && one.judgement.crc32 != other.judgement.crc32)
      return fmt::format("among threads, call {} has other results", call);
  }
  return "";
}

}  // namespace

// A call in disagreement is the last of its phase.
JobRecord::JobRecord(const Case& job_case, Subject its_subject, const RunOptions& its_options,
                     emulator::SimulatedCluster& its_cluster)
    : test_case(job_case),
      job(*job_case.job),
      subject(its_subject),
      options(its_options),
      cluster(its_cluster),
      progress(job.processes.size()),
      outcome{subject} {
  for (std::size_t call = 0; call < test_case.calls.size(); ++call) {
    const CaseCall& step = test_case.calls[call];
    if (call == 0 || step.before || test_case.calls[call - 1].disagree) phase_starts.push_back(call);
    CallOutcome& result = outcome.calls.emplace_back();
    result.launch = {"none",
                     step.call.reproducible || !reduces(step.call.collective) || !is_float(step.call.type)};
    result.judgement.crc32.resize(test_case.ranks);
    result.judgement.values.resize(test_case.ranks);
  }
  phase_starts.push_back(test_case.calls.size());
  for (int process = 0; const JobProcess& spec : job.processes)
    holders_.insert(holders_.end(), spec.ranks, process++);
}

void JobRecord::fail(const std::string& why) {
  if (outcome.failure.empty()) outcome.failure = why;
}

bool JobRecord::has_died(int process) const {
  return !progress[process].is_done &&
         cluster.status(process).state != emulator::ProcessStatus::State::running;
}

Outcome run_job(const Case& test_case, Subject subject, const RunOptions& options, bool lists_events) {
  JobResult result = run_once(test_case, subject, options, lists_events);
  if (result.raced_after_abort) {  // Its results must still be right.
    Case unwatched = test_case;
    unwatched.settings.detect_races = false;
    return run_job(unwatched, subject, options, lists_events);
  }
  std::string& failure = result.outcome.failure;
  if (test_case.ranks > most_compared_ranks) return std::move(result.outcome);
  if (failure.empty() && !result.was_disturbed && test_case.job->processes.size() > 1)
    failure = difference(result, run_once(among_threads(test_case), subject, options, false));
  if (failure.empty() && test_case.seed % seeds_for_each_repeat == 0 &&
      run_once(test_case, subject, options, lists_events).outcome.story != result.outcome.story)
    failure = "the same seed gave another trace";
  return std::move(result.outcome);
}

}  // namespace lockstep::harness
