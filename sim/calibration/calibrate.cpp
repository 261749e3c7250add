#include "calibration/calibrate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "calibration/guess_topology.h"
#include "calibration/nccl_model.h"
#include "calibration/nccl_setup.h"
#include "calibration/predict.h"
#include "calibration/robust_fit.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr double least_evidence = 0.4;
constexpr int most_ranks_to_fit_plans = 256;

constexpr std::size_t kept_setups = 3;
constexpr std::size_t variant_count = 64;

// A fit takes its points' errors to be independent, but the formulas miss neighbouring sizes alike. So a
// setup that happens to cover for one such miss seems to have far more evidence than it has.
constexpr double weight_of_evidence = 0.3;

std::vector<Parameter> parameters_of(Library library) {
  std::vector<Parameter> parameters;
  for (const ParameterInfo& info : all_parameters()) {
    if ((info.parameter >= Parameter::own_launch_us) == (library == Library::lockstep))
      parameters.push_back(info.parameter);
  }
  return parameters;
}

Model first_guess(const Measurements& measurements, const Topology& topology) {
  Model model = Model::uncalibrated(topology);
  model.library = measurements.library;
  model.nccl = measurements.forced;
  model.gpus_per_thread = max_node_gpus;
  for (const Measurement& point : measurements.points) {
    model.gpus_per_thread = std::min(model.gpus_per_thread, point.job.gpus_per_thread);
    if (point.job.gpus_per_node > topology.gpus_per_node()) {
      refuse("{}: the run has {} GPUs on a node, but the topology has {}", point.place,
             point.job.gpus_per_node, topology.gpus_per_node());
    }
    if (model.library == Library::lockstep && point.job.ranks() > most_ranks_to_fit_plans)
      refuse("{}: the limit for fitting Lockstep's own plans is {} ranks", point.place,
             most_ranks_to_fit_plans);
  }
  return model;
}

// One for each point. A table's points come one after another.
std::vector<NcclShape> shapes_of(const Topology& topology, const Hardware& hardware,
                                 std::span<const Measurement> points) {
  std::vector<NcclShape> shapes;
  for (const Measurement& point : points) {
    if (!shapes.empty() && shapes.back().job == point.job && shapes.back().collective == point.collective) {
      shapes.push_back(shapes.back());
    } else {
      shapes.push_back(NcclShape::of(topology.with_nodes(point.job.nodes), hardware, point.job,
                                     {.collective = point.collective}));
    }
  }
  return shapes;
}

// Nothing if the settings can't run one of the points.
std::optional<std::vector<NcclCall>> calls_for(const NcclSettings& settings, const Hardware& hardware,
                                               std::span<const NcclShape> shapes,
                                               std::span<const Measurement> points) {
  std::vector<NcclCall> calls;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto bytes = static_cast<double>(points[i].bytes);
    const auto choice = choose_as_nccl(hardware, settings, shapes[i], bytes);
    if (!choice) return std::nullopt;
    calls.push_back({.shape = shapes[i], .bytes = bytes, .choice = *choice, .back_to_back = true});
  }
  return calls;
}

// A size that was measured again and again counts once, at its median.
std::vector<Measurement> without_repeats(std::span<const Measurement> points) {
  std::map<std::tuple<int, int, int, Collective, std::uint64_t>, std::vector<const Measurement*>> repeats;
  for (const Measurement& point : points) {
    const JobShape& job = point.job;
    repeats[{job.nodes, job.gpus_per_node, job.gpus_per_thread, point.collective, point.bytes}].push_back(
        &point);
  }
  std::vector<Measurement> medians;
  medians.reserve(repeats.size());
  for (auto& [key, same] : repeats) {
    std::sort(same.begin(), same.end(), [](auto* a, auto* b) { return a->time_us < b->time_us; });
    medians.push_back(*same[(same.size() - 1) / 2]);
  }
  return medians;
}

