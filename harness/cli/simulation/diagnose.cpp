#include <cstdio>

#include "cli/commands.h"
#include "cli/simulation/log_files.h"
#include "harness/reports/diagnosis_reports.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"
#include "workload/traces/input_file.h"

namespace lockstep::cli {
namespace {

Json json_of(const diagnosis::Diagnosis& found) {
  Json suspects = Json::list(), links = Json::list(), splits = Json::list();
  for (const auto& [host, evidence] : found.suspects)
    suspects.push(Json::object().set("host", host).set("evidence", join(evidence, " ")));
  for (const auto& [hosts, evidence] : found.links)
    links.push(Json::object().set("hosts", hosts).set("evidence", join(evidence, " ")));
  for (const auto& [sides, evidence] : found.splits)
    splits.push(Json::object().set("sides", sides).set("evidence", evidence));
  Json object = Json::object();
  object.set("ok", found.is_healthy())
      .set("hosts", found.hosts.size())
      .set("runs", found.runs)
      .set("compared", found.compared);
  object.set("suspects", std::move(suspects)).set("links", std::move(links)).set("splits", std::move(splits));
  return object.set("failed", failures_json(found.failed)).set("warnings", found.warnings);
}

ExitStatus diagnose(const Arguments& arguments) {
  const std::optional<OutputFile> report = output_sparing_logs(arguments, "--report");
  if (!arguments.has("logs")) refuse("name the logs of nccl-tests' runs on different hosts");
  std::vector<timing::Runs> logs;
  for (const std::string& path : arguments.words("logs"))
    logs.push_back(timing::parse_runs(workload::InputFile(path).read_all(), path));
  const auto found = diagnosis::Diagnosis::of(logs);
  for (const std::string& warning : found.warnings) fmt::print(stderr, "warning: {}\n", warning);
  if (report) report->write(harness::page_of(found, arguments.command_line));
  arguments.print(json_of(found), harness::text_of(found));
  return found.is_healthy() ? agreed : found_fault;
}

}  // namespace

Command diagnose_command() {
  return {"diagnose",
          "Name slow hosts, slow links and failed jobs from nccl-tests' runs",
          {{"logs", "Runs of the same tests on single hosts, pairs or groups", Flag::words},
           {"--report", "Write an HTML page with a matrix of the hosts"}},
          diagnose};
}

}  // namespace lockstep::cli
