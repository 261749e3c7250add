#include "harness/reports/compare.h"

#include <algorithm>

#include "harness/cases/values.h"
#include "harness/reports/report.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

constexpr const char* no_output = "no output";

struct SavedCall {
  std::string algorithm;
  bool exact;
  double time_us;
  std::vector<std::string> crc32;
  std::vector<Bytes> values;
};

struct SavedRun {
  std::string backend;
  bool ok;
  std::vector<SavedCall> calls;
};

struct Saved {
  Case test_case;
  std::vector<SavedRun> runs;
};

SavedCall read_call(const JsonField& object, Type type, int ranks) {
  SavedCall call{object["algorithm"].string(), object["exact"].boolean(), object["time_us"].number()};
  for (const char* key : {"crc32", "values"}) {
    if (std::ssize(object[key].list()) != ranks) object[key].refuse("it needs one entry for each rank");
  }
  for (const JsonField& crc : object["crc32"].list())
    call.crc32.push_back(crc.is_null() ? no_output : crc.string());
  for (const JsonField& row : object["values"].list()) {
    Bytes& bytes = call.values.emplace_back();
    for (const JsonField& value : row.is_null() ? std::vector<JsonField>() : row.list()) {
      bytes.resize(bytes.size() + size_of(type));
      read_element(value, type, &bytes[bytes.size() - size_of(type)]);
    }
  }
  return call;
}

Saved read_saved(const JsonField& root) {
  if (!root.find("results"))
    root.refuse("this is not a result; save one with `lockstep run CASE --out RESULT`");
  root.version(result_version);
  Saved saved{case_from_json(root["case"])};
  for (const JsonField& result : root["results"].list()) {
    SavedRun& run = saved.runs.emplace_back(SavedRun{result["backend"].string(), result["ok"].boolean()});
    const std::vector<JsonField> calls = result["calls"].list();
    if (calls.size() != saved.test_case.calls.size() && (run.ok || !calls.empty()))
      result["calls"].refuse("it needs one entry for each call of the case");
    for (std::size_t i = 0; i < calls.size(); ++i)
      run.calls.push_back(read_call(calls[i], saved.test_case.calls[i].call.type, saved.test_case.ranks));
  }
  if (saved.runs.empty()) root["results"].refuse("it is empty");
  return saved;
}

// What decides a call's outputs, leaving out how they are reached.
std::string meaning_of(const Case& test_case, std::size_t index) {
  const CaseCall& step = test_case.calls[index];
  CaseCall bare{step.call,        step.pattern, step.inputs, step.seed.value_or(index),
                step.first_index, step.scalars};
  bare.call.algorithm.clear();
  const bool is_seeded = (step.pattern != Pattern::listed && step.pattern != Pattern::ramp) ||
                         (step.call.op == Op::premul_sum && step.scalars.empty());
  return case_to_json({.ranks = test_case.ranks, .seed = is_seeded ? test_case.seed : 0, .calls = {bare}})
      .line();
}

std::string output_difference(const SavedCall& first, const SavedCall& second, Type type) {
  for (std::size_t rank = 0; rank < first.crc32.size(); ++rank) {
    const Bytes &left = first.values[rank], &right = second.values[rank];
    if (first.crc32[rank] == second.crc32[rank] && left == right) continue;
    std::string text = fmt::format("rank {}, CRC-32 {} against {}", rank, quote(first.crc32[rank]),
                                   quote(second.crc32[rank]));
    if (left.size() == right.size() && left != right) {
      const std::size_t index =
          (std::mismatch(left.begin(), left.end(), right.begin()).first - left.begin()) / size_of(type);
      text += fmt::format("; index {}: {} against {}", index,
                          describe_element(type, &left[index * size_of(type)]),
                          describe_element(type, &right[index * size_of(type)]));
    }
    return text;
  }
  return "";
}

void compare_runs(const Case& test_case, const SavedRun& first, const SavedRun& second,
                  std::optional<double> max_slowdown, Comparison& result) {
  const std::string pair = fmt::format("{} against {}", quote(first.backend), quote(second.backend));
  if (!first.ok || !second.ok)
    result.differences.push_back(
        fmt::format("{}: the {} failed against the reference", pair, first.ok ? "second" : "first"));
  for (std::size_t i = 0; i < std::min(first.calls.size(), second.calls.size()); ++i) {
    const SavedCall &left = first.calls[i], &right = second.calls[i];
    const std::string where = fmt::format("{}, {}", pair, describe_call(test_case, i));
    if (const std::string text = output_difference(left, right, test_case.calls[i].call.type);
        !text.empty()) {
      const auto has_output = [](const std::string& crc) { return crc != no_output; };
      const bool may_differ =
          std::ranges::equal(left.crc32, right.crc32, {}, has_output, has_output) &&
          !(left.exact && right.exact) &&
          (left.algorithm != right.algorithm || !same_name(first.backend, second.backend));
      (may_differ ? result.notes : result.differences)
          .push_back(
              fmt::format("{}: {}{}", where, text, may_differ ? " (they may add in different orders)" : ""));
    }
    if (test_case.job && (left.time_us == 0 || right.time_us == 0)) continue;  // A fault cut it short.
    const bool too_slow = max_slowdown && right.time_us > *max_slowdown * left.time_us;
    (too_slow ? result.differences : result.notes)
        .push_back(fmt::format("{}: time {:.1f} us by {}, then {:.1f} us by {} ({:.2f}x){}", where,
                               left.time_us, quote(left.algorithm), right.time_us, quote(right.algorithm),
                               left.time_us == right.time_us ? 1 : right.time_us / left.time_us,
                               too_slow ? ", over the slowdown allowed" : ""));
  }
}

}  // namespace

Comparison compare_results(const JsonField& first_root, const JsonField& second_root,
                           std::optional<double> max_slowdown) {
  const Saved first = read_saved(first_root), second = read_saved(second_root);
  Comparison result;
  for (std::size_t i = 0; i < std::max(first.test_case.calls.size(), second.test_case.calls.size()); ++i) {
    if (i < first.test_case.calls.size() && i < second.test_case.calls.size() &&
        meaning_of(first.test_case, i) == meaning_of(second.test_case, i))
      continue;
    return {{fmt::format("the results are of different cases, from call {} on", i)}};
  }
  const auto same_backend = [](const SavedRun& a, const SavedRun& b) {
    return same_name(a.backend, b.backend);
  };
  const bool share = std::find_first_of(first.runs.begin(), first.runs.end(), second.runs.begin(),
                                        second.runs.end(), same_backend) != first.runs.end();
  for (const SavedRun& left : first.runs) {
    for (const SavedRun& right : second.runs) {
      const bool is_unpaired = std::none_of(first.runs.begin(), first.runs.end(),
                                            [&](const SavedRun& it) { return same_backend(it, right); }) ||
                               std::none_of(second.runs.begin(), second.runs.end(),
                                            [&](const SavedRun& it) { return same_backend(it, left); });
      if (same_backend(left, right) || is_unpaired)
        compare_runs(first.test_case, left, right,
                     same_backend(left, right) || !share ? max_slowdown : std::nullopt, result);
    }
  }
  return result;
}

}  // namespace lockstep::harness