class Search {
  using Outcome = std::pair<double, std::vector<NcclChoice>>;  // The NICs' speed, and each point's choice.

  // Setups with one outcome share a fit, and the likeliest stands for all.
  struct Trial {
    double cost() const { return fit.cost * weight_of_evidence + setup_cost; }

    Outcome outcome;
    Fit fit;
    Setup setup;
    double setup_cost;
  };

 public:
  Search(const Measurements& measurements, const std::vector<GuessedTopology>& topologies)
      : points_(without_repeats(measurements.points)) {
    for (const Measurement& point : points_) problem_.measured_us.push_back(point.time_us);
    for (const auto& [topology, cost] : topologies) {
      topology_costs_.push_back(cost);
      guesses_.push_back(first_guess(measurements, topology));
      hardware_.push_back(Hardware::of(topology));
      if (measurements.library == Library::nccl)
        shapes_.push_back(shapes_of(topology, hardware_.back(), points_));
    }
  }

  Calibration run() {
    if (guesses_[0].library == Library::lockstep) return result(guesses_[0], fit_plans(guesses_[0]));
    consider({});
    // Tries every single change to the best few setups, until those stay the best.
    std::set<Setup> varied;
    for (std::size_t place = 0; place < std::min(kept_setups, trials_.size());) {
      const Setup centre = trials_[place++].setup;
      if (!varied.insert(centre).second) continue;
      for (const Setup& setup : centre.single_changes(static_cast<int>(guesses_.size()))) consider(setup);
      std::sort(trials_.begin(), trials_.end(), [](auto& a, auto& b) { return a.cost() < b.cost(); });
      place = 0;
    }
    if (trials_.empty())
      refuse("the logs' NCCL_ALGO and NCCL_PROTO leave no algorithm for some of their tests");
    Model model = guesses_[trials_[0].setup.topology];
    trials_[0].setup.apply(model.nccl);
    model.variants = variants();
    return result(std::move(model), trials_[0].fit);
  }

 private:
  // Each setup gets its share by how likely it is. The trials must be in order.
  std::vector<Variant> variants() const {
    const Trial& best = trials_[0];
    const auto odds_of = [&](const Trial& trial) { return std::exp(best.cost() - trial.cost()); };
    double total = 0;
    for (const Trial& trial : trials_) total += odds_of(trial);
    std::vector<Variant> drawn;
    double so_far = 0;
    for (const Trial& trial : trials_) {
      so_far += odds_of(trial);
      const std::size_t count = std::lround(so_far / total * variant_count) - drawn.size();
      if (count == 0) continue;
      Variant variant{guesses_[0].nccl,
                      hardware_[trial.setup.topology].nic_gbs / hardware_[best.setup.topology].nic_gbs};
      trial.setup.apply(variant.nccl);
      for (const Values& factors : trial.fit.draw(count, drawn.size())) {
        for (int own = 0; own < parameter_count; ++own) {
          const double factor = factors.all[own] * trial.fit.values.all[own] / best.fit.values.all[own];
          variant.factors.all[own] =
              std::clamp(std::round(1e3 * factor), 1.0, 1e6) / 1e3;  // For a short file.
        }
        drawn.push_back(variant);
      }
    }
    return drawn;
  }

  Calibration result(Model model, const Fit& fit) const {
    model.values = fit.values;
    std::vector<FittedPoint> fitted;
    for (const Comparison& it : compare(model, points_))
      fitted.push_back(
          {it.measured.job, it.measured.collective, it.measured.bytes, it.measured.time_us, it.predicted_us});
    model.points = std::move(fitted);
    Calibration calibration{std::move(model), fit.uncertainty};
    for (const Parameter parameter : parameters_of(calibration.model.library))
      (fit.evidence[parameter] >= least_evidence ? calibration.fitted : calibration.assumed)
          .push_back(parameter);
    return calibration;
  }

