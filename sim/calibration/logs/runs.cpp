#include "calibration/logs/runs.h"

#include <set>

#include "files/text_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {

std::string_view name(Library library) { return library == Library::nccl ? "nccl" : "lockstep"; }

Library parse_library(std::string_view text) {
  for (const Library library : {Library::lockstep, Library::nccl}) {
    if (same_name(text, name(library))) return library;
  }
  refuse("unknown library {}; use lockstep or nccl", quote(text));
}

std::vector<std::string> Run::hosts() const {
  std::vector<std::string> ordered;
  std::set<std::string_view> seen;
  for (const RankLine& rank : rank_lines) {
    if (seen.insert(rank.host).second) ordered.push_back(rank.host);
  }
  return ordered;
}

void Runs::warn(int line, const std::string& text) {
  constexpr std::size_t most_warnings = 100;
  if (warnings.size() < most_warnings) warnings.push_back(fmt::format("{}:{}: {}", source, line, text));
  if (warnings.size() == most_warnings) warnings.push_back(source + ": further warnings are left out");
}

void Runs::add_row(Run& run, const LogRow& row, bool is_wrong) {
  if (is_wrong) {
    if (run.failure.empty()) run.failure = fmt::format("its results were wrong at {} bytes", row.bytes);
    return warn(row.line, fmt::format("the row of {} bytes failed its check, and is left out", row.bytes));
  }
  if (row.bytes == 0) return;  // Nothing was sent.
  if (row.time_us < 1e-3 || row.time_us > 1e12 || row.bytes > std::uint64_t{1} << 50)
    return warn(row.line, "the row's size or time is impossible, and it is left out");
  run.rows.push_back(row);
}

std::string FailedJob::place() const { return fmt::format("{}:{}", source, line); }

Runs parse_runs(std::string_view text, const std::string& source) {
  const std::string clean = clean_text(text);
  Runs runs{source};
  const bool is_json = trim(clean).starts_with('{') && clean.find("\"args\"") != std::string::npos;
  is_json ? read_json_run(clean, runs) : read_printed_runs(clean, runs);
  return runs;
}

}  // namespace lockstep::timing
