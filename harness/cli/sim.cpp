#include <cstdio>

#include "calibration/log_lines.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "harness/reports/timing_reports.h"
#include "harness/reports/trace.h"
#include "harness/run/data_run.h"
#include "lockstep/crc32.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

constexpr std::size_t most_simulated_sizes = 1000;

timing::Model model_from(const Arguments& arguments) {
  if (arguments.has("--model") == arguments.has("--topology"))
    refuse("give either --model FILE, or --topology with a file or one of {}",
           join(Topology::preset_names()));
  if (arguments.has("--model") && arguments.has("--gpu"))
    refuse("--gpu goes with --topology; a model has its own GPU");
  timing::Model model =
      arguments.has("--model")
          ? timing::Model::load(*arguments.text("--model"))
          : timing::Model::uncalibrated(load_topology(*arguments.text("--topology"), arguments));
  Blueprint blueprint = model.topology.blueprint();
  blueprint.nodes = arguments.integer("--nodes", 1, max_ranks).value_or(blueprint.nodes);
  Network& network = blueprint.network;
  network.oversubscription =
      arguments.positive_number("--oversubscription").value_or(network.oversubscription);
  model.topology = Topology(std::move(blueprint));
  return model;
}

timing::Library library_from(const Arguments& arguments, const timing::Model& model) {
  const bool needs_plans = arguments.has("--data") || arguments.has("--trace");
  if (!arguments.has("--library"))
    return needs_plans || arguments.has("--algorithm") ? timing::Library::lockstep : model.library;
  const timing::Library library = timing::parse_library(*arguments.text("--library"));
  if (library == timing::Library::nccl && needs_plans)
    refuse("--data and --trace need Lockstep's plans, not --library nccl");
  return library;
}

// The two sides of "NAME:NUMBER".
std::pair<std::string_view, double> name_and_number(std::string_view item, std::string_view flag,
                                                    std::string_view form) {
  const std::size_t colon = item.rfind(':');
  const auto number =
      colon == std::string_view::npos ? std::nullopt : timing::real_number(trim(item.substr(colon + 1)));
  if (!number) refuse("{} is {}; it must be {}", flag, quote(item), form);
  return {trim(item.substr(0, colon)), *number};
}

timing::Straggler parse_straggler(const std::string& item) {
  const auto [rank_text, delay_us] = name_and_number(item, "--straggler", "RANK:DELAY_US, as in 5:100");
  const std::optional<std::uint64_t> rank = timing::whole_number(rank_text);
  if (!rank || *rank >= max_ranks)
    refuse("--straggler is {}; its rank must be one of the job's, from 0", quote(item));
  return {static_cast<int>(*rank), delay_us};
}

timing::Scenario scenario_from(const Arguments& arguments, const timing::Model& model) {
  const Topology& topology = model.topology;
  const int gpus =
      arguments.integer("--gpus-per-node", 1, topology.gpus_per_node()).value_or(topology.gpus_per_node());
  timing::Scenario scenario{
      .library = library_from(arguments, model),
      .job = {topology.nodes(), gpus, std::min(model.gpus_per_thread, gpus)},
      .call = {.collective = parse_collective(arguments.text("--collective").value_or("all_reduce")),
               .type = parse_type(arguments.text("--type").value_or("f32")),
               .root = static_cast<int>(arguments.integer("--root", 0, max_ranks).value_or(0))},
      .stragglers = arguments.parsed_list("--straggler", parse_straggler),
      .use_symmetry = !arguments.has("--no-symmetry"),
      .has_registered_buffers = arguments.has("--registered"),
      .stages_on_host = arguments.has("--staged")};
  if (scenario.library == timing::Library::nccl &&
      (scenario.has_registered_buffers || scenario.stages_on_host))
    refuse("--registered and --staged need Lockstep's plans, not NCCL; add --library lockstep");
  for (const std::string& item : arguments.list("--slow-link")) {
    const auto [link, speed] =
        name_and_number(item, "--slow-link", "LINK:SPEED, as in node0/nic0->leaf0.rail0:0.5");
    if (speed <= 0 || speed > 1)
      refuse("--slow-link is {}; its speed must be above 0 and at most 1", quote(item));
    scenario.links.push_back({topology.find_link(link), speed});
  }
  for (const std::string& link : arguments.list("--dead-link"))
    scenario.links.push_back({topology.find_link(link), 0});
  return scenario;
}

std::vector<std::uint64_t> simulated_sizes_from(const Arguments& arguments, Collective collective) {
  std::vector<std::uint64_t> sizes = arguments.sizes("--bytes");
  if (sizes.size() > most_simulated_sizes)
    refuse("--bytes has {} sizes; the limit is {}", sizes.size(), most_simulated_sizes);
  if (!sizes.empty()) return sizes;
  if (collective == Collective::barrier) return {0};
  if (arguments.has("--data")) refuse("--data needs --bytes");
  for (std::uint64_t bytes = 1 << 10; bytes <= 1 << 30; bytes *= 4) sizes.push_back(bytes);
  return sizes;
}

Json json_of(const timing::Prediction& point) {
  Json links = Json::list();
  for (const timing::LinkLoad& link : point.busiest)
    links.push(Json::object().set("name", link.name).set("busy", link.busy_us / point.time_us));
  Json object = Json::object();
  object.set("bytes", point.bytes).set("time_us", point.time_us).set("algorithm", point.algorithm);
  return object.set("busbw_gbs", point.bus_gbs)
      .set("bottleneck", point.bottleneck)
      .set("links", std::move(links));
}

