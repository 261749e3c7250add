// The simulator's times: never below what the links allow, never higher for a faster link, and the selector's
// choice never far behind the best. The model of NCCL is never below what links and hops allow either, and
// never much faster for twice the bytes. A program is a case with one call, which is timed and not run, and a
// change to one link.
#include <algorithm>
#include <cmath>

#include "calibration/logs/benchmark_size.h"
#include "calibration/predict.h"
#include "fuzz/families/cases.h"
#include "fuzz/families/draw_call.h"
#include "fuzz/families/draw_machine.h"
#include "fuzz/families/families.h"
#include "harness/backends/library_session.h"
#include "timing/simulator.h"
#include "vocabulary/fail.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;

constexpr double rounding = 1e-9;
constexpr double far_behind = 3;       // Times the best algorithm's time.
constexpr double least_doubled = 0.6;  // The part of its time that NCCL takes for twice the bytes.
constexpr int most_timed_ranks = 512;  // 64 nodes of 8 GPUs.

Json timing_to_json(const Case& timed, std::uint64_t link, double speed) {
  return Json::object().set("case", case_to_json(timed)).set("link", link).set("speed", speed);
}

Json draw_timing(Draw& draw, const Scope& scope) {
  Case timed = draw_machine(draw, scope);
  timed.settings = {};
  if (!timed.topology || (!scope.filter.topology && draw.one_in(2))) {
    const std::string preset = draw.among(Topology::preset_names());
    timed.topology = Topology::preset(preset, {.nodes = draw.between(1, 3)});
  }
  if (scope.filter.ranks.empty() && draw.one_in(2)) timed.ranks = std::min(timed.topology->total_gpus(), 24);
  if (!scope.filter.topology && scope.filter.ranks.empty() && draw.one_in(8)) {
    const std::string preset = draw.among(Topology::preset_names());
    const int nodes = std::min(draw.between(4, 8 << draw.below(4)),
                               most_timed_ranks / Topology::preset(preset, {.nodes = 1}).total_gpus());
    timed.topology = Topology::preset(preset, {.nodes = nodes});
    timed.ranks = timed.topology->total_gpus();
  }
  CallDrawer drawer(draw, scope, timed);
  harness::CaseCall step;
  drawer.draw_signature(step.call, draw_collective(draw, scope));
  drawer.draw_counts(step.call, 1 << 14);
  const std::size_t scale = std::size_t{1} << draw.below(16);
  step.call.count *= scale;
  for (std::size_t& count : step.call.counts) count *= scale;
  drawer.draw_algorithm(step);
  timed.calls = {{step.call}};
  const std::uint64_t link = draw.below(1000);
  return timing_to_json(timed, link, draw.pick({0.01, 0.5, 0.9, 1.1, 2.0, 100.0}));
}

class Timer {
 public:
  explicit Timer(const Case& timed)
      : call(timed.calls[0].call),
        topology(timed.topology ? *timed.topology : Topology::preset("dgx-h100")),
        gpus(harness::place_ranks(timed)),
        layout(Layout::of(topology, gpus)),
        access(harness::emulated_access(timed)) {}

  timing::VirtualTime time(const Algorithm& algorithm, std::vector<timing::LinkChange> links = {}) const {
    return timing::virtual_time(call, algorithm, access, topology, gpus, {.links = std::move(links)});
  }

  // One on the way from some rank to another, since most links of a cluster carry nothing for a few ranks.
  std::optional<LinkId> used_link(std::uint64_t number) const {
    std::vector<LinkId> links;
    for (const int gpu : gpus) {
      for (const auto& route : {topology.route(gpus[0], gpu), topology.route(gpu, gpus.back())})
        links.insert(links.end(), route.begin(), route.end());
    }
    return links.empty() ? std::nullopt : std::optional(links[number % links.size()]);
  }

  const Call& call;
  const Topology topology;
  const std::vector<int> gpus;
  const Layout layout;
  const PeerAccess access;
};

std::string describe_change(const Topology& topology, const timing::LinkChange& change) {
  return fmt::format(" with {} at {:g} times its speed", topology.link_name(change.link), change.speed);
}

std::string link_failure(const Timer& timer, const Algorithm& algorithm, std::uint64_t number, double speed) {
  const std::optional<LinkId> link = timer.used_link(number);
  const timing::VirtualTime usual = timer.time(algorithm);
  const timing::VirtualTime changed = link ? timer.time(algorithm, {{*link, speed}}) : usual;
  const std::string change = link ? describe_change(timer.topology, {*link, speed}) : "";
  for (const timing::VirtualTime* time : {&usual, &changed}) {
    if (time->time_us >= time->lower_bound_us * (1 - rounding)) continue;
    return fmt::format("{} takes {:.6g} us{}, less than the {:.6g} us that the links allow", algorithm.name,
                       time->time_us, time == &usual ? "" : change, time->lower_bound_us);
  }
  if ((changed.time_us - usual.time_us) * (speed > 1 ? 1 : -1) <= rounding * usual.time_us) return "";
  return fmt::format("{} takes {:.9g} us, but {:.9g} us{}", algorithm.name, usual.time_us, changed.time_us,
                     change);
}

