#include "fuzz/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "fuzz/corpus.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

struct Covered {
  std::size_t calls = 0, combinations = 0;
  std::set<std::string> collectives, types, paths;
};

std::map<std::string, Covered> covered_by_algorithm(const Tally& tally) {
  std::map<std::string, Covered> rows;
  for (const auto& [visit, calls] : tally.visits) {
    const auto& [collective, algorithm, type, path] = visit;
    Covered& row = rows[algorithm];
    row.calls += calls;
    ++row.combinations;
    row.collectives.insert(collective);
    row.types.insert(type);
    row.paths.insert(path);
  }
  return rows;
}

std::vector<harness::Finding> describe_findings(const Tally& tally, const std::string& lockstep) {
  std::vector<harness::Finding> findings;
  findings.reserve(tally.findings.size());
  for (const Finding& finding : tally.findings) findings.push_back(describe_finding(finding, lockstep));
  return findings;
}

}  // namespace

harness::Finding describe_finding(const Finding& finding, const std::string& lockstep) {
  std::string message = finding.subjects.size() == 1 ? fmt::format("on {}: ", name(finding.subjects[0])) : "";
  message += finding.failure;
  if (finding.shrink_steps > 0)
    message += fmt::format("\n  shrunk from program {} in {} steps", finding.number, finding.shrink_steps);
  if (!finding.repeats) message += "\n  it did not fail again, so it depends on more than the seed";
  const bool needs_flag = !finding.launcher.empty() && finding.program.family != "calls";
  return {message, finding.launcher +
                       replay_command(lockstep, finding.program, finding.path, finding.subjects) +
                       (needs_flag ? " --together" : "")};
}

std::string progress_line(const Tally& tally) {
  return fmt::format("{} cases in {:.1f} s, {:.0f} a second; {} combinations covered", tally.cases,
                     tally.seconds, static_cast<double>(tally.cases) / std::max(tally.seconds, 1e-3),
                     tally.visits.size()) +
         (tally.edges > 0 ? fmt::format(", {} edges by {} programs", tally.edges, tally.kept) : "");
}

std::string tally_to_text(const Tally& tally, const std::string& lockstep) {
  std::string text;
  const auto add_row = [&](const std::string& algorithm, const auto&... columns) {
    text += fmt::format("{:<20}{:>9}{:>13}{:>7}{:>7}{:>14}\n", algorithm, columns...);
  };
  if (!tally.visits.empty()) add_row("algorithm", "calls", "collectives", "types", "paths", "combinations");
  for (const auto& [algorithm, row] : covered_by_algorithm(tally))
    add_row(algorithm, row.calls, row.collectives.size(), row.types.size(), row.paths.size(),
            row.combinations);
  std::vector<std::string> families;
  for (const auto& [family, cases] : tally.families) families.push_back(fmt::format("{} {}", family, cases));
  text += fmt::format("programs: {}\n", join(families));
  for (const auto& [why, count] : tally.skips) text += fmt::format("skipped {}: {}\n", count, why);
  return text + harness::findings_to_text(describe_findings(tally, lockstep)) + progress_line(tally) +
         (tally.findings.empty() ? ": nothing failed" : fmt::format(": {} FAILED", tally.findings.size())) +
         (interrupted ? " before the interruption\n" : "\n");
}

Json tally_to_json(const Tally& tally, const std::string& lockstep) {
  Json object = Json::object(), families = Json::object(), skips = Json::list(), coverage = Json::list();
  for (const auto& [family, cases] : tally.families) families.set(family, cases);
  for (const auto& [why, count] : tally.skips)
    skips.push(Json::object().set("reason", why).set("cases", count));
  const auto listed = [](const std::set<std::string>& names) {
    return std::vector(names.begin(), names.end());
  };
  for (const auto& [algorithm, row] : covered_by_algorithm(tally)) {
    Json entry = Json::object()
                     .set("algorithm", algorithm)
                     .set("calls", row.calls)
                     .set("combinations", row.combinations);
    coverage.push(entry.set("collectives", listed(row.collectives))
                      .set("types", listed(row.types))
                      .set("paths", listed(row.paths)));
  }
  object.set("ok", tally.findings.empty()).set("cases", tally.cases).set("seconds", tally.seconds);
  object.set("failures", harness::findings_to_json(describe_findings(tally, lockstep)))
      .set("interrupted", interrupted.load());
  if (tally.edges > 0) object.set("edges", tally.edges).set("kept", tally.kept);
  return object.set("families", families).set("skipped", skips).set("coverage", coverage);
}

}  // namespace lockstep::fuzz