void write_trace(const OutputFile& file, const timing::Model& model, timing::Scenario scenario,
                 const timing::Prediction& point) {
  scenario.call.algorithm = point.algorithm;
  const harness::Trace trace = harness::trace_call(model, scenario, point.bytes);
  file.write(trace.json);
  if (trace.steps_left_out > 0)
    fmt::print(stderr, "warning: the trace has {} steps, its limit; {} more are left out\n", trace.steps,
               trace.steps_left_out);
}

harness::DataResult move_data(const timing::Predictor& predictor, const timing::Prediction& point,
                              std::uint64_t seed) {
  Call call = predictor.call_of(point.bytes);
  call.algorithm = point.algorithm;
  return harness::run_with_data(*predictor.choose(call), predictor.request_of(call), seed);
}

ExitStatus simulate(const Arguments& arguments) {
  const std::optional<OutputFile> report = arguments.output("--report"), trace = arguments.output("--trace");
  const timing::Model model = model_from(arguments);
  timing::Scenario scenario = scenario_from(arguments, model);
  const std::vector<std::string> algorithms = arguments.list("--algorithm");
  const auto contest = timing::Contest::run(model, scenario, algorithms,
                                            simulated_sizes_from(arguments, scenario.call.collective));
  const std::vector<timing::Prediction> points = contest.fastest();
  Json list = Json::list();
  std::string text =
      harness::describe(model, scenario) + "\n" + harness::in_columns(harness::prediction_rows(points));
  if (contest.sweeps.size() > 1) text += "\n" + harness::in_columns(harness::contest_rows(contest));
  for (const std::string& sentence : contest.left_out) text += sentence + "\n";
  std::vector<std::string> assumptions = harness::assumptions_of(model);
  if (scenario.library == timing::Library::lockstep && !scenario.stages_on_host &&
      model.topology.nodes() > 1) {
    assumptions.emplace_back(
        "NICs are taken to reach GPU memory; --staged is for a cluster where they can't.");
    text += assumptions.back() + "\n";
  }
  bool ok = true;
  for (std::size_t i = 0; i < points.size(); ++i) {
    Json point = json_of(points[i]);
    Json times = Json::object();
    for (const auto& sweep : contest.sweeps) times.set(sweep[i].algorithm, sweep[i].time_us);
    if (contest.sweeps.size() > 1) point.set("compared_us", std::move(times));
    if (arguments.has("--data")) {
      const harness::DataResult data = move_data({model, scenario}, points[i], arguments.seed());
      ok = ok && data.ok();
      point.set("ok", data.ok()).set("crc32", format_crc32(data.crc32)).set("problem", data.problem);
      text += fmt::format("data at {}: {}\n", format_size(points[i].bytes),
                          data.ok() ? "every rank's CRC is the reference's" : data.problem);
    }
    list.push(std::move(point));
  }
  if (!algorithms.empty())
    scenario.call.algorithm = contest.sweeps.size() == 1 && !same_name(algorithms[0], "all")
                                  ? algorithms[0]
                                  : points.back().algorithm;
  if (report) report->write(harness::simulation_page(model, scenario, contest));
  if (trace) write_trace(*trace, model, scenario, points.back());
  Json object = Json::object();
  if (arguments.has("--data")) object.set("ok", ok);
  object.set("ranks", scenario.job.ranks())
      .set("nodes", scenario.job.nodes)
      .set("library", name(scenario.library));
  object.set("collective", name(scenario.call.collective)).set("points", std::move(list));
  arguments.print(object.set("left_out", contest.left_out).set("assumptions", assumptions), text);
  return ok ? agreed : found_fault;
}

}  // namespace

Command sim_command() {
  return {"sim",
          "Predict a collective's time on a cluster",
          {{"--topology", "A preset, `local` or a file, with the usual values for its hardware"},
           {"--model", "A machine from `lockstep calibrate`"},
           {"--nodes", "Nodes in the job (default: the topology's)"},
           {"--gpus-per-node", "GPUs that the job uses on each (default: all)"},
           {"--collective", "Default: all_reduce"},
           {"--bytes", "Comma list, as in nccl-tests' size column (default: 1K to 1G)"},
           {"--type", "Default: f32"},
           {"--root", "Default: 0"},
           {"--library", "lockstep or nccl (default: lockstep, or what the model was fitted to)"},
           {"--algorithm",
            "One of Lockstep's, or NCCL's such as tree or ring/ll128. A comma list, or `all`, compares them"},
           {"--straggler", "RANK:DELAY_US; may be repeated"},
           {"--slow-link", "LINK:SPEED, as in 'node0/nic0->leaf0.rail0:0.5'; may be repeated"},
           {"--dead-link", "A link that traffic must go round; may be repeated"},
           {"--oversubscription", "A leaf switch's bandwidth down over its bandwidth up"},
           {"--registered", "GPUs reach each other's buffers, which are registered or in one process",
            Flag::toggle},
           {"--staged", "Pass messages between nodes through the hosts' memory, as without GPUDirect",
            Flag::toggle},
           {"--data", "Also move real values through the plans, and check their CRCs", Flag::toggle},
           {"--no-symmetry", "Simulate every rank", Flag::toggle},
           {"--report", "Write an HTML page of curves and link load"},
           {"--trace", "Write the last size's steps as Perfetto JSON"},
           gpu_flag,
           seed_flag},
          simulate};
}

}  // namespace lockstep::cli
