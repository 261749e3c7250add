#include "harness/reports/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "harness/backends/launched_job.h"
#include "harness/cases/values.h"
#include "lockstep/crc32.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

// Ranks with one CRC are named together.
std::string describe_crcs(const std::vector<std::optional<std::uint32_t>>& crcs) {
  constexpr std::size_t most_shown = 8;
  std::vector<std::string> parts;
  for (std::size_t first = 0, end = 0; first < crcs.size() && parts.size() <= most_shown; first = end) {
    while (end < crcs.size() && crcs[end] == crcs[first]) ++end;
    const std::string crc = crcs[first] ? format_crc32(*crcs[first]) : "-";
    parts.push_back(parts.size() == most_shown ? "..."
                    : end - first == 1         ? crc
                                               : fmt::format("{} x{}", crc, end - first));
  }
  return join(parts, " ");
}

}  // namespace

std::optional<timing::VirtualTime> virtual_time_of(const Case& test_case, const CaseCall& step,
                                                   const Launch& launch,
                                                   const timing::Conditions& conditions) {
  static const Topology usual = Topology::preset("dgx-h100");
  static const SharedAlgorithm messages = AlgorithmCollection().find("direct");
  const Algorithm* algorithm =
      step.point_to_point && launch.algorithm == "messages" ? messages.get() : launch.source.get();
  if (algorithm == nullptr) return std::nullopt;
  std::vector<int> gpus = place_ranks(test_case);
  if (test_case.topology)
    return timing::virtual_time(step.call, *algorithm, launch.access, *test_case.topology, gpus, conditions);
  for (int& gpu : gpus) gpu %= usual.total_gpus();
  return timing::virtual_time(step.call, *algorithm, launch.access, usual, gpus, conditions);
}

void add_virtual_times(const Case& test_case, Outcome& outcome) {
  for (std::size_t i = 0; i < outcome.calls.size(); ++i) {
    if (const auto time = virtual_time_of(test_case, test_case.calls[i], outcome.calls[i].launch))
      outcome.calls[i].virtual_us = time->time_us;
  }
}

std::string emulation_notes(std::span<const Subject> subjects) {
  std::string text;
  for (const Subject subject : subjects) {
    if (is_emulated(subject) && subject != Subject::emu)
      text += fmt::format("{} ran on {}, and on no real GPU\n", name(subject), describe_machine(subject));
  }
  return text;
}

Json outcome_to_json(const Case& test_case, const Outcome& outcome) {
  Json calls = Json::list();
  for (std::size_t i = 0; i < outcome.calls.size(); ++i) {
    const CallOutcome& call = outcome.calls[i];
    Json crcs = Json::list(), values = Json::list();
    for (const auto& crc : call.judgement.crc32) crcs.push(crc ? Json(format_crc32(*crc)) : Json());
    for (const auto& bytes : call.judgement.values)
      values.push(bytes ? elements_to_json(test_case.calls[i].call.type, *bytes, false) : Json());
    Json entry = Json::object();
    entry.set("algorithm", call.launch.algorithm).set("exact", call.launch.exact);
    entry.set("time_us", is_emulated(outcome.subject) ? call.virtual_us.value_or(0) : call.measured_us)
        .set("virtual_us", call.virtual_us);
    if (!call.launch.explanation.empty()) entry.set("explanation", call.launch.explanation);
    calls.push(entry.set("crc32", crcs).set("values", values));
  }
  Json result = Json::object();
  result.set("backend", name(outcome.subject))
      .set("machine", describe_machine(outcome.subject))
      .set("emulated", is_emulated(outcome.subject))
      .set("ok", outcome.failure.empty());
  if (!outcome.story.empty()) result.set("story", outcome.story);
  return result.set("transports", outcome.transports).set("calls", calls);
}

std::string outcome_to_text(const Case& test_case, const Outcome& outcome) {
  std::string text =
      emulation_notes(std::array{outcome.subject}) +
      fmt::format("{}: {}\n", name(outcome.subject), outcome.failure.empty() ? "ok" : "FAILED");
  for (std::size_t i = 0; i < outcome.calls.size(); ++i) {
    const CallOutcome& call = outcome.calls[i];
    if (test_case.job && call.launch.algorithm == "none" &&
        std::ranges::none_of(call.judgement.crc32, [](const auto& crc) { return crc.has_value(); })) {
      text += fmt::format("  {}: no rank has an output\n", describe_call(test_case, i));
      continue;
    }
    std::vector<std::string> times;
    if (!test_case.job && !is_emulated(outcome.subject))
      times.push_back(fmt::format("{:.1f} us measured", call.measured_us));
    if (call.virtual_us) times.push_back(fmt::format("{:.1f} us virtual", *call.virtual_us));
    text += fmt::format("  {} by {}: {}\n    CRC-32 {}\n", describe_call(test_case, i), call.launch.algorithm,
                        join(times), describe_crcs(call.judgement.crc32));
    for (const std::string_view line : split(call.launch.explanation, '\n')) {
      if (!line.empty()) text += fmt::format("    {}\n", line);
    }
  }
  return text + outcome.story;
}

Json findings_to_json(std::span<const Finding> findings) {
  Json list = Json::list();
  for (const Finding& finding : findings)
    list.push(Json::object().set("message", finding.message).set("replay", finding.replay));
  return list;
}

std::string findings_to_text(std::span<const Finding> findings) {
  std::string text;
  for (const Finding& finding : findings)
    text += fmt::format("FAILED {}\n  replay: {}\n", finding.message, finding.replay);
  return text;
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,";
  if (!text.empty() && text.find_first_not_of(plain) == std::string_view::npos) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

std::string replay_command(const std::string& program, const Case& test_case, Subject subject,
                           const LaunchedJob* launched) {
  const std::string emulate =
      is_emulated(subject) && !has_own_machine(subject)
          ? fmt::format("{} emulate --gpus {} -- ", shell_word(program), Device::count(Backend::cuda))
          : "";
  return fmt::format("{}{}{} run --backend {} --case {}", emulate,
                     launched != nullptr ? launched->launch_command() : "", shell_word(program),
                     name(subject), shell_word(case_to_json(test_case).line()));
}

}  // namespace lockstep::harness
