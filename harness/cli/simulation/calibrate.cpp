#include <cstdio>

#include "calibration/logs/log_lines.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/simulation/log_files.h"
#include "harness/reports/timing_reports.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"
#include "workload/traces/job_trace.h"

namespace lockstep::cli {
namespace {

timing::Measurements measurements_from(const Arguments& arguments) {
  if (!arguments.has("logs"))
    refuse("name one or more logs of nccl-tests or `lockstep bench`, or PyTorch profiler traces");
  timing::LogHints hints{.nodes = arguments.integer("--nodes", 1, max_ranks),
                         .gpus_per_node = arguments.integer("--gpus-per-node", 1, max_node_gpus)};
  if (const auto collective = arguments.text("--collective"))
    hints.collective = parse_collective(*collective);
  std::vector<timing::Log> logs;
  workload::JobTrace trace(arguments.has("--assume-world"));
  for (const std::string& path : workload::files_among(arguments.words("logs"))) {
    workload::InputFile file(path);
    if (workload::looks_like_a_trace(file.first_block())) {
      trace.add(file);
    } else {
      logs.push_back(timing::parse_log(file.read_all(), path, hints));
    }
  }
  if (!trace.empty()) {
    trace.finish();
    logs.push_back(trace.as_log(hints.gpus_per_node));
  }
  return timing::Measurements::of(logs, arguments.text("--gpu"));
}

std::vector<timing::Comparison> held_out_from(const Arguments& arguments,
                                              const timing::Measurements& measurements,
                                              const std::optional<Topology>& topology) {
  const std::optional<std::string> form = arguments.text("--hold-out");
  if (!form) return {};
  if (same_name(*form, "sizes")) return timing::hold_out_sizes(measurements, topology);
  const std::vector<std::string_view> parts = split(*form, ':');
  const auto nodes =
      parts.size() == 2 && same_name(parts[0], "nodes") ? timing::whole_number(parts[1]) : std::nullopt;
  if (!nodes || *nodes > max_ranks)
    refuse("--hold-out is {}; it must be `sizes`, or `nodes:N` to fit up to N nodes", quote(*form));
  return timing::hold_out_nodes(measurements, static_cast<int>(*nodes), topology);
}

Json errors_of(std::span<const timing::Comparison> points) {
  Json object = Json::object();
  return object.set("points", points.size())
      .set("median_error", timing::error_quantile(points, 0.5))
      .set("p90_error", timing::error_quantile(points, 0.9))
      .set("within_range", timing::share_within_range(points));
}

Json values_of(const timing::Calibration& calibration, const std::vector<timing::Parameter>& parameters) {
  Json object = Json::object();
  for (const timing::Parameter parameter : parameters)
    object.set(timing::all_parameters()[static_cast<int>(parameter)].name,
               calibration.model.values[parameter]);
  return object;
}

Json json_of(const timing::Calibration& calibration) {
  Json outliers = Json::list();
  for (const auto& [measured, predicted_us, algorithm, range, is_outlier] : calibration.points) {
    if (!is_outlier) continue;
    Json point = Json::object();
    point.set("place", measured.place)
        .set("collective", name(measured.collective))
        .set("nodes", measured.job.nodes);
    outliers.push(point.set("bytes", measured.bytes)
                      .set("time_us", measured.time_us)
                      .set("predicted_us", predicted_us));
  }
  Json object = errors_of(calibration.points);
  object.set("ok", true).set("library", name(calibration.model.library));
  object.set("fitted", values_of(calibration, calibration.fitted))
      .set("assumed", values_of(calibration, calibration.assumed));
  return object.set("assumptions", harness::assumptions_of(calibration.model))
      .set("outliers", std::move(outliers));
}

std::string text_of(const timing::Calibration& calibration) {
  const timing::Model& model = calibration.model;
  std::string text =
      fmt::format("{} on nodes of {} x {}\n\n{}\n{}\n", name(model.library), model.topology.gpus_per_node(),
                  model.topology.gpu().name, harness::in_columns(harness::parameter_rows(calibration)),
                  harness::assumed_values(calibration));
  for (const std::string& sentence : harness::assumptions_of(model)) text += sentence + "\n";
  text += "\n" + harness::in_columns(harness::error_rows(calibration.points));
  const harness::Rows outliers = harness::outlier_rows(calibration.points);
  return text + "\n" + (outliers.size() > 1 ? harness::in_columns(outliers) : "No point is an outlier.\n");
}

ExitStatus calibrate_model(const Arguments& arguments) {
  const std::optional<OutputFile> out = output_sparing_logs(arguments, "--out"),
                                  report = output_sparing_logs(arguments, "--report");

  const timing::Measurements measurements = measurements_from(arguments);
  for (const std::string& warning : measurements.warnings) fmt::print(stderr, "warning: {}\n", warning);
  std::optional<Topology> topology;
  if (const auto given = arguments.text("--topology"))
    topology = Topology::load(*given, {arguments.text("--gpu")});
  const std::vector<timing::Comparison> held_out = held_out_from(arguments, measurements, topology);
  const timing::Calibration calibration = timing::calibrate(measurements, topology);
  if (out) out->write(calibration.model.to_json());
  if (report)
    report->write(harness::calibration_page(calibration, held_out, measurements, arguments.command_line));
  Json object = json_of(calibration);
  std::string text = text_of(calibration);
  if (!held_out.empty()) {
    object.set("hold_out", errors_of(held_out));
    text += "\nOn points left out of the fit:\n" + harness::in_columns(harness::error_rows(held_out));
  }
  if (!measurements.failed.empty())
    text += "\nFailed jobs, which are left out:\n" +
            harness::in_columns(harness::failure_rows(measurements.failed));
  arguments.print(
      object.set("failed", failures_json(measurements.failed)).set("warnings", measurements.warnings), text);
  return agreed;
}

}  // namespace

Command calibrate_command() {
  return {"calibrate",
          "Fit a machine's model to its nccl-tests logs",
          {{"logs",
            "Output of nccl-tests or `lockstep bench`, or one job's PyTorch profiler traces, all from one "
            "machine",
            Flag::words},
           {"--out", "Save the model, for `sim --model`"},
           {"--topology", "A preset or file (default: drawn up from the logs)"},
           {"--collective", "For tables whose header does not name it"},
           {"--nodes", "For logs without rank lines"},
           {"--gpus-per-node", "For logs without rank lines, and for traces"},
           {"--assume-world", "A trace's calls that name no group are of all ranks", Flag::toggle},
           {"--hold-out",
            "Also test the model on points left out of a fit: `sizes`, or `nodes:N` for runs on more"},
           {"--report", "Write an HTML page of predicted against measured"},
           gpu_flag},
          calibrate_model};
}

}  // namespace lockstep::cli
