// The tables of a log that a model can be fitted to: what each measured, and on how many GPUs.
#pragma once

#include "calibration/logs/runs.h"

namespace lockstep::timing {

// Who took part in a run.
struct JobShape {
  int ranks() const { return nodes * gpus_per_node; }
  bool operator==(const JobShape&) const = default;

  int nodes = 1;
  int gpus_per_node = 1;
  int gpus_per_thread = 1;  // A thread launches for its GPUs one after another.
};

struct LogTable {
  Collective collective = Collective::all_reduce;
  JobShape job;
  std::vector<std::string> gpus;  // The product names.
  std::vector<LogRow> rows;       // One or more.
  bool has_crashed = false;
};

struct Log {
  std::string source;
  Library library = Library::nccl;
  std::string forced_algorithms;  // NCCL_ALGO, if the log shows it.
  std::string forced_protocols;   // NCCL_PROTO.
  int node_gpus = 0;              // If it is known, and may be more than a job takes.
  std::vector<LogTable> tables;
  std::vector<FailedJob> failed;  // Those that crashed or gave no row. With no table, there is one.
  std::vector<std::string> warnings;
};

// For what a log does not say.
struct LogHints {
  std::optional<Collective> collective;  // It goes before the file's name, but not before a test's header.
  std::optional<int> nodes;
  std::optional<int> gpus_per_node;
};

// `source` names the text in messages, and may name the collective. An Error if a table's job is in doubt.
Log parse_log(std::string_view text, const std::string& source, const LogHints& hints = {});
Log read_log(const std::string& path, const LogHints& hints = {});

void validate(const LogHints& hints);

}  // namespace lockstep::timing
