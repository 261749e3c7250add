// The file that nccl-tests writes with -J. A row's number stands in for its line.
#include "calibration/logs/log_lines.h"
#include "calibration/logs/runs.h"
#include "files/json_reader.h"
#include "lockstep/topology.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

std::vector<JsonField> list_at(const std::optional<JsonField>& object, std::string_view key) {
  const std::optional<JsonField> field = object ? object->find(key) : std::nullopt;
  return field && !field->is_null() ? field->list() : std::vector<JsonField>();
}

// Times and counts that are not known are null or "nan".
std::optional<double> number_at(const std::optional<JsonField>& object, std::string_view key) {
  const std::optional<JsonField> field = object && object->is_object() ? object->find(key) : std::nullopt;
  return field && field->is_number() ? std::optional(field->number()) : std::nullopt;
}

RankLine rank_of(const JsonField& device) {
  const auto text = [&](std::string_view key) {
    const std::optional<JsonField> field = device.find(key);
    return field && !field->is_null() ? std::string(trim(field->string())) : "";
  };
  return {static_cast<int>(device["rank"].integer(0, max_ranks - 1)),
          static_cast<int>(device["device"].integer(0, max_ranks - 1)),
          device.find("group") ? device["group"].unsigned_integer() : 0,
          text("hostname"),
          text("device_hex"),
          text("device_info")};
}

void add_result(const JsonField& result, int number, Run& run, Runs& runs) {
  const std::optional<JsonField> in_place = result.find("in_place");
  std::optional<JsonField> timed = result.find("out_of_place");
  if (!timed || timed->is_null()) timed = in_place;
  run.is_host_time = run.is_host_time || number_at(timed, "cpu_time");
  const std::optional<double> time_us = number_at(timed, run.is_host_time ? "cpu_time" : "time");
  if (!time_us) return runs.warn(number, "the row is cut short, and is left out");
  LogRow row{result["size"].unsigned_integer(), *time_us, number};
  if (const auto count = result.find("count")) row.count = count->unsigned_integer();
  // It prints six decimals. Tools that rewrite the file may keep fewer.
  const auto bounds = [](double value) { return rounding_of(fmt::format("{}", value)); };
  if (const std::optional<double> bus_gbs = number_at(timed, "bus_bw"))
    row.bus_factor = bus_factor_of(row.bytes, bounds(*time_us), bounds(*bus_gbs));
  const bool checks_in_place = !run.named || allows_in_place(*run.named);
  runs.add_row(run, row,
               number_at(timed, "nwrong").value_or(0) > 0 ||
                   (checks_in_place && number_at(in_place, "nwrong").value_or(0) > 0));
}

}  // namespace

void read_json_run(std::string_view text, Runs& runs) {
  Run& run = runs.runs.emplace_back(Run{.line = 1});
  std::optional<JsonField> root;
  try {
    root = JsonField::parse(text, runs.source);
  } catch (const Error& error) {
    run.failure = fmt::format("its JSON can't be read, as when a job is killed ({})", error.what());
    return;
  }
  if (const std::vector<JsonField> words = list_at(root, "args"); !words.empty()) {
    const std::string_view test = test_in(words[0].string());
    run.named = collective_in(test);
    if (!run.named) run.unknown_test = test;
  }
  for (const JsonField& variable : list_at(root, "env")) {
    if (!variable.string().starts_with("NCCL_")) continue;
    read_setting(variable.string(), "NCCL_ALGO", runs.forced_algorithms);
    read_setting(variable.string(), "NCCL_PROTO", runs.forced_protocols);
  }
  const std::optional<JsonField> config = root->find("config");
  if (config && config->find("ngpus")) run.gpus_per_thread = (*config)["ngpus"].integer(1, max_node_gpus);
  for (const JsonField& device : list_at(config, "devices")) run.rank_lines.push_back(rank_of(device));
  int number = 0;
  for (const JsonField& result : list_at(root, "results")) add_result(result, ++number, run, runs);
  if (run.failure.empty() && run.rows.empty()) run.failure = "it has no results";
  if (run.failure.empty() && config && config->find("maximum_bytes") && !root->find("out_of_bounds")) {
    run.failure = fmt::format("it stops after {} bytes", run.rows.back().bytes);
    runs.warn(number, "the results end without their summary, so the job may have failed");
  }
}

}  // namespace lockstep::timing
