#include "diagnosis/diagnosis.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "diagnosis/causes.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::diagnosis {
namespace {

// The known hosts that a text has as words.
std::vector<std::string> hosts_named_in(std::string_view text, const std::vector<std::string>& known) {
  const auto is_edge = [&](std::size_t at) {
    return at >= text.size() || std::isalnum(static_cast<unsigned char>(text[at])) == 0;
  };
  std::vector<std::string> named;
  std::ranges::copy_if(known, std::back_inserter(named), [&](const std::string& host) {
    for (std::size_t at = text.find(host); at != std::string_view::npos; at = text.find(host, at + 1)) {
      if (is_edge(at - 1) && is_edge(at + host.size())) return true;
    }
    return false;
  });
  return named;
}

std::vector<std::string> hosts_besides(std::vector<std::string> hosts, const std::string& host) {
  std::erase(hosts, host);
  return hosts;
}

template <class Finding, class Subject>
void add_evidence(std::vector<Finding>& findings, Subject Finding::*field, const Subject& subject,
                  const std::string& sentence) {
  const auto known = std::ranges::find(findings, subject, field);
  (known != findings.end() ? *known : findings.emplace_back(Finding{subject})).evidence.push_back(sentence);
}

void accuse(Diagnosis& diagnosis, const std::string& host, const std::string& sentence) {
  add_evidence(diagnosis.suspects, &Suspect::host, host, sentence);
}

struct Symptom {
  std::optional<double> HostRun::*slowdown;
  double Series::*limit;
  std::string_view sizes;
};

std::string evidence_of(const Cause& cause, const Series& series, const std::vector<const HostRun*>& runs,
                        const Symptom& symptom) {
  std::multimap<double, const HostRun*> slow;
  for (const int run : cause.bad) slow.emplace((runs[run]->*symptom.slowdown).value_or(1), runs[run]);
  const std::string least = fmt::format("{:.2f}", slow.begin()->first),
                    most = fmt::format("{:.2f}", slow.rbegin()->first);
  const std::string_view whose = cause.kind == Cause::Kind::split  ? "across them"
                                 : cause.kind == Cause::Kind::host ? "with it"
                                                                   : "together";
  const std::string which =
      cause.observed == 1 ? "the one run" : fmt::format("{} of {} runs", slow.size(), cause.observed);
  return fmt::format("In {}, {} {} took {} times the usual time at {} sizes ({}{}).", series.name, which,
                     whose, least == most ? most : least + " to " + most, symptom.sizes,
                     slow.size() > 1 ? "worst: " : "", slow.rbegin()->second->place);
}

// A run whose large sizes are slow is not judged again by its small ones.
void explain_slow_runs(Diagnosis& diagnosis, const Series& series, const Symptom& symptom) {
  std::vector<const HostRun*> runs;
  std::vector<Observation> observations;
  for (const HostRun& run : series.runs) {
    const std::optional<double>& slowdown = run.*symptom.slowdown;
    if (!slowdown ||
        (symptom.slowdown != &HostRun::large_slowdown && run.large_slowdown > series.large_limit))
      continue;
    runs.push_back(&run);
    observations.push_back({run.hosts, *slowdown > series.*symptom.limit});
  }
  for (const Cause& cause : explain(observations)) {
    const std::string evidence = evidence_of(cause, series, runs, symptom);
    const std::vector<std::string>& together = runs[cause.bad[0]]->hosts;
    if (cause.kind == Cause::Kind::split) {
      diagnosis.splits.push_back({cause.sides, evidence});
    } else if (cause.kind == Cause::Kind::link) {
      add_evidence(diagnosis.links, &SlowLink::hosts, together, evidence);
    } else if (cause.kind == Cause::Kind::host) {
      accuse(diagnosis, cause.sides[0][0], evidence);
    } else {
      for (const std::string& host : cause.sides[0]) {
        accuse(diagnosis, host,
               fmt::format("It ran with {}. {} No good run clears it; run it with other hosts to be sure.",
                           join(hosts_besides(together, host)), evidence));
      }
    }
  }
}

void explain_failures(Diagnosis& diagnosis) {
  std::vector<Observation> observations;
  for (const timing::FailedJob& job : diagnosis.failed) {
    if (!job.hosts.empty()) observations.push_back({job.hosts, true});
  }
  for (const Series& series : diagnosis.series) {
    for (const HostRun& run : series.runs) {
      if (!run.has_failed) observations.push_back({run.hosts});
    }
  }
  for (const Cause& cause : explain(observations)) {
    if (cause.kind == Cause::Kind::host && cause.bad.size() > 1)
      accuse(diagnosis, cause.sides[0][0],
             fmt::format("{} of {} jobs with it failed.", cause.bad.size(), cause.observed));
  }
}

// A job that died early printed few rank lines or none, but its file's name or its error may have its hosts.
void list_failures(Diagnosis& diagnosis, std::span<const timing::Runs> logs) {
  for (const timing::Runs& log : logs) {
    for (const timing::Run& run : log.runs) {
      if (run.failure.empty()) continue;
      std::vector<std::string> hosts = run.hosts();
      if (hosts.empty())
        hosts =
            hosts_named_in(log.source.substr(log.source.rfind('/') + 1) + " " + run.failure, diagnosis.hosts);
      std::ranges::sort(hosts);
      diagnosis.failed.push_back({log.source, run.line, std::move(hosts), run.failure});
    }
  }
}

void count_runs(Diagnosis& diagnosis, std::span<const timing::Runs> logs) {
  std::set<std::string> hosts;
  bool has_rows = false;
  for (const timing::Runs& log : logs) {
    diagnosis.warnings.insert(diagnosis.warnings.end(), log.warnings.begin(), log.warnings.end());
    for (const timing::Run& run : log.runs) {
      if (++diagnosis.runs > max_runs)
        refuse("{}: the logs have over {} runs, the limit", log.source, max_runs);
      for (const timing::RankLine& line : run.rank_lines) hosts.insert(line.host);
      has_rows = has_rows || !run.rows.empty();
      if (!names_all_hosts(run) && run.failure.empty())
        diagnosis.warnings.push_back(fmt::format(
            "{}:{}: the run's rank lines are missing or cut short, so it is left out", log.source, run.line));
    }
  }
  diagnosis.hosts.assign(hosts.begin(), hosts.end());
  if (!hosts.empty()) return;
  if (logs.empty()) refuse("there is no log to diagnose");
  refuse("{}: {}{}", logs[0].source,
         has_rows || logs[0].runs.empty()
             ? "it has no rank lines (\"#  Rank  0 ... on HOST\") to name its hosts"
             : logs[0].runs[0].failure,
         logs.size() > 1 ? "; no other log names a host" : "");
}

}  // namespace