  void consider(const Setup& setup) {
    if (!tried_.insert(setup).second) return;
    const Model& guess = guesses_[setup.topology];
    const Hardware& hardware = hardware_[setup.topology];
    NcclSettings settings = guess.nccl;
    const double setup_cost = topology_costs_[setup.topology] + setup.apply(settings);
    const auto calls = calls_for(settings, hardware, shapes_[setup.topology], points_);
    if (!calls) return;
    Outcome outcome{hardware.nic_gbs, {}};
    for (const NcclCall& call : *calls) outcome.second.push_back(call.choice);
    const auto same =
        std::find_if(trials_.begin(), trials_.end(), [&](auto& it) { return it.outcome == outcome; });
    if (same == trials_.end()) {
      trials_.push_back({std::move(outcome), fit_nccl(guess.values, hardware, *calls), setup, setup_cost});
    } else if (setup_cost < same->setup_cost) {
      same->setup = setup;
      same->setup_cost = setup_cost;
    }
  }

  Fit fit_nccl(const Values& usual, const Hardware& hardware, std::span<const NcclCall> calls) {
    problem_.usual = usual;
    problem_.inputs.clear();
    for (const NcclCall& call : calls) problem_.inputs.push_back(nccl_time(hardware, usual, call).inputs);
    problem_.predict = [&](const Values& values, std::span<const int> points, std::span<double> times_us) {
      for (const int i : points) times_us[i] = nccl_time(hardware, values, calls[i]).time_us;
    };
    return robust_fit(problem_);
  }

  Fit fit_plans(Model model) {
    problem_.usual = model.values;
    ParameterSet own;
    for (const Parameter parameter : parameters_of(model.library)) own.set(static_cast<int>(parameter));
    problem_.inputs.assign(points_.size(), own);
    problem_.predict = [&](const Values& values, std::span<const int> points, std::span<double> times_us) {
      if (points.empty()) return;
      model.values = values;
      const std::vector<Comparison> predictions = compare(model, points_);
      for (const int i : points) times_us[i] = predictions[i].predicted_us;
    };
    return robust_fit(problem_);
  }

  std::vector<Measurement> points_;
  FitProblem problem_;
  std::vector<Model> guesses_;  // By topology, as are the next three.
  std::vector<double> topology_costs_;
  std::vector<Hardware> hardware_;
  std::vector<std::vector<NcclShape>> shapes_;
  std::set<Setup> tried_;
  std::vector<Trial> trials_;
};

void note_assumptions(Calibration& calibration, const Measurements& measurements) {
  Model& model = calibration.model;
  const auto& points = measurements.points;
  const int domain_nodes = model.topology.network().nvlink_domain_nodes;
  const auto crosses_network = [&](const Measurement& point) { return point.job.nodes > domain_nodes; };
  if (std::none_of(points.begin(), points.end(), crosses_network)) {
    model.assumptions.emplace_back("No run crosses the network, so its bandwidth and latency are assumed.");
  } else if (std::all_of(points.begin(), points.end(), crosses_network)) {
    model.assumptions.emplace_back(
        "No run stays inside a node, so the links between GPUs are partly assumed.");
  }
  if (const std::string changes = describe_changes(measurements.forced, model.nccl); !changes.empty())
    model.assumptions.push_back(fmt::format("The curves fit best if NCCL had {}.", changes));
}

}  // namespace

Calibration calibrate(const Measurements& measurements, const std::optional<Topology>& topology) {
  if (measurements.points.empty()) refuse("there is no measurement to fit");
  Calibration calibration = Search(measurements, topology ? std::vector<GuessedTopology>{{*topology}}
                                                          : guess_topologies(measurements))
                                .run();
  note_assumptions(calibration, measurements);
  calibration.points = compare(calibration.model, measurements.points);
  const double limit = std::max(std::log(1.3), 6 * error_quantile(calibration.points, 0.5));
  for (Comparison& point : calibration.points) point.is_outlier = std::abs(std::log1p(point.error())) > limit;
  return calibration;
}

}  // namespace lockstep::timing