std::string choice_failure(const Timer& timer, const Decision& decision) {
  const double chosen_us = timer.time(*decision.algorithm).time_us;
  for (const Candidate& other : decision.candidates) {
    if (!other.obstacle.empty()) continue;
    if (const double other_us = timer.time(*other.algorithm).time_us; chosen_us > far_behind * other_us) {
      return fmt::format("the selector chose {}, which takes {:.6g} us, {:.2f} times as long as {}",
                         decision.algorithm->name, chosen_us, chosen_us / other_us, other.algorithm->name);
    }
  }
  return "";
}

// The model of NCCL takes only regular calls, on the same GPUs of every node. This is the nearest such job.
timing::Scenario nccl_scenario(const Timer& timer) {
  const int nodes = timer.topology.nodes();
  const timing::JobShape job{nodes,
                             std::clamp(timer.layout.ranks / nodes, 1, timer.topology.gpus_per_node())};
  return {.library = timing::Library::nccl,
          .job = job,
          .call = {.collective = regular_form(timer.call.collective),
                   .type = timer.call.type,
                   .root = timer.call.root % job.ranks(),
                   .shift = timer.call.shift}};
}

std::string nccl_failure(const Timer& timer, const std::optional<timing::LinkChange>& change) {
  if (timer.call.collective == Collective::barrier) return "";
  timing::Scenario scenario = nccl_scenario(timer);
  if (change) scenario.links = {*change};
  timing::Predictor predictor(timing::Model::uncalibrated(timer.topology), scenario);
  const std::uint64_t bytes = largest_block(timer.call) * size_of(timer.call.type) *
                              timing::blocks_in_size(timer.call.collective, scenario.job.ranks());
  const timing::Prediction once = predictor.predict(bytes);
  const timing::Prediction twice = predictor.predict(2 * bytes);
  const std::string claim =
      fmt::format("on {} nodes of {} GPUs{}, NCCL's {} takes {:.6g} us for {} bytes", scenario.job.nodes,
                  scenario.job.gpus_per_node, change ? describe_change(timer.topology, *change) : "",
                  once.algorithm, once.time_us, bytes);
  if (const double least_us = predictor.lower_bound_us(bytes); once.time_us < least_us * (1 - rounding))
    return fmt::format("{}, less than the {:.6g} us that links and hops allow", claim, least_us);
  if (twice.time_us >= least_doubled * once.time_us) return "";
  return fmt::format("{}, but its {} only {:.6g} us for twice as many", claim, twice.algorithm,
                     twice.time_us);
}

void check_timing(const JsonField& program, Testbed& testbed, Verdict& verdict) {
  program.allow_only({"case", "link", "speed"});
  const Case timed = read_case(program["case"], testbed);
  const double speed = program["speed"].number();
  if (!(speed > 0 && speed <= 1e6)) program["speed"].refuse("it must be above 0, and at most a million");
  const Timer timer(timed);
  const AlgorithmCollection& algorithms = testbed.options.algorithms();
  Call open = timer.call;
  open.algorithm.clear();
  const Decision decision =
      algorithms.decide({.call = open,
                         .layout = timer.layout,
                         .access = timer.access,
                         .has_switch = timer.access != PeerAccess::messages &&
                                       timing::offers_switch(timer.topology, timer.layout)});
  const SharedAlgorithm named =
      timer.call.algorithm.empty() ? decision.algorithm : algorithms.find(timer.call.algorithm);
  const std::uint64_t link = program["link"].size();
  std::string failure;
  try {
    failure = link_failure(timer, *named, link, speed);
    if (failure.empty()) failure = choice_failure(timer, decision);
    if (failure.empty()) failure = nccl_failure(timer, std::nullopt);
    if (const std::optional<LinkId> changed = timer.used_link(link); changed && failure.empty())
      failure = nccl_failure(timer, timing::LinkChange{*changed, speed});
  } catch (const Error& error) {
    if (error.lacks_algorithm()) throw;
    failure = fmt::format("it can't be simulated: {}", error.what());
  }
  verdict.ran = true;
  if (!failure.empty())
    verdict.failure = fmt::format("{} on {} ranks: {}", describe(timer.call), timed.ranks, failure);
}

std::vector<Json> smaller_timings(const JsonField& program) {
  std::vector<Json> smaller;
  for (const Case& timed : smaller_cases(harness::case_from_json(program["case"])))
    smaller.push_back(timing_to_json(timed, program["link"].size(), program["speed"].number()));
  return smaller;
}

}  // namespace

Family timing_family() {
  const auto suits = [](const Scope& scope) {
    return std::count(scope.subjects.begin(), scope.subjects.end(), Subject::emu) > 0;
  };
  return {"timing",
          "the simulator's bounds, and the selector's choices",
          3,
          suits,
          draw_timing,
          check_timing,
          smaller_timings};
}

}  // namespace lockstep::fuzz