Diagnosis Diagnosis::of(std::span<const timing::Runs> logs) {
  Diagnosis diagnosis;
  count_runs(diagnosis, logs);
  diagnosis.series = series_of(logs);
  list_failures(diagnosis, logs);
  for (const Series& series : diagnosis.series) {
    const auto is_alone = [](const HostRun& run) {
      return !run.has_failed && !run.large_slowdown && !run.small_slowdown;
    };
    if (const auto alone = std::ranges::find_if(series.runs, is_alone); alone != series.runs.end())
      diagnosis.warnings.push_back(
          fmt::format("{}: no run of {} on other hosts has its sizes, so its speed is not judged",
                      alone->place, series.name));
    if (series.has_mixed_sizes)
      diagnosis.warnings.push_back(fmt::format(
          "the runs of {} have different sizes, and each is compared only with those that have its own",
          series.name));
    if (std::ranges::any_of(series.runs,
                            [](const HostRun& run) { return run.small_slowdown && !run.large_slowdown; }))
      diagnosis.warnings.push_back(fmt::format(
          "runs of {} have no size over 64 KiB to compare, so their bandwidth is not judged", series.name));
    diagnosis.compared += std::ranges::count_if(
        series.runs, [](const HostRun& run) { return run.large_slowdown || run.small_slowdown; });
    explain_slow_runs(diagnosis, series, {&HostRun::large_slowdown, &Series::large_limit, "large"});
    explain_slow_runs(diagnosis, series, {&HostRun::small_slowdown, &Series::small_limit, "small"});
  }
  explain_failures(diagnosis);
  std::erase_if(diagnosis.links, [&](const SlowLink& link) {
    return std::ranges::any_of(diagnosis.suspects, [&](const Suspect& it) {
      return std::ranges::binary_search(link.hosts, it.host);
    });
  });
  std::ranges::sort(diagnosis.links, {}, &SlowLink::hosts);
  return diagnosis;
}

}  // namespace lockstep::diagnosis
