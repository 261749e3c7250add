#include <algorithm>
#include <cmath>

#include "cli/simulation/log_files.h"
#include "cli/simulation/machine_flags.h"
#include "cli/simulation/training_flags.h"
#include "harness/reports/step_reports.h"
#include "harness/reports/timing_reports.h"
#include "harness/reports/trace.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"
#include "workload/traces/replay.h"

namespace lockstep::cli {
namespace {

// Of `ranks`, or else of --nodes. A job smaller than a node takes a part of one.
workload::Cluster cluster_from(const Arguments& arguments, timing::Model model, std::optional<int> ranks) {
  const int most = model.topology.gpus_per_node();
  const int gpus =
      arguments.integer("--gpus-per-node", 1, most).value_or(std::min(most, ranks.value_or(most)));
  if (ranks && *ranks % gpus != 0)
    refuse("the job's {} ranks don't fill nodes of {} GPUs; change them, or give --gpus-per-node", *ranks,
           gpus);
  if (ranks) model.topology = model.topology.with_nodes(*ranks / gpus);
  const timing::Library library =
      arguments.has("--library") ? timing::parse_library(arguments.required("--library")) : model.library;
  refuse_paths_for_nccl(arguments, library);
  const std::string placement = arguments.text("--placement").value_or("packed");
  if (!same_name(placement, "packed") && !same_name(placement, "scattered"))
    refuse("--placement is {}; it must be packed or scattered", quote(placement));
  workload::Cluster cluster{.model = std::move(model),
                            .library = library,
                            .gpus_per_node = gpus,
                            .stragglers = stragglers_from(arguments),
                            .is_scattered = same_name(placement, "scattered"),
                            .hashed_flows = static_cast<int>(arguments.integer("--ecmp", 1, 128).value_or(0)),
                            .seed = arguments.seed(),
                            .has_registered_buffers = arguments.has("--registered"),
                            .stages_on_host = arguments.has("--staged")};
  cluster.links = link_changes_from(arguments, cluster.model.topology);
  for (const auto& [rank, speed] : ranks_with_numbers(arguments, "--slow-gpu", "RANK:SPEED, as in 5:0.8"))
    cluster.slow_gpus.push_back({rank, speed});
  return cluster;
}

workload::Detail detail_from(const Arguments& arguments) {
  return {.has_timeline = arguments.has("--report") || arguments.has("--trace")};
}

struct StepAnswer {
  harness::StepReport report;
  Json object = Json::object();
};

// Says where the step ran, and what its calls' ranges rest on.
void add_cluster(StepAnswer& answer, const workload::Cluster& cluster) {
  harness::StepReport& report = answer.report;
  const Topology& topology = cluster.model.topology;
  report.title += fmt::format(", by {} on {}: {} x {} GPUs", name(cluster.library), topology.name(),
                              topology.nodes(), cluster.gpus_per_node);
  report.conditions = harness::conditions_of(cluster);
  for (const std::string& sentence :
       harness::assumptions_of(cluster.model, cluster.library, cluster.stages_on_host))
    report.assumptions.push_back(sentence);
  if (!cluster.model.points.empty() && cluster.library == cluster.model.library) {
    const int most = std::ranges::max(cluster.model.points, {}, [](const timing::FittedPoint& it) {
                       return it.job.nodes;
                     }).job.nodes;
    if (topology.nodes() > most)
      report.assumptions.push_back(
          fmt::format("The job has {:.3g} times the nodes of the largest run that the model was fitted to.",
                      1.0 * topology.nodes() / most));
  }
  answer.object.set("nodes", topology.nodes())
      .set("library", name(cluster.library))
      .set("conditions", report.conditions);
}

Json json_of(const workload::Training& training) {
  Json object = Json::object();
  object.set("tp", training.tp).set("pp", training.pp).set("dp", training.dp).set("ep", training.ep);
  if (!training.stage_layers.empty()) object.set("stage_layers", training.stage_layers);
  return object.set("microbatch", training.microbatch).set("shard", name(training.sharding));
}

Json& add_times(Json& object, const workload::Step& step) {
  Json exposed = Json::object();
  for (std::size_t i = 0; i < workload::parallelisms; ++i)
    exposed.set(name(static_cast<workload::Activity>(i)), step.exposed_us[i]);
  object.set("ranks", step.ranks)
      .set("step_us", step.step_us)
      .set("range_us", std::vector{step.range.low_us, step.range.high_us});
  return object.set("compute_us", step.compute_us)
      .set("exposed_us", std::move(exposed))
      .set("idle_us", step.idle_us);
}

Json json_of(std::span<const workload::CallCount> calls) {
  Json list = Json::list();
  for (const auto& [call, count] : calls) {
    Json object = Json::object();
    object.set("parallelism", name(call.activity))
        .set("collective", name(call.collective))
        .set("ranks", call.ranks)
        .set("bytes", call.bytes);
    object.set("count", count)
        .set("time_us", call.time_us)
        .set("range_us", std::vector{call.range.low_us, call.range.high_us});
    list.push(object.set("alone_us", call.alone_us)
                  .set("algorithm", call.algorithm)
                  .set("busiest_link", call.busiest_link));
  }
  return list;
}

// Returns the best.
workload::Training search_layouts(const Arguments& arguments, const workload::Transformer& model,
                                  const workload::Training& common, const workload::Cluster& cluster,
                                  StepAnswer& answer) {
  const std::optional<double> usable_bytes = usable_memory_from(arguments, cluster.model.topology.gpu());
  if (!usable_bytes)
    refuse("the memory of {} is not known; give --memory", quote(cluster.model.topology.gpu().name));
  auto search =
      workload::LayoutSearch::run(model, common, fixed_choices_from(arguments), cluster, *usable_bytes);
  Json list = Json::list();
  for (const auto& [training, memory_bytes, step] : search.layouts) {
    Json object = json_of(training);
    list.push(add_times(object, step)
                  .set("memory_bytes", std::ceil(memory_bytes))
                  .set("flags", workload::flags_of(training)));
  }
  answer.object.set("layouts", std::move(list)).set("left_out", search.left_out);
  std::vector<std::string>& assumptions = answer.report.assumptions;
  assumptions.push_back(fmt::format("{} more layouts need over {:.1f} GiB of a GPU; --memory sets that.",
                                    search.too_large, *usable_bytes / 0x1p30));
  assumptions.insert(assumptions.end(), search.left_out.begin(), search.left_out.end());
  answer.report.layouts = std::move(search.layouts);
  return answer.report.layouts[0].training;
}

void add_training_facts(const Arguments& arguments, const workload::Transformer& model,
                        const workload::Training& training, const GpuModel& gpu, StepAnswer& answer) {
  harness::StepReport& report = answer.report;
  const double memory_bytes = workload::memory_bytes(model, training);
  const double tokens_per_second = 1e6 * training.batch * training.sequence / report.step.step_us;
  report.facts.push_back(
      fmt::format("With {}, it has {} sequences of {} tokens, which is {:.0f} tokens a second.",
                  workload::flags_of(training), training.batch, training.sequence, tokens_per_second));
  const std::optional<double> usable_bytes = usable_memory_from(arguments, gpu);
  const bool fits = memory_bytes <= usable_bytes.value_or(memory_bytes);
  report.facts.push_back(fmt::format(
      "The fullest GPU needs {:.1f} GiB{}.", memory_bytes / 0x1p30,
      fits ? ""
           : fmt::format(", so the layout does not fit its {:.1f} GiB", usable_bytes.value_or(0) / 0x1p30)));
  answer.object.set("layout", json_of(training))
      .set("weights", model.weights())
      .set("batch", training.batch)
      .set("sequence", training.sequence);
  answer.object.set("tflops", training.tflops)
      .set("tokens_per_second", tokens_per_second)
      .set("memory_bytes", std::ceil(memory_bytes));
  answer.object.set("fits", usable_bytes ? Json(fits) : Json());
}

StepAnswer simulate_model(const Arguments& arguments, const workload::Transformer& model) {
  refuse_flags(arguments, {"--assume-world"}, "is for a trace, not for a model's configuration");
  const bool searches = arguments.has("--search");
  if (searches && (!arguments.has("--nodes") || !arguments.has("--batch")))
    refuse("--search needs --nodes and --batch, which all layouts share");
  StepAnswer answer;
  timing::Model machine = model_from(arguments);
  workload::Training training =
      training_from(arguments, model, machine.topology.gpu(), answer.report.assumptions);
  if (const std::string why = searches ? "" : workload::misfit(model, training); !why.empty())
    refuse("{}", why);
  const workload::Cluster cluster = cluster_from(
      arguments, std::move(machine), searches ? std::nullopt : std::optional<int>(training.ranks()));
  if (const auto nodes = arguments.integer("--nodes", 1, max_ranks);
      nodes && *nodes != cluster.model.topology.nodes()) {
    refuse(
        "--nodes is {}, but --tp {} x --pp {} x --dp {} is {} ranks, on {} nodes; leave --nodes out, or add "
        "--search",
        *nodes, training.tp, training.pp, training.dp, training.ranks(), cluster.model.topology.nodes());
  }
  if (searches) training = search_layouts(arguments, model, training, cluster, answer);
  workload::CallTimes times(cluster);
  harness::StepReport& report = answer.report;
  report.step = workload::simulate_training(model, training, cluster, times, detail_from(arguments));
  if (!cluster.is_healthy()) {
    report.other =
        workload::simulate_training(model, training, cluster.healthy(), times, {.has_range = false});
    report.other_name = "healthy";
    answer.object.set("healthy_step_us", report.other->step_us);
  }
  report.title =
      fmt::format("Training {} of {:.3g} billion weights",
                  model.type.empty() ? "a model" : "a " + model.type + " model", model.weights() / 1e9);
  add_training_facts(arguments, model, training, cluster.model.topology.gpu(), answer);
  add_cluster(answer, cluster);
  return answer;
}

StepAnswer replay_trace(const Arguments& arguments, const workload::JobTrace& trace) {
  refuse_training_flags(arguments,
                        "is for a model's config.json; a trace has its own layout, which --nodes scales");
  StepAnswer answer;
  harness::StepReport& report = answer.report;
  report.title = fmt::format("A trace of {} of {} ranks", trace.ranks().size(), trace.world_size());
  report.facts.push_back(
      fmt::format("As traced, it took {:.3f} ms{}.", trace.recorded_step_us() / 1e3,
                  trace.steps() > 1 ? fmt::format(", the mean of {} steps", trace.steps()) : ""));
  answer.object.set("recorded_step_us", trace.recorded_step_us()).set("steps", trace.steps());
  if (!arguments.has("--model") && !arguments.has("--topology")) {
    refuse_flags(
        arguments,
        {"--nodes", "--gpus-per-node", "--library", "--straggler", "--slow-link", "--dead-link",
         "--oversubscription", "--registered", "--staged", "--gpu", "--slow-gpu", "--placement", "--ecmp"},
        "needs a machine on which to time the trace's collectives; give --topology or --model");
    report.title += ", with its collectives' own times";
    report.step = workload::replay(trace, detail_from(arguments));
    return answer;
  }
  const workload::Cluster cluster =
      cluster_from(arguments, model_from(arguments),
                   arguments.has("--nodes") ? std::nullopt : std::optional(trace.world_size()));
  report.step = workload::replay(trace, cluster, detail_from(arguments));
  report.other = cluster.is_healthy() ? workload::replay(trace)
                                      : workload::replay(trace, cluster.healthy(), {.has_range = false});
  report.other_name = cluster.is_healthy() ? "as traced" : "healthy";
  if (!cluster.is_healthy()) answer.object.set("healthy_step_us", report.other->step_us);
  add_cluster(answer, cluster);
  return answer;
}

StepAnswer answer_for(const Arguments& arguments) {
  const std::vector<std::string> paths = workload::files_among(arguments.words("--workload"));
  workload::JobTrace trace(arguments.has("--assume-world"));
  for (const std::string& path : paths) {
    workload::InputFile file(path);
    if (workload::looks_like_a_trace(file.first_block())) {
      trace.add(file);
    } else if (paths.size() == 1) {
      return simulate_model(arguments, workload::Transformer::parse(file.read_all(), path));
    } else {
      refuse("{} is no trace of PyTorch's profiler; give only traces, or one config.json", quote(path));
    }
  }
  trace.finish();
  return replay_trace(arguments, trace);
}

}  // namespace

ExitStatus simulate_workload(const Arguments& arguments) {
  const std::optional<OutputFile> page = output_sparing_logs(arguments, "--report"),
                                  trace = output_sparing_logs(arguments, "--trace");
  auto [report, object] = answer_for(arguments);
  report.command = arguments.command_line;
  report.assumptions.insert(report.assumptions.begin(), report.step.assumptions.begin(),
                            report.step.assumptions.end());
  if (page) page->write(harness::page_of(report));
  if (trace) harness::trace_step(report.step, report.command).write(*trace);
  add_times(object, report.step)
      .set("busiest_rank", report.step.busiest_rank)
      .set("calls", json_of(report.step.calls));
  arguments.print(object.set("assumptions", report.assumptions), harness::text_of(report));
  return agreed;
}

}  // namespace lockstep::cli
