#include "fuzz/hunt.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "fuzz/summary.h"
#include "harness/backends/threads.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

// The ranks and calls of a catch that is, or holds, a case.
std::optional<std::pair<int, std::size_t>> size_of_case(const Hunt& hunt) {
  if (!hunt.caught) return std::nullopt;
  const JsonField root = JsonField::parse(hunt.finding->program.text, "the program");
  const JsonField field = root.find("case").value_or(root);
  if (!field.find("calls")) return std::nullopt;
  const harness::Case shrunk = harness::case_from_json(field);
  return std::pair(shrunk.ranks, shrunk.calls.size());
}

}  // namespace

Mutants::Mutants(WorkerCommand worker, harness::Subject subject)
    : library_("mutants", subject == harness::Subject::ptx ? "lockstep_ptx_mutants" : "lockstep_mutants"),
      worker_(library_.loaded_by(std::move(worker))),
      subject_(subject) {}

std::vector<Hunt> Mutants::listed(const std::vector<std::string>& names) const {
  std::vector<Hunt> all, chosen;
  std::vector<std::string> known;
  for (const JsonField& mutant : JsonField::read(library_.folder() + "/mutants.json")["mutants"].list()) {
    const std::string& name = mutant["name"].string();
    const std::optional<JsonField> only_on = mutant.find("backend");
    const Subject subject = only_on ? harness::parse_subject(only_on->string()) : subject_;
    if (subject == subject_ || subject == Subject::host) {
      const std::optional<JsonField> family = mutant.find("family");
      all.push_back({name, mutant["fault"].string(), subject, family ? family->string() : ""});
      known.push_back(name);
    } else if (std::any_of(names.begin(), names.end(),
                           [&](const std::string& it) { return same_name(it, name); })) {
      refuse("the mutant {} is in code that only --backend {} runs", name, only_on->string());
    }
  }
  for (const std::string& name : names) {
    const auto hunt =
        std::find_if(all.begin(), all.end(), [&](const Hunt& it) { return same_name(it.name, name); });
    if (hunt == all.end()) refuse("unknown mutant {}; use one of {}", quote(name), join(known));
    chosen.push_back(*hunt);
  }
  return names.empty() ? all : chosen;
}

Check Mutants::check_with(const std::string& name) const {
  WorkerCommand worker = worker_;
  worker.settings.push_back("LOCKSTEP_MUTANT=" + name);
  return check_by_worker(worker);
}

std::vector<Hunt> Mutants::hunt(const std::vector<std::string>& names, const Scope& scope,
                                const SearchOptions& options,
                                const std::function<void(const std::string&)>& progress) const {
  std::vector<Hunt> hunts = listed(names);
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  harness::for_rank_ranges(options.jobs, options.jobs, [&](harness::RankRange /*job*/) {
    for (std::size_t i = next++; i < hunts.size(); i = next++) {
      Hunt& hunt = hunts[i];
      SearchOptions own{.seed = options.seed, .cases = options.cases, .families = options.families};
      if (own.families.empty() && !hunt.family.empty()) own.families = {hunt.family};
      Scope on = scope;
      on.subjects = {hunt.subject};
      if (options.seconds) own.seconds = *options.seconds - elapsed();
      Tally tally = search(
          on, own, [&] { return check_with(hunt.name); },
          [&](const Tally& so_far) {
            const std::lock_guard lock(mutex);
            progress(fmt::format("mutant {} of {}, {}: {}", i + 1, hunts.size(), hunt.name,
                                 progress_line(so_far)));
          });
      hunt.cases = tally.cases;
      hunt.seconds = tally.seconds;
      if (tally.findings.empty()) continue;
      hunt.finding = std::move(tally.findings[0]);
      hunt.caught = !check_with("")(hunt.finding->program, on.subjects).failed();
    }
  });
  return hunts;
}

harness::Finding Mutants::describe(const Hunt& hunt, const std::string& lockstep) const {
  if (!hunt.finding) {
    return {fmt::format("the mutant {} was not caught in {} cases", hunt.name, hunt.cases),
            fmt::format("{} fuzz --backend {} --mutant {}", harness::shell_word(lockstep), name(subject_),
                        hunt.name)};
  }
  harness::Finding finding = describe_finding(*hunt.finding, lockstep);
  if (!hunt.caught) return {"with no bug planted, " + finding.message, finding.replay};
  return {finding.message, fmt::format("LD_LIBRARY_PATH={} LOCKSTEP_MUTANT={} {}",
                                       harness::shell_word(library_.folder()), hunt.name, finding.replay)};
}

std::string Mutants::to_text(const std::vector<Hunt>& hunts, const std::string& lockstep) const {
  std::string text;
  const auto add_row = [&](const auto&... columns) {
    text += fmt::format("{:<26}{:<31}{:<11}{:>7}{:>7}{:>7}\n", columns...);
  };
  add_row("mutant", "fault", "family", "cases", "ranks", "calls");
  std::vector<harness::Finding> failures;
  for (const Hunt& hunt : hunts) {
    const std::string family = hunt.caught ? hunt.finding->program.family : "NOT CAUGHT";
    if (const auto size = size_of_case(hunt)) {
      add_row(hunt.name, hunt.fault, family, hunt.cases, size->first, size->second);
    } else {
      add_row(hunt.name, hunt.fault, family, hunt.cases, "-", "-");
    }
    if (!hunt.caught) failures.push_back(describe(hunt, lockstep));
  }
  if (hunts.size() == 1 && hunts[0].caught) {
    const harness::Finding finding = describe(hunts[0], lockstep);
    text += fmt::format("caught {}\n  replay: {}\n", finding.message, finding.replay);
  }
  return text + harness::findings_to_text(failures) +
         fmt::format("{} of {} mutants were caught\n", hunts.size() - failures.size(), hunts.size());
}

Json Mutants::to_json(const std::vector<Hunt>& hunts, const std::string& lockstep) const {
  Json list = Json::list();
  std::vector<harness::Finding> failures;
  std::size_t cases = 0;
  for (const Hunt& hunt : hunts) {
    const harness::Finding finding = describe(hunt, lockstep);
    Json entry = Json::object().set("name", hunt.name).set("fault", hunt.fault).set("caught", hunt.caught);
    entry.set("cases", hunt.cases)
        .set("seconds", hunt.seconds)
        .set("message", finding.message)
        .set("replay", finding.replay);
    if (const auto size = size_of_case(hunt)) entry.set("ranks", size->first).set("calls", size->second);
    if (hunt.caught) {
      entry.set("family", hunt.finding->program.family);
    } else {
      failures.push_back(finding);
    }
    list.push(entry);
    cases += hunt.cases;
  }
  Json object = Json::object().set("ok", failures.empty()).set("cases", cases);
  return object.set("failures", harness::findings_to_json(failures)).set("mutants", list);
}

}  // namespace lockstep::fuzz
