// The part of a case that makes it a job: processes on the machines of a simulated cluster, and their faults.
#pragma once

#include <string>
#include <vector>

#include "files/json_reader.h"
#include "files/json_writer.h"
#include "lockstep/simulated_cluster.h"

namespace lockstep::harness {

struct Case;

// What all ranks do before a call, once their earlier calls have ended and been checked. It begins a phase.
struct Regroup {
  enum class Kind { synchronize, split, shrink, grow };

  Kind kind = Kind::synchronize;
  std::vector<int> colors;    // For a split, by rank. The children last until the next phase.
  bool is_reversed = false;   // They number their ranks backwards.
  std::vector<int> left_out;  // Of a shrink. Those ranks leave the job.
};

struct JobProcess {
  int machine = 0;
  int ranks = 1;     // It holds the next so many.
  int joins_at = 0;  // The call whose `grow` it waits for. 0: it is there from the start.
};

enum class Stage { join, regroup, calls, recovery, end };

struct JobFault {
  // These two are the program's own doing, at the start of the stage. The rest are the cluster's.
  enum class Deed { none, late_join, exit };

  Deed deed = Deed::none;
  emulator::Fault fault;
  Stage during = Stage::calls;
  int call = 0;             // In whose phase, for `regroup` and `calls`.
  std::uint64_t steps = 0;  // That its process takes in the stage first.
};

struct CaseJob {
  enum class Api { lockstep, nccl, nccl_non_blocking };
  enum class Joining { id, by_hand, torchrun, open_mpi, hydra, slurm };

  int machines() const;
  int first_rank_of(int process) const;

  Api api = Api::lockstep;
  Joining join = Joining::id;
  std::string transport;
  bool rdma = false;
  bool gpu_direct = false;
  bool are_gpus_linked = true;
  bool independent_launches = false;
  bool compare_results = false;
  std::vector<JobProcess> processes;
  std::vector<JobFault> faults;
};

std::string_view name(Stage stage);
std::string_view name(const JobFault& fault);  // Of its kind.

Regroup regroup_from_json(const JsonField& field, int ranks);
Json to_json(const Regroup& regroup);
CaseJob job_from_json(const JsonField& field, const Case& test_case);  // Which has its ranks and calls.
Json to_json(const CaseJob& job);

}  // namespace lockstep::harness
