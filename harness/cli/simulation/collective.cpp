#include <algorithm>
#include <numeric>

#include "cli/simulation/log_files.h"
#include "cli/simulation/machine_flags.h"
#include "harness/cases/run_options.h"
#include "harness/reports/timing_reports.h"
#include "harness/reports/trace.h"
#include "harness/run/data_run.h"
#include "lockstep/crc32.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

constexpr std::size_t most_simulated_sizes = 1000;

timing::Library library_from(const Arguments& arguments, const timing::Model& model) {
  const bool needs_plans = arguments.has("--data") || arguments.has("--trace");
  if (!arguments.has("--library"))
    return needs_plans || arguments.has("--algorithm") ? timing::Library::lockstep : model.library;
  const timing::Library library = timing::parse_library(*arguments.text("--library"));
  if (library == timing::Library::nccl && needs_plans)
    refuse("--data and --trace need Lockstep's plans, not --library nccl");
  return library;
}

// Reads the plan files among them. NCCL's names have slashes too.
std::vector<std::string> contenders_from(const Arguments& arguments, timing::Library library,
                                         harness::RunOptions& options) {
  std::vector<std::string> names = arguments.list("--algorithm");
  for (std::string& name : names) {
    if (library == timing::Library::nccl && name.find('.') != std::string::npos)
      refuse("{} is a plan file, which NCCL does not run; leave out --library nccl", quote(name));
    if (library == timing::Library::lockstep && !same_name(name, "all")) name = options.add_algorithm(name);
  }
  return names;
}

// A plan file is for one collective, root and number of ranks, which are then the defaults.
timing::Scenario scenario_from(const Arguments& arguments, timing::Model& model, timing::Library library,
                               const PlanSet* plan) {
  int gpus = model.topology.gpus_per_node();
  if (plan != nullptr && !arguments.has("--gpus-per-node"))
    gpus = std::gcd(gpus,
                    std::max<int>(plan->ranks / arguments.integer("--nodes", 1, max_ranks).value_or(1), 1));
  gpus = arguments.integer("--gpus-per-node", 1, model.topology.gpus_per_node()).value_or(gpus);
  if (plan != nullptr && !arguments.has("--nodes"))
    model.topology = model.topology.with_nodes(std::max(plan->ranks / gpus, 1));
  Call call{.type = parse_type(arguments.text("--type").value_or("f32"))};
  if (plan != nullptr)
    std::tie(call.collective, call.root, call.shift) = std::tie(plan->collective, plan->root, plan->shift);
  if (const auto collective = arguments.text("--collective")) call.collective = parse_collective(*collective);
  call.root = arguments.integer("--root", 0, max_ranks).value_or(call.root);
  refuse_paths_for_nccl(arguments, library);
  return {.library = library,
          .job = {model.topology.nodes(), gpus, std::min(model.gpus_per_thread, gpus)},
          .call = call,
          .stragglers = stragglers_from(arguments),
          .links = link_changes_from(arguments, model.topology),
          .takes_shortcuts = !arguments.has("--no-symmetry"),
          .has_registered_buffers = arguments.has("--registered"),
          .stages_on_host = arguments.has("--staged")};
}

void suit_plan(timing::Scenario& scenario, const PlanSet& plan, const std::string& path) {
  const Verdict verdict = verify(plan);
  if (verdict.touches_peer_buffers && !scenario.has_registered_buffers)
    refuse("{} reaches into other ranks' inputs or outputs; add --registered", quote(path));
  if (plan.placement != Placement::any) scenario.placement = plan.placement;
  if (verdict.needs_even_pieces)
    scenario.count_multiple = std::lcm(scenario.count_multiple, plan.plans[0].pieces);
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
      .set("range_us", std::vector{point.range.low_us, point.range.high_us})
      .set("extrapolation", point.extrapolation)
      .set("bottleneck", point.bottleneck)
      .set("links", std::move(links));
}

harness::DataResult move_data(const timing::Predictor& predictor, const timing::Prediction& point,
                              std::uint64_t seed) {
  Call call = predictor.call_of(point.bytes);
  call.algorithm = point.algorithm;
  return harness::run_with_data(*predictor.choose(call), predictor.request_of(call), seed);
}

}  // namespace

ExitStatus simulate_collective(const Arguments& arguments) {
  const std::optional<OutputFile> report = output_sparing_logs(arguments, "--report"),
                                  trace = output_sparing_logs(arguments, "--trace");
  timing::Model model = model_from(arguments);
  const timing::Library library = library_from(arguments, model);
  harness::RunOptions options;
  const std::vector<std::string> algorithms = contenders_from(arguments, library, options);
  const auto file = std::ranges::find_if(
      algorithms, [&](const std::string& it) { return options.plan_file(it) != nullptr; });
  timing::Scenario scenario =
      scenario_from(arguments, model, library, file != algorithms.end() ? options.plan_file(*file) : nullptr);
  scenario.algorithms = options.algorithms();
  for (const std::string& algorithm : algorithms) {
    if (const PlanSet* plan = options.plan_file(algorithm)) suit_plan(scenario, *plan, algorithm);
  }
  const auto contest = timing::Contest::run(model, scenario, algorithms,
                                            simulated_sizes_from(arguments, scenario.call.collective));
  const std::vector<timing::Prediction> points = contest.fastest();
  Json list = Json::list();
  std::string text =
      harness::describe(model, scenario) + "\n" + harness::in_columns(harness::prediction_rows(points));
  if (contest.sweeps.size() > 1) text += "\n" + harness::in_columns(harness::contest_rows(contest));
  for (const std::string& sentence : contest.left_out) text += sentence + "\n";
  const std::vector<std::string> assumptions = harness::assumptions_of(model, scenario, points);
  text += "\n" + join(assumptions, "\n") + "\n";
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
  if (report) report->write(harness::simulation_page(model, scenario, contest, arguments.command_line));
  scenario.call.algorithm = points.back().algorithm;
  if (trace) harness::trace_call(model, scenario, points.back().bytes).write(*trace);
  Json object = Json::object();
  if (arguments.has("--data")) object.set("ok", ok);
  object.set("ranks", scenario.job.ranks())
      .set("nodes", scenario.job.nodes)
      .set("library", name(scenario.library));
  object.set("collective", name(scenario.call.collective)).set("points", std::move(list));
  arguments.print(object.set("left_out", contest.left_out).set("assumptions", assumptions), text);
  return ok ? agreed : found_fault;
}

}  // namespace lockstep::cli
