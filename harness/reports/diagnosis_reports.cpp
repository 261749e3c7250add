#include "harness/reports/diagnosis_reports.h"

#include <fmt/core.h>

#include <algorithm>

#include "harness/reports/timing_reports.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

constexpr std::size_t most_matrix_hosts = 128;

std::string summary_of(const diagnosis::Diagnosis& found) {
  const std::string_view verdict =
      !found.is_healthy() ? ""
      : found.compared > 0
          ? found.warnings.empty() ? " None is slow." : " None of those is slow, but see the warnings."
          : " Give runs of one test on different hosts.";
  return fmt::format("Hosts: {}. Runs: {}, of which {} failed and {} have a like run to be compared with.{}",
                     found.hosts.size(), found.runs, found.failed.size(), found.compared, verdict);
}

void add_sentences(Rows& rows, const std::string& subject, const std::vector<std::string>& sentences) {
  for (const std::string& sentence : sentences)
    rows.push_back({&sentence == sentences.data() ? subject : "", sentence});
}

// Under their headings.
std::vector<std::pair<std::string, Rows>> findings_of(const diagnosis::Diagnosis& found) {
  Rows suspects = {{"host", "evidence"}}, splits = {{"side", "hosts"}}, links = {{"hosts", "evidence"}};
  for (const auto& [host, evidence] : found.suspects) add_sentences(suspects, host, evidence);
  for (const auto& [sides, evidence] : found.splits) {
    for (std::size_t side = 0; side < sides.size(); ++side)
      splits.push_back({std::to_string(side + 1), join(sides[side])});
    splits.push_back({"", evidence});
  }
  for (const auto& [hosts, evidence] : found.links) add_sentences(links, join(hosts), evidence);
  std::vector<std::pair<std::string, Rows>> findings = {
      {"Suspect hosts", suspects},
      {"Sets of hosts that are fast within and slow across, as with too little bandwidth between switches",
       splits},
      {"Slow links, which no single host explains", links},
      {"Failed jobs", failure_rows(found.failed)}};
  std::erase_if(findings, [](const auto& it) { return it.second.size() == 1; });
  return findings;
}

// Those of a split are side by side. Of too many, the slowest are kept.
std::vector<std::string> matrix_hosts(const diagnosis::Diagnosis& found, const diagnosis::Series& series) {
  std::map<std::string, double> trouble;
  for (const diagnosis::HostRun& run : series.runs) {
    for (const std::string& host : run.hosts)
      trouble[host] += run.has_failed || run.large_slowdown > series.large_limit ? 1 : 0;
  }
  std::vector<std::string> hosts;
  hosts.reserve(trouble.size());
  for (const auto& entry : trouble) hosts.push_back(entry.first);
  std::ranges::stable_sort(hosts, std::greater(), [&](const std::string& host) { return trouble[host]; });
  hosts.resize(std::min(hosts.size(), most_matrix_hosts));
  std::map<std::string, std::size_t> side_of;
  for (std::size_t side = 0; !found.splits.empty() && side < found.splits[0].sides.size(); ++side) {
    for (const std::string& host : found.splits[0].sides[side]) side_of[host] = side;
  }
  std::ranges::sort(hosts, {}, [&](const std::string& host) { return std::pair(side_of[host], host); });
  return hosts;
}

// Two hosts' cell has the worst run that both were in.
MatrixChart matrix_of(const diagnosis::Diagnosis& found, const diagnosis::Series& series,
                      std::optional<double> diagnosis::HostRun::*slowdown) {
  const bool is_large = slowdown == &diagnosis::HostRun::large_slowdown;
  MatrixChart chart{
      fmt::format("{}: speed at {} sizes, as % of the usual", series.name, is_large ? "large" : "small"),
      matrix_hosts(found, series)};
  std::map<std::string, std::size_t> places;
  for (const std::string& host : chart.names) places.emplace(host, places.size());
  for (const diagnosis::HostRun& run : series.runs) {
    if (!run.has_failed && !(run.*slowdown)) continue;
    const double speed = run.has_failed ? 0 : 1 / (run.*slowdown).value_or(1);
    std::vector<std::size_t> shown;
    for (const std::string& host : run.hosts) {
      if (places.contains(host)) shown.push_back(places[host]);
    }
    for (const std::size_t row : shown) {
      for (const std::size_t column : shown) {
        if (row == column && run.hosts.size() > 1) continue;
        double& cell = chart.cells.try_emplace({row, column}, speed).first->second;
        cell = std::min(cell, speed);
      }
    }
  }
  return chart;
}

}  // namespace

std::string text_of(const diagnosis::Diagnosis& diagnosis) {
  std::string text = summary_of(diagnosis) + "\n";
  for (const auto& [heading, rows] : findings_of(diagnosis))
    text += fmt::format("\n{}:\n{}", heading, in_columns(rows));
  return text;
}

std::string page_of(const diagnosis::Diagnosis& diagnosis, const std::string& command) {
  using diagnosis::HostRun;
  Page page("Diagnosis of a cluster's nccl-tests runs", command);
  page.paragraph(summary_of(diagnosis));
  page.heading("Hosts against hosts");
  page.paragraph(
      fmt::format("A cell has the slowest run that both hosts were in, and a cross is a failed job. Of more "
                  "than {} hosts, a matrix has the slowest.",
                  most_matrix_hosts));
  for (const diagnosis::Series& series : diagnosis.series) {
    if (std::ranges::any_of(series.runs, [](const HostRun& it) { return it.large_slowdown.has_value(); }))
      page.chart(matrix_of(diagnosis, series, &HostRun::large_slowdown));
    const auto shows_more = [&](const HostRun& it) {
      return it.large_slowdown
                 ? it.large_slowdown <= series.large_limit && it.small_slowdown > series.small_limit
                 : it.small_slowdown.has_value();
    };
    if (std::ranges::any_of(series.runs, shows_more))
      page.chart(matrix_of(diagnosis, series, &HostRun::small_slowdown));
  }
  for (const auto& [heading, rows] : findings_of(diagnosis)) {
    page.heading(heading);
    page.table(rows);
  }
  page.list("Warnings", diagnosis.warnings);
  return page.html();
}

}  // namespace lockstep::harness
