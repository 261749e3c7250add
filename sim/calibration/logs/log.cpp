#include "calibration/logs/log.h"

#include <algorithm>

#include "calibration/logs/log_job.h"
#include "files/text_file.h"
#include "lockstep/topology.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

std::vector<std::string> products_of(const Run& run) {
  std::vector<std::string> products;
  for (const RankLine& line : run.rank_lines) {
    // The second is what drivers call a GPU before its release.
    if (!line.gpu.empty() && !line.gpu.ends_with("Graphics Device")) products.push_back(line.gpu);
  }
  std::ranges::sort(products);
  products.erase(std::unique(products.begin(), products.end()), products.end());
  return products;
}

LogTable table_of(Run& run, const LogHints& hints, const LogTable* earlier, Runs& runs) {
  const int line = run.rows[0].line;
  const TableEvidence evidence(run, runs.source, earlier != nullptr ? &earlier->job : nullptr);
  LogTable table{.gpus = products_of(run), .has_crashed = run.has_crashed};
  std::vector<std::string> notes;
  try {
    table.collective = find_collective(evidence, hints);
    table.job = find_job(evidence, table.collective, hints, notes);
  } catch (const Error& error) {
    refuse("{}:{}: can't use this table: {}", runs.source, line, error.what());
  }
  for (const std::string& note : notes) runs.warn(line, note);
  if (run.rank_lines.empty() && earlier != nullptr) table.gpus = earlier->gpus;
  table.rows = std::move(run.rows);
  return table;
}

}  // namespace

void validate(const LogHints& hints) {
  if (hints.nodes && (*hints.nodes < 1 || *hints.nodes > max_ranks))
    refuse("nodes is {}; it must be from 1 to {}", *hints.nodes, max_ranks);
  if (hints.gpus_per_node && (*hints.gpus_per_node < 1 || *hints.gpus_per_node > max_node_gpus))
    refuse("GPUs per node is {}; it must be from 1 to {}", *hints.gpus_per_node, max_node_gpus);
  if (hints.collective && (has_counts(*hints.collective) || *hints.collective == Collective::barrier))
    refuse("nccl-tests has no test of {}", name(*hints.collective));
}

Log parse_log(std::string_view text, const std::string& source, const LogHints& hints) {
  validate(hints);
  Runs runs = parse_runs(text, source);
  Log log{source, runs.library, runs.forced_algorithms, runs.forced_protocols};
  for (Run& run : runs.runs) {
    if (run.has_crashed || run.rows.empty())
      log.failed.push_back({source, run.line, run.hosts(), run.failure});
    if (run.rows.empty()) continue;
    if (run.is_host_time) {
      runs.warn(run.rows[0].line,
                "the table has the host's time to launch (-C 1), not the collective's, and is left out");
    } else if (!run.unknown_test.empty()) {
      runs.warn(run.rows[0].line,
                fmt::format("the test {} is not modelled, and is left out", quote(run.unknown_test)));
    } else {
      log.tables.push_back(table_of(run, hints, log.tables.empty() ? nullptr : &log.tables.back(), runs));
    }
  }
  log.warnings = std::move(runs.warnings);
  return log;
}

Log read_log(const std::string& path, const LogHints& hints) {
  return parse_log(read_file(path), path, hints);
}

}  // namespace lockstep::timing
