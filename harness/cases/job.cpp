#include "harness/cases/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "harness/cases/case.h"
#include "transport/transport.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

using emulator::Fault;
using Names = std::span<const char* const>;

constexpr int most_job_processes = 1024;
constexpr std::int64_t longest_fault_us = 3'600'000'000;

constexpr const char* regroup_names[] = {"synchronize", "split", "shrink", "grow"};
constexpr const char* stage_names[] = {"join", "regroup", "calls", "recovery", "end"};
constexpr const char* api_names[] = {"lockstep", "nccl", "nccl_non_blocking"};
constexpr const char* joining_names[] = {"id", "by_hand", "torchrun", "open_mpi", "hydra", "slurm"};
// The cluster's kinds, and then the deeds.
constexpr const char* fault_names[] = {
    "kill",  "crash",       "pause",       "partition",         "one_way_partition", "delay", "short_writes",
    "reset", "flipped_bit", "failed_send", "failed_allocation", "late_join",         "exit"};
constexpr int last_cluster_fault = static_cast<int>(Fault::Kind::failed_allocation);

template <class Choice>
Choice chosen(const JsonField& field, Names names) {
  const auto found =
      std::ranges::find_if(names, [&](const char* it) { return same_name(field.string(), it); });
  if (found == names.end())
    field.refuse(fmt::format("{} is unknown; use one of {}", quote(field.string()), fmt::join(names, ", ")));
  return static_cast<Choice>(found - names.begin());
}

template <class Choice>
std::string_view name_among(Names names, Choice choice) {
  return names[static_cast<int>(choice)];
}

int whole(const JsonField& object, const char* key, int least, int most, int usual) {
  return object.find(key) ? static_cast<int>(object[key].integer(least, most)) : usual;
}

bool flag(const JsonField& object, const char* key, bool usual) {
  return object.find(key) ? object[key].boolean() : usual;
}

std::vector<int> whole_numbers(const JsonField& object, const char* key, int least, int most) {
  std::vector<int> numbers;
  for (const JsonField& item : object.find(key) ? object[key].list() : std::vector<JsonField>())
    numbers.push_back(static_cast<int>(item.integer(least, most)));
  return numbers;
}

bool is_partition(const JobFault& it) {
  return it.deed == JobFault::Deed::none &&
         (it.fault.kind == Fault::Kind::partition || it.fault.kind == Fault::Kind::one_way_partition);
}

JobFault read_fault(const JsonField& field, const CaseJob& job, int calls) {
  field.allow_only({"kind", "process", "during", "call", "steps", "us", "from", "to"});
  const int kind = chosen<int>(field["kind"], fault_names);
  JobFault result{.deed = static_cast<JobFault::Deed>(std::max(kind - last_cluster_fault, 0))};
  Fault& fault = result.fault;
  if (kind <= last_cluster_fault) fault.kind = static_cast<Fault::Kind>(kind);
  fault.process = static_cast<int>(field["process"].integer(0, std::ssize(job.processes) - 1));
  const bool is_late = result.deed == JobFault::Deed::late_join;
  result.during = field.find("during") ? chosen<Stage>(field["during"], stage_names)
                  : is_late            ? Stage::join
                                       : Stage::calls;
  if (is_late && result.during != Stage::join) field["during"].refuse("a late join is during join");
  result.call = whole(field, "call", 0, calls - 1, 0);
  result.steps = whole(field, "steps", 0, result.deed == JobFault::Deed::none ? INT_MAX : 0, 0);
  const bool needs_duration = is_late || fault.kind == Fault::Kind::pause || fault.kind == Fault::Kind::delay;
  if (field.find("us") && !needs_duration && !is_partition(result))
    field["us"].refuse("this kind has no duration");
  if (needs_duration || field.find("us"))
    fault.duration = std::chrono::microseconds(field["us"].integer(0, longest_fault_us));
  fault.from = whole_numbers(field, "from", 0, job.machines() - 1);
  fault.to = whole_numbers(field, "to", 0, job.machines() - 1);
  if (!is_partition(result) && fault.from.size() + fault.to.size() > 0)
    field.refuse("from and to are for partitions");
  return result;
}

Json to_json(const JobFault& it) {
  Json object =
      Json::object().set("kind", name(it)).set("process", it.fault.process).set("during", name(it.during));
  if (it.call != 0) object.set("call", it.call);
  if (it.steps != 0) object.set("steps", it.steps);
  if (it.fault.duration != Fault().duration) object.set("us", it.fault.duration.count());
  if (!it.fault.from.empty()) object.set("from", it.fault.from);
  if (!it.fault.to.empty()) object.set("to", it.fault.to);
  return object;
}

void read_processes(const JsonField& field, const Case& test_case, CaseJob& job) {
  const std::vector<JsonField> items = field.list();
  if (items.empty() || items.size() > most_job_processes)
    field.refuse(fmt::format("a job has 1 to {} processes", most_job_processes));
  for (const JsonField& item : items) {
    item.allow_only({"machine", "ranks", "joins_at"});
    const JobProcess process{whole(item, "machine", 0, most_job_processes - 1, 0),
                             whole(item, "ranks", 1, 64, 1),
                             whole(item, "joins_at", 0, static_cast<int>(test_case.calls.size()) - 1, 0)};
    const std::optional<Regroup>& before = test_case.calls[process.joins_at].before;
    if (process.joins_at > 0 && (job.processes.empty() || !before || before->kind != Regroup::Kind::grow))
      item["joins_at"].refuse(
          "it must name a call that has a grow before it, and the first process can't wait for one");
    if (!job.processes.empty() && process.joins_at < job.processes.back().joins_at)
      item.refuse("processes are listed in the order in which they join");
    job.processes.push_back(process);
  }
  if (const int held = job.first_rank_of(static_cast<int>(items.size())); held != test_case.ranks)
    field.refuse(fmt::format("they hold {} ranks, and the case has {}", held, test_case.ranks));
}

}  // namespace

