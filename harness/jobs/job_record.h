// What a job's processes share outside the library: the ids that they pass on, the reference's results, and
// the record by which the job is judged.
#pragma once

#include <map>
#include <set>

#include "harness/cases/run_options.h"
#include "harness/jobs/job_session.h"
#include "harness/run/case_run.h"

namespace lockstep::harness {

// A communicator of the job's main line, by the steps that led to it.
struct Generation {
  enum class Origin { join, shrink, grow, recovery };
  struct Step {
    auto operator<=>(const Step&) const = default;  // NOLINT(modernize-use-nullptr)

    Origin origin;
    std::vector<int> members;  // The job's ranks, ascending.
  };

  auto operator<=>(const Generation&) const = default;  // NOLINT(modernize-use-nullptr)
  const std::vector<int>& members() const { return steps.back().members; }

  std::vector<Step> steps;
};

// An Error that a process caught.
struct Incident {
  int process;
  Stage stage;
  std::size_t call;  // The first of its phase.
  Error error;
  std::chrono::nanoseconds time;
  std::vector<int>
      living_lost_ranks;  // Those of the job that the library then took for lost, and that were not.
};

struct JobRecord {
  struct Invitation {
    UniqueId id;
    Generation parent;
  };
  // Some calls on one communicator.
  struct Phase {
    explicit Phase(Case its_calls) : calls(std::move(its_calls)), expectations(calls) {}

    const Case calls;
    Expectations expectations;
    std::map<std::size_t, std::pair<int, std::uint32_t>>
        shared_crcs;  // By call: the first rank's to be seen.
  };
  struct Progress {
    bool is_ending = false;
    bool is_done = false;  // It has destroyed its communicators.
    bool has_given_up = false;
    std::size_t unfinished_calls = 0;
  };

  JobRecord(const Case& job_case, Subject its_subject, const RunOptions& its_options,
            emulator::SimulatedCluster& its_cluster);

  void fail(const std::string& why);
  int process_of(int rank) const { return holders_[rank]; }
  bool has_died(int process) const;  // It ended without destroying its communicators.

  const Case& test_case;
  const CaseJob& job;
  const Subject subject;
  const RunOptions& options;
  emulator::SimulatedCluster& cluster;
  std::vector<std::size_t> phase_starts;  // And the number of calls.

  std::map<std::size_t, Invitation> invitations;      // By the call that grows, or SIZE_MAX for the join.
  std::map<Generation, std::vector<int>> known_dead;  // As a scheduler would tell a program of NCCL's.
  std::map<std::tuple<Generation, std::size_t, int>, Phase> phases;  // With the first call, and the color.
  ChosenAlgorithms chosen;

  std::set<const JobFault*> begun_faults;
  bool has_disagreed = false;
  bool has_lent_buffers = false, has_aborted = false;  // The first is to kernels on other GPUs.
  std::vector<Incident> incidents;
  std::map<Generation, std::chrono::nanoseconds>
      generations;                 // On which a call has succeeded, and since when.
  std::vector<Progress> progress;  // By process.
  Outcome outcome;

 private:
  std::vector<int> holders_;
};

void run_job_process(JobRecord& record, int process);
std::string broken_property(const JobRecord& record);  // Once all processes have ended. "" if there is none.

}  // namespace lockstep::harness
