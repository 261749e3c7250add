#include "cli/simulation/log_files.h"

#include <algorithm>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"
#include "workload/traces/input_file.h"
#include "workload/traces/trace_json.h"

namespace lockstep::cli {
namespace {

// The traces that `sim` writes are no measurements.
bool holds_measurements(const std::string& path) try {
  workload::InputFile file(path);
  if (workload::looks_like_a_trace(file.first_block()))
    return !file.first_block().starts_with("{\"version\": ");
  const auto is_a_test = [](const timing::Run& it) { return !it.rows.empty() || !it.rank_lines.empty(); };
  return std::ranges::any_of(timing::parse_runs(file.read_all(), path).runs, is_a_test);
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<OutputFile> output_sparing_logs(const Arguments& arguments, const char* flag) {
  const std::optional<std::string> path = arguments.text(flag);
  if (path && OutputFile(*path).replaces_text() && holds_measurements(*path))
    refuse("{} would overwrite {}, which is a log or a profiler's trace; name another file", flag,
           quote(*path));
  return arguments.output(flag);
}

Json failures_json(std::span<const timing::FailedJob> failed) {
  Json list = Json::list();
  for (const timing::FailedJob& job : failed)
    list.push(Json::object()
                  .set("log", job.source)
                  .set("line", job.line)
                  .set("hosts", job.hosts)
                  .set("cause", job.cause));
  return list;
}

}  // namespace lockstep::cli
