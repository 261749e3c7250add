#include "parsers/readers.h"

#include <stdexcept>
#include <utility>

#include "calibration/logs/log.h"
#include "calibration/model.h"
#include "diagnosis/diagnosis.h"
#include "fuzz/corpus.h"
#include "harness/reports/compare.h"
#include "lockstep/plan_file.h"
#include "lockstep/profile.h"
#include "ptx/module.h"
#include "workload/traces/replay.h"
#include "workload/training_step.h"

namespace lockstep::fuzz {
namespace {

const std::string source = "input";

// What we write must be readable, and say the same.
template <std::string (*rewrite)(std::string_view)>
void round_trip(std::string_view text) {
  const std::string once = rewrite(text);
  std::string twice;
  try {
    twice = rewrite(once);
  } catch (const Error& error) {
    twice = error.what();
  }
  if (twice != once)
    throw std::logic_error("this was written:\n" + once + "\nand reading it gives:\n" + twice);
}

// A case may name a topology's file, which a fuzzer must not go looking for.
JsonField self_contained(std::string_view text) {
  JsonField root = JsonField::parse(text, source);
  const std::optional<JsonField> topology = root.find("case").value_or(root).find("topology");
  for (const std::optional<JsonField>& field : {topology, root.find("topology")}) {
    if (field && field->is_string()) Topology::preset(field->string());
  }
  return root;
}

std::string rewrite_case(std::string_view text) {
  return case_to_json(harness::case_from_json(self_contained(text))).text();
}
std::string rewrite_plan(std::string_view text) { return plan_text(parse_plan_text(text, source)); }

std::string rewrite_topology(std::string_view text) { return Topology::parse(text, source).to_json(); }
std::string rewrite_profile(std::string_view text) { return Profile::parse(text, source).text(); }
std::string rewrite_model(std::string_view text) { return timing::Model::parse(text, source).to_json(); }

void read_runs(std::string_view text) {
  timing::parse_log(text, source, {Collective::all_reduce});
  diagnosis::Diagnosis::of(std::vector{timing::parse_runs(text, source)});
}

workload::Cluster small_cluster() {
  return {.model = timing::Model::uncalibrated(Topology::preset("dgx-1").with_nodes(2))};
}

void time_config(std::string_view text) {
  const workload::Cluster cluster = small_cluster();
  workload::CallTimes times(cluster);
  simulate_training(workload::Transformer::parse(text, source), {.dp = 2, .batch = 2}, cluster, times);
}

void time_trace(std::string_view text) {
  workload::JobTrace trace;
  trace.add([&] { return std::exchange(text, {}); }, source);
  trace.finish();
  replay(trace, {.has_timeline = true});
  replay(trace, small_cluster());
}

using Text = std::string_view;
constexpr Reader readers[] = {
    {"case", "tests/cases", round_trip<rewrite_case>},
    {"result", "fuzz/parsers/samples",
     [](Text it) { harness::compare_results(self_contained(it), self_contained(it), 2); }},
    {"finding", "fuzz/corpus", [](Text it) { program_from_file(self_contained(it)); }},
    {"topology", "tests/gpu/topology/samples", round_trip<rewrite_topology>},
    {"plan", "tests/gpu/plan/samples", round_trip<rewrite_plan>},
    {"proof", "tests/gpu/plan/samples", [](Text it) { verify(parse_plan_text(it, source)); }},
    {"profile", "fuzz/parsers/samples", round_trip<rewrite_profile>},
    {"log", "tests/sim/calibration/samples", read_runs},
    {"config", "tests/sim/workload/samples", time_config},
    {"trace", "tests/sim/workload/samples", time_trace},
    {"model", "fuzz/parsers/samples", round_trip<rewrite_model>},
    {"ptx", "tests/sim/ptx/samples", [](Text it) { ptx::inspect_text(std::string(it)); }},
    {"fatbin", "tests/sim/ptx/samples", [](Text it) { ptx::inspect_image(it); }},
};

}  // namespace

std::span<const Reader> all_readers() { return readers; }

}  // namespace lockstep::fuzz