int CaseJob::machines() const { return std::ranges::max(processes, {}, &JobProcess::machine).machine + 1; }

int CaseJob::first_rank_of(int process) const {
  int first = 0;
  for (const JobProcess& earlier : std::span(processes).first(process)) first += earlier.ranks;
  return first;
}

std::string_view name(Stage stage) { return name_among(stage_names, stage); }

std::string_view name(const JobFault& fault) {
  return fault.deed == JobFault::Deed::none ? name_among(fault_names, fault.fault.kind)
                                            : fault_names[last_cluster_fault + static_cast<int>(fault.deed)];
}

Regroup regroup_from_json(const JsonField& field, int ranks) {
  Regroup result{chosen<Regroup::Kind>(field["do"], regroup_names)};
  if (result.kind == Regroup::Kind::split) {
    field.allow_only({"do", "colors", "reversed"});
    result.colors = whole_numbers(field, "colors", -1, INT_MAX);
    if (std::ssize(result.colors) != ranks) field["colors"].refuse("it needs one for each rank");
    result.is_reversed = flag(field, "reversed", false);
  } else if (result.kind == Regroup::Kind::shrink) {
    field.allow_only({"do", "left_out"});
    result.left_out = whole_numbers(field, "left_out", 0, ranks - 1);
  } else {
    field.allow_only({"do"});
  }
  return result;
}

Json to_json(const Regroup& regroup) {
  Json object = Json::object().set("do", name_among(regroup_names, regroup.kind));
  if (regroup.kind == Regroup::Kind::split) object.set("colors", regroup.colors);
  if (regroup.is_reversed) object.set("reversed", true);
  if (!regroup.left_out.empty()) object.set("left_out", regroup.left_out);
  return object;
}

CaseJob job_from_json(const JsonField& field, const Case& test_case) {
  field.allow_only({"api", "join", "transport", "rdma", "gpu_direct", "linked", "independent_launches",
                    "compare_results", "processes", "faults"});
  CaseJob job{.rdma = flag(field, "rdma", false),
              .gpu_direct = flag(field, "gpu_direct", false),
              .are_gpus_linked = flag(field, "linked", true),
              .independent_launches = flag(field, "independent_launches", false),
              .compare_results = flag(field, "compare_results", false)};
  if (const auto api = field.find("api")) job.api = chosen<CaseJob::Api>(*api, api_names);
  if (const auto join = field.find("join")) job.join = chosen<CaseJob::Joining>(*join, joining_names);
  if (const auto transport = field.find("transport"))
    job.transport = name(transport->parsed_by(parse_transport));
  if (job.api != CaseJob::Api::lockstep && (job.join != CaseJob::Joining::id || job.compare_results))
    field["api"].refuse("NCCL's ranks join by id, and do not compare results");
  if (job.gpu_direct && !job.rdma) field["gpu_direct"].refuse("it needs rdma");
  read_processes(field["processes"], test_case, job);
  const bool is_local = job.transport == "peer" || job.transport == "shm";
  const auto is_abroad = [&](const JobProcess& it) { return it.machine != job.processes[0].machine; };
  if (job.transport == "mpi" || (job.transport == "ucx" && !job.rdma) ||
      (is_local && std::ranges::any_of(job.processes, is_abroad)))
    field["transport"].refuse(
        "a simulated cluster has tcp, ucx if rdma is true, and within a machine peer and shm");
  for (const JsonField& item : field.find("faults") ? field["faults"].list() : std::vector<JsonField>())
    job.faults.push_back(read_fault(item, job, static_cast<int>(test_case.calls.size())));
  return job;
}

Json to_json(const CaseJob& job) {
  Json object = Json::object(), processes = Json::list(), faults = Json::list();
  if (job.api != CaseJob::Api::lockstep) object.set("api", name_among(api_names, job.api));
  if (job.join != CaseJob::Joining::id) object.set("join", name_among(joining_names, job.join));
  if (!job.transport.empty()) object.set("transport", job.transport);
  if (job.rdma) object.set("rdma", true);
  if (job.gpu_direct) object.set("gpu_direct", true);
  if (!job.are_gpus_linked) object.set("linked", false);
  if (job.independent_launches) object.set("independent_launches", true);
  if (job.compare_results) object.set("compare_results", true);
  for (const JobProcess& process : job.processes) {
    Json entry = Json::object().set("machine", process.machine);
    if (process.ranks != 1) entry.set("ranks", process.ranks);
    if (process.joins_at != 0) entry.set("joins_at", process.joins_at);
    processes.push(entry);
  }
  object.set("processes", processes);
  for (const JobFault& fault : job.faults) faults.push(to_json(fault));
  return job.faults.empty() ? object : object.set("faults", faults);
}

}  // namespace lockstep::harness
