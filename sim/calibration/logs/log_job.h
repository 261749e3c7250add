// Works out what a table of a log measured, from whatever the log still shows.
#pragma once

#include <string>
#include <vector>

#include "calibration/logs/log.h"

namespace lockstep::timing {

struct TableEvidence {
  // `earlier` is the job of the log's table before this one, or null.
  TableEvidence(const Run& run, const std::string& source, const JobShape* earlier);

  std::string file_name;
  std::optional<Collective> named;
  std::vector<RankLine> rank_lines;
  bool is_split = false;  // Then the rank lines are those of the first communicator of several.
  int gpus_per_thread = 1;
  Bounds bus_factor;                  // What all rows allow.
  std::uint64_t size_over_count = 0;  // Or 0.
  std::optional<JobShape> earlier_job;
};

// These throw an Error that says which flag to give. `notes` gets a sentence for each guess.
Collective find_collective(const TableEvidence& evidence, const LogHints& hints);
JobShape find_job(const TableEvidence& evidence, Collective collective, const LogHints& hints,
                  std::vector<std::string>& notes);

}  // namespace lockstep::timing
