// What nccl-tests printed, run by run, before anything is concluded from it. The readers take old and new
// columns, launchers' prefixes, other libraries' log lines, Markdown, and the JSON that -J writes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/types.h"

namespace lockstep::timing {

enum class Library { lockstep, nccl };
std::string_view name(Library library);
Library parse_library(std::string_view text);

struct RankLine {
  int rank;
  int device;
  std::uint64_t group;  // NCCL_TESTS_SPLIT makes several communicators, which all run at once.
  std::string host;
  std::string bus;
  std::string gpu;
};

// What a printed number was before it was rounded.
struct Bounds {
  double low = 0;
  double high = 0;
};

struct LogRow {
  std::uint64_t bytes;
  double time_us;  // Out of place.
  int line;
  std::uint64_t count = 0;
  std::optional<Bounds> bus_factor;  // Bus bandwidth over size / time.
};

// One start of a test's program.
struct Run {
  std::vector<std::string> hosts() const;  // In the order of their ranks.

  int line = 0;
  std::optional<Collective> named;  // By the test's header, or by a command above it.
  std::string unknown_test;
  std::vector<RankLine> rank_lines;
  int gpus_per_thread = 1;
  bool is_host_time = false;
  std::vector<LogRow> rows;  // Those that are whole, and passed their check.

  std::string failure;       // Why it did not end well, or "".
  bool has_crashed = false;  // An error ended it, so even its rows are in doubt.
};

struct Runs {
  void warn(int line, const std::string& text);

  // Adds the row to the run, or a warning of why not.
  void add_row(Run& run, const LogRow& row, bool is_wrong);

  std::string source;
  Library library = Library::nccl;
  std::string forced_algorithms;  // NCCL_ALGO, if the log shows it.
  std::string forced_protocols;   // NCCL_PROTO.
  std::vector<Run> runs;          // A text with no sign of a test is one failed run.
  std::vector<std::string> warnings;
};

struct FailedJob {
  std::string place() const;

  std::string source;
  int line = 0;
  std::vector<std::string> hosts;
  std::string cause;
};

// `source` names the text in messages.
Runs parse_runs(std::string_view text, const std::string& source);

// The two forms that it tells apart.
void read_printed_runs(std::string_view text, Runs& runs);
void read_json_run(std::string_view text, Runs& runs);

}  // namespace lockstep::timing
