#include "cli/commands.h"
#include "cli/common_flags.h"
#include "files/text_file.h"
#include "harness/backends/launched_job.h"
#include "harness/jobs/job_run.h"
#include "harness/reports/report.h"
#include "vocabulary/fail.h"

namespace lockstep::cli {
namespace {

using namespace harness;

// A launcher gives standard input to the first process, and other machines may not see its files.
JsonField read_case(const Arguments& arguments, const std::string& path) {
  if (!arguments.launched) return JsonField::read(path);
  return JsonField::parse(arguments.launched->all_gather(arguments.speaks() ? read_text_file(path) : "")[0],
                          path);
}

Case case_from(const Arguments& arguments, RunOptions& options) {
  if (arguments.has("file") == arguments.has("--case"))
    refuse("give one case: a file, or its text after --case");
  const std::string path = arguments.text("file").value_or("");
  Case test_case =
      case_from_json(arguments.has("file") ? read_case(arguments, path == "-" ? "/dev/stdin" : path)
                                           : JsonField::parse(*arguments.text("--case"), "--case"));
  if (arguments.has("--seed")) test_case.seed = arguments.seed();
  if (test_case.topology && arguments.has("--nodes") && !arguments.has("--topology")) {
    test_case.topology =
        test_case.topology->with_nodes(static_cast<int>(*arguments.integer("--nodes", 1, max_ranks)));
  } else if (std::optional<Topology> topology = topology_from(arguments)) {
    if (test_case.job) refuse("--topology does not go with a case that has a job");
    test_case.topology = topology;
  }
  options.add_algorithms_of(test_case, path.substr(0, path.rfind('/') + 1));
  if (const auto algorithm = arguments.text("--algorithm")) {
    for (CaseCall& step : test_case.calls) {
      if (!step.point_to_point) step.call.algorithm = options.add_algorithm(*algorithm);
    }
  }
  return test_case;
}

ExitStatus run(const Arguments& arguments) {
  const std::optional<OutputFile> out = arguments.output("--out");
  RunOptions options = options_from(arguments);
  const Case test_case = case_from(arguments, options);
  const std::vector<Subject> subjects = subjects_from(arguments, [&] {
    if (!test_case.job) return usual_subjects(false);
    const bool suits_host = why_unsupported(Subject::host, test_case).empty();
    return suits_host ? std::vector{Subject::emu, Subject::host} : std::vector{Subject::emu};
  });
  Expectations expectations(test_case);
  for (const Subject subject : subjects) {
    const std::string why = why_unsupported(subject, test_case, options.launched);
    if (!why.empty()) refuse("the {} backend can't run this case: {}", name(subject), why);
  }

  std::vector<Finding> findings;
  for (std::size_t call = 0; call < test_case.calls.size(); ++call) {
    const std::string failure = judge_reference(expectations.of(call));
    if (failure.empty()) continue;
    findings.push_back({fmt::format("on the reference: {}: {}", describe_call(test_case, call), failure),
                        replay_command(arguments.program, test_case, subjects[0], options.launched)});
  }
  Json results = Json::list();
  std::string text;
  for (const Subject subject : subjects) {
    Outcome outcome = test_case.job ? run_job(test_case, subject, options, arguments.has("--events"))
                                    : run_case(test_case, subject, expectations, options);
    add_virtual_times(test_case, outcome);
    results.push(outcome_to_json(test_case, outcome));
    text += outcome_to_text(test_case, outcome);
    if (!outcome.failure.empty())
      findings.push_back({fmt::format("on {}: {}", name(subject), outcome.failure),
                          replay_command(arguments.program, test_case, subject, options.launched)});
  }

  Json object = Json::object();
  object.set("version", result_version)
      .set("ok", findings.empty())
      .set("processes", arguments.processes())
      .set("results", results);
  object.set("failures", findings_to_json(findings)).set("case", case_to_json(test_case));
  if (out) out->write(object.text());
  arguments.print(object, text + findings_to_text(findings));
  return findings.empty() ? agreed : found_fault;
}

}  // namespace

Command run_command() {
  return {"run",
          "Run one case against the reference",
          {{"file", "The case, or - for standard input"},
           {"--case", "The case's text, in place of a file"},
           {"--out", "Save the result here, for `lockstep compare`"},
           {"--algorithm", "A name or a plan file, for every call"},
           {"--explain", "Say why each algorithm was chosen", Flag::toggle},
           {"--events", "For a job: list all that happened on its cluster", Flag::toggle},
           {"--seed", "In place of the case's"},
           backend_flag,
           topology_flag,
           nodes_flag,
           gpu_flag,
           profile_flag},
          run,
          true};
}

}  // namespace lockstep::cli
