#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/progress.h"
#include "fuzz/corpus.h"
#include "fuzz/hunt.h"
#include "fuzz/launched.h"
#include "fuzz/line_coverage.h"
#include "fuzz/process.h"
#include "fuzz/summary.h"
#include "vocabulary/fail.h"

namespace lockstep::cli {
namespace {

constexpr double usual_fuzz_seconds = 30;
constexpr std::uint64_t most_cases_for_a_mutant = 20000;
constexpr int most_fuzzed_ranks = 512;

// Whether each program's ranks are spread over a launcher's processes.
bool is_together(const Arguments& arguments, const std::vector<harness::Subject>& subjects) {
  const bool asked = arguments.has("--together");
  if (asked && !arguments.launched) refuse("--together needs a launcher: mpirun, srun or torchrun");
  return asked ||
         (arguments.launched && std::any_of(subjects.begin(), subjects.end(), harness::is_another_library));
}

fuzz::Scope fuzz_scope(const Arguments& arguments) {
  fuzz::Scope scope{subjects_from(arguments)};
  const std::vector<std::uint64_t> counts = arguments.sizes("--count");
  scope.filter = {arguments.parsed_list("--collective", parse_collective),
                  arguments.parsed_list("--type", parse_type),
                  arguments.parsed_list("--op", parse_op),
                  arguments.integers("--ranks", 1, most_fuzzed_ranks),
                  {counts.begin(), counts.end()},
                  algorithms_from(arguments, scope.options),
                  topology_from(arguments)};
  if (is_together(arguments, scope.subjects)) scope.options.launched = arguments.launched.get();
  return scope;
}

fuzz::SearchOptions search_options(const Arguments& arguments) {
  fuzz::SearchOptions options{.seed = arguments.seed(),
                              .seconds = arguments.positive_number("--time"),
                              .families = arguments.list("--family")};
  if (const auto cases = arguments.integer("--cases", 1, INT64_MAX)) options.cases = *cases;
  if (!arguments.has("--cases") && !options.seconds) options.seconds = usual_fuzz_seconds;
  options.jobs = static_cast<int>(
      arguments.integer("--jobs", 1, 1024).value_or(arguments.processes() > 1 ? 1 : fuzz::usable_cores()));
  options.most_failures = arguments.integer("--max-failures", 1, INT32_MAX).value_or(5);
  std::error_code ignored;
  options.corpus = arguments.text("--corpus")
                       .value_or(std::filesystem::is_directory("fuzz/corpus", ignored) ? "fuzz/corpus"
                                                                                       : "lockstep-corpus");
  return options;
}

fuzz::WorkerCommand worker_command() { return {{fuzz::own_executable(), "fuzz", "--worker"}}; }

fuzz::Tally replay_programs(const Arguments& arguments, const std::vector<harness::Subject>& subjects,
                            const fuzz::Check& check) {
  std::vector<fuzz::Finding> programs;
  for (const std::string& text : arguments.words("--program"))
    programs.push_back({fuzz::program_from_file(JsonField::parse(text, "--program"))});
  for (const std::string& place : arguments.words("--replay")) {
    for (const std::string& path : fuzz::corpus_files(place))
      programs.push_back({.program = fuzz::program_from_file(JsonField::read(path)), .path = path});
  }
  const Progress clock;
  fuzz::Tally tally;
  for (fuzz::Finding& saved : programs) {
    const fuzz::Verdict verdict = check(saved.program, subjects);
    if (fuzz::interrupted) break;
    if (!verdict.invalid.empty())
      refuse("{}: {}", saved.path.empty() ? "--program" : saved.path, verdict.invalid);
    tally.add(saved.program, verdict);
    saved.failure = verdict.failure;
    saved.subjects = verdict.subject ? std::vector{*verdict.subject} : subjects;
    if (verdict.failed()) tally.findings.push_back(saved);
  }
  tally.seconds = clock.seconds();
  return tally;
}

// Nothing for a process that leaves the verdict to the first.
std::optional<fuzz::Tally> check_programs(const Arguments& arguments, const fuzz::Scope& scope,
                                          const fuzz::WorkerCommand& worker) {
  const auto new_worker = [&] { return fuzz::check_by_worker(worker); };
  const bool replays = arguments.has("--replay") || arguments.has("--program");
  fuzz::SearchOptions options = search_options(arguments);
  Progress progress;
  const auto show = [&](const fuzz::Tally& tally) {
    if (!arguments.speaks()) return;
    progress.show([&] { return fmt::format("{}; {} failed", progress_line(tally), tally.findings.size()); });
  };
  if (scope.options.launched != nullptr) {
    if (arguments.has("--jobs")) refuse("--jobs does not go with programs whose ranks span the processes");
    options.jobs = 1;
    return fuzz::check_together(*arguments.launched, [&](const fuzz::Check& check) {
      if (replays) return replay_programs(arguments, scope.subjects, check);
      return fuzz::search(
          scope, options, [&] { return check; }, show);
    });
  }
  if (replays) return replay_programs(arguments, scope.subjects, new_worker());
  if (arguments.launched) return fuzz::search_apart(*arguments.launched, scope, options, new_worker, show);
  return fuzz::search(scope, options, new_worker, show);
}

ExitStatus hunt_mutants(const Arguments& arguments, fuzz::Scope scope) {
  if (!arguments.has("--backend")) scope.subjects = {harness::Subject::emu};
  if (scope.subjects.size() != 1 || !has_own_machine(scope.subjects[0]))
    refuse("the mutants are built for --backend emu or --backend ptx, one at a time");
  if (arguments.processes() > 1 || scope.options.launched != nullptr)
    refuse("the mutants are hunted without a launcher");
  fuzz::SearchOptions options = search_options(arguments);
  if (!arguments.has("--time")) options.seconds.reset();
  if (!arguments.has("--cases")) options.cases = most_cases_for_a_mutant;
  const fuzz::Mutants mutants(worker_command(), scope.subjects[0]);
  std::optional<Progress> progress(std::in_place);
  const std::vector<fuzz::Hunt> hunts =
      mutants.hunt(arguments.list("--mutant"), scope, options,
                   [&](const std::string& line) { progress->show([&] { return line; }); });
  const double seconds = progress->seconds();
  progress.reset();
  arguments.print(mutants.to_json(hunts, arguments.program).set("seconds", seconds),
                  mutants.to_text(hunts, arguments.program));
  return std::all_of(hunts.begin(), hunts.end(), [](const fuzz::Hunt& it) { return it.caught; })
             ? agreed
             : found_fault;
}

ExitStatus run_fuzzer(const Arguments& arguments) {
  if (arguments.has("--worker")) {
    fuzz::serve_as_worker();
    return agreed;
  }
  const fuzz::Scope scope = fuzz_scope(arguments);
  fuzz::stop_on_interrupt();
  const bool hunts = arguments.has("--mutants") || arguments.has("--mutant");
  if (arguments.has("--coverage") &&
      (hunts || arguments.processes() > 1 || scope.options.launched != nullptr))
    refuse("--coverage goes with neither the mutants nor a launcher");
  if (hunts) return hunt_mutants(arguments, scope);
  std::optional<fuzz::LineCoverage> coverage;
  if (arguments.has("--coverage")) coverage.emplace();
  const std::optional<fuzz::Tally> result =
      check_programs(arguments, scope, coverage ? coverage->counted(worker_command()) : worker_command());
  if (!result) return agreed;
  const fuzz::Tally& tally = *result;
  if (tally.cases == 0 && !fuzz::interrupted)
    refuse("no case could be run: {}",
           tally.skips.empty() ? "the time was too short" : tally.skips.begin()->first);
  Json emulated = Json::list();
  for (const harness::Subject subject : scope.subjects) {
    if (is_emulated(subject)) emulated.push(Json(name(subject)));
  }
  Json json = tally_to_json(tally, arguments.program)
                  .set("processes", arguments.processes())
                  .set("emulated", emulated);
  std::string text = harness::emulation_notes(scope.subjects);
  if (coverage) {
    const fuzz::LineCoverage::Files files = coverage->read();
    json.set("lines", fuzz::LineCoverage::to_json(files));
    text += fuzz::LineCoverage::to_text(files);
  }
  arguments.print(json, text + tally_to_text(tally, arguments.program));
  return tally.findings.empty() ? agreed : found_fault;
}

}  // namespace

Command fuzz_command() {
  return {
      "fuzz",
      "Generate whole programs, check them, and shrink those that fail",
      {{"--time", "Stop after so many seconds (default: 30, unless --cases is given)"},
       {"--cases", "Stop after so many programs"},
       {"--max-failures", "Stop after so many have failed (default: 5)"},
       {"--jobs", "Worker processes (default: one for each core, or one under a launcher)"},
       {"--together", "Under a launcher, spread each program's ranks over the processes", Flag::toggle},
       {"--corpus", "Where findings go (default: fuzz/corpus if it is there, else lockstep-corpus)"},
       {"--replay", "Check this saved finding, or all in this folder, and generate nothing"},
       {"--program", "The same for a finding's text"},
       {"--coverage", "Vary the programs that take new edges, and report the lines reached", Flag::toggle},
       {"--mutants", "Hunt the planted bugs, which are built on first use", Flag::toggle},
       {"--mutant", "Comma list: hunt just these"},
       {"--family", "Comma list of the kinds of program (default: all)"},
       {"--collective", "Comma list (default: all)"},
       {"--type", "Comma list (default: all)"},
       {"--op", "Comma list (default: all)"},
       {"--ranks", "Comma list, with ranges (default: drawn from 1-18)"},
       {"--count", "Comma list of elements in a block (default: drawn near every threshold)"},
       {"--algorithm", "Comma list of names and plan files (default: any)"},
       backend_flag,
       seed_flag,
       topology_flag,
       nodes_flag,
       gpu_flag,
       {"--worker", "What the fuzzer starts its own workers with", Flag::toggle}},
      run_fuzzer,
      true};
}

}  // namespace lockstep::cli
