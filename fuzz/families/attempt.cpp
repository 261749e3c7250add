#include <algorithm>

#include "fuzz/families/cases.h"
#include "harness/jobs/job_run.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;
using harness::Outcome;

// What the bytes travelled through, and whether scratch was used more than once.
std::string path_of(const Case& test_case, const Outcome& outcome, const harness::Launch& launch) {
  const Subject subject = outcome.subject;
  if (!is_ours(subject)) return std::string(name(subject));
  if (test_case.job)
    return fmt::format("{} processes, {}", subject == Subject::host ? "host" : "GPU",
                       join(outcome.transports, " and "));
  const std::vector<int> gpus = harness::place_ranks(test_case);
  const char* way = subject == Subject::host                                           ? "host"
                    : launch.access == PeerAccess::messages                            ? "pinned"
                    : std::count(gpus.begin(), gpus.end(), gpus[0]) == test_case.ranks ? "one GPU"
                                                                                       : "peer";
  return way + std::string(launch.rounds > 1 ? " in rounds" : "");
}

void note_visits(const Case& test_case, const Outcome& outcome, Verdict& verdict) {
  for (std::size_t i = 0; i < outcome.calls.size(); ++i) {
    const Call& call = test_case.calls[i].call;
    const harness::Launch& launch = outcome.calls[i].launch;
    if (launch.algorithm == "none") continue;
    verdict.visits.push_back({std::string(name(call.collective)),
                              launch.algorithm.substr(0, launch.algorithm.find(':')),
                              std::string(name(call.type)), path_of(test_case, outcome, launch)});
  }
}

// Nothing, and the reason in the verdict, if the subject may refuse the case.
std::optional<Outcome> run_unless_refused(Case& test_case, Subject subject, Testbed& testbed,
                                          Verdict& verdict) {
  harness::Expectations expectations(test_case);
  const auto run = [&] {
    return test_case.job ? harness::run_job(test_case, subject, testbed.options)
                         : testbed.run_case(test_case, subject, expectations, testbed.options);
  };
  try {
    return harness::run_with_room(test_case, run, verdict.skipped);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    return Outcome{subject, {}, {}, std::string("a valid call was refused: ") + error.what()};
  }
}

}  // namespace

Case read_case(const JsonField& field, Testbed& testbed) {
  Case test_case = harness::case_from_json(field);
  testbed.options.add_algorithms_of(test_case, "");
  return test_case;
}

std::optional<Outcome> attempt(Case& test_case, Subject subject, Testbed& testbed, Verdict& verdict) {
  if (verdict.failed()) return std::nullopt;
  if (std::string why = harness::why_unsupported(subject, test_case, testbed.options.launched);
      !why.empty()) {
    verdict.skipped = std::move(why);
    return std::nullopt;
  }
  std::optional<Outcome> outcome = run_unless_refused(test_case, subject, testbed, verdict);
  if (!outcome) return std::nullopt;
  verdict.ran = true;
  if (outcome->failure.empty()) {
    note_visits(test_case, *outcome, verdict);
    return outcome;
  }
  verdict.failure = outcome->failure;
  verdict.subject = subject;
  verdict.culprit = {test_case.job ? "jobs" : "calls", case_to_json(test_case).line()};
  return std::nullopt;
}

// The drop-in, which a job may load, has NCCL's name. So the real one goes first.
void check_case(const JsonField& program, Testbed& testbed, Verdict& verdict) {
  Case test_case = read_case(program, testbed);
  if (std::ranges::count(testbed.subjects, Subject::nccl) > 0) harness::why_unavailable(Subject::nccl);
  for (const Subject subject : testbed.subjects) attempt(test_case, subject, testbed, verdict);
}

}  // namespace lockstep::fuzz
