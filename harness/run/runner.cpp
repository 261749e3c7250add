#include "harness/run/runner.h"

#include <algorithm>
#include <set>

#include "harness/backends/launched_job.h"
#include "lockstep/gpu.h"
#include "net/message.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

// What one process found.
struct PartialOutcome {
  struct Entry {
    double measured_us;
    Judgement judgement;
    LOCKSTEP_FIELDS(measured_us, judgement)
  };

  std::string failure;
  std::vector<std::string> transports;
  std::vector<Entry> calls;
  LOCKSTEP_FIELDS(failure, transports, calls)
};

// Gives every process the outcome of all ranks. A process without ranks has no calls yet.
void merge_outcomes(LaunchedJob& launched, const Case& test_case, Outcome& outcome) {
  PartialOutcome mine{outcome.failure, outcome.transports};
  for (const CallOutcome& call : outcome.calls) mine.calls.push_back({call.measured_us, call.judgement});
  outcome.failure.clear();
  outcome.calls.resize(test_case.calls.size());
  std::set<std::string> transports;
  std::vector<std::vector<Judgement>> judgements(outcome.calls.size());
  for (const std::string& bytes : launched.all_gather(net::encode(mine))) {
    auto part = net::decode<PartialOutcome>(bytes);
    if (outcome.failure.empty()) outcome.failure = part.failure;
    transports.insert(part.transports.begin(), part.transports.end());
    for (std::size_t call = 0; call < part.calls.size(); ++call) {
      outcome.calls[call].measured_us =
          std::max(outcome.calls[call].measured_us, part.calls[call].measured_us);
      judgements[call].push_back(std::move(part.calls[call].judgement));
    }
  }
  outcome.transports.assign(transports.begin(), transports.end());
  for (std::size_t call = 0; call < outcome.calls.size(); ++call) {
    CallOutcome& result = outcome.calls[call];
    result.judgement = merge_judgements(test_case.ranks, judgements[call]);
    if (launched.process() != 0) result.launch = {};  // Only the process that prints needs virtual times.
    if (!outcome.failure.empty() || result.judgement.failure.empty()) continue;
    outcome.failure = fmt::format("{} by {}: {}", describe_call(test_case, call), result.launch.algorithm,
                                  result.judgement.failure);
  }
}

std::string emulators_failure(const emulator::Machine& machine, const emulator::Counters& counters) {
  if (std::string failure = machine.failure(); !failure.empty()) return failure;
  if (counters.allocations + counters.handles == 0) return "";
  return fmt::format("leak: {} allocations ({} bytes) and {} handles outlived the communicator",
                     counters.allocations, counters.allocated_bytes, counters.handles);
}

}  // namespace

Outcome run_case(const Case& test_case, Subject subject, Expectations& expectations,
                 const RunOptions& options) {
  if (test_case.job) refuse("a case with a job is for `lockstep run` and `lockstep fuzz`");
  Outcome outcome{subject};
  std::optional<emulator::Machine> machine;
  if (has_own_machine(subject)) machine.emplace(emulator_config(test_case, options));
  LaunchedJob* const launched = options.launched;
  try {
    prepare_subject(subject, options);
    const RankRange own = own_ranks(launched, test_case.ranks);
    const auto session = own.begin < own.end ? open_session(subject, test_case, options) : nullptr;
    if (session) CaseRun(test_case, *session, expectations).run(outcome);
    if (launched != nullptr) merge_outcomes(*launched, test_case, outcome);
  } catch (const Error& own_error) {
    const Error error = launched != nullptr ? launched->share(own_error) : own_error;
    if (error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::out_of_memory ||
        error.code() == ErrorCode::unavailable || (launched != nullptr && launched->is_broken()))
      throw Error(error);
    outcome.failure = error.what();
    if (launched != nullptr) outcome.calls.clear();
  }
  if (!machine) return outcome;
  if (launched != nullptr) {
    launched->all_gather("");  // All have now closed each other's memory.
    free_closed_exports();
  }
  outcome.counters = machine->counters();
  const std::string own_failure = emulators_failure(*machine, outcome.counters);
  for (const std::string& failure :
       launched != nullptr ? launched->all_gather(own_failure) : std::vector{own_failure}) {
    if (outcome.failure.empty()) outcome.failure = failure;
  }
  return outcome;
}

std::optional<Outcome> run_with_room(Case& test_case, const std::function<Outcome()>& run,
                                     std::string& why_not) {
  constexpr std::size_t most_scratch_bytes = 16 << 20;
  for (std::size_t& scratch = test_case.settings.scratch_bytes;; scratch *= 2) {
    try {
      return run();
    } catch (const Error& error) {
      if (!error.lacks_algorithm()) throw;
      const std::string_view why = error.what();
      if (why.find("of scratch") != std::string::npos && scratch > 0 && scratch < most_scratch_bytes)
        continue;
      why_not = why.substr(why.rfind(": ") + 2);
      return std::nullopt;
    }
  }
}

}  // namespace lockstep::harness
