// The shortcut for plans that are too many to simulate. The time is simulated on two smaller clusters, and is
// taken to go on growing as the algorithm's own estimate does: with the levels of a tree, say, or the ranks
// of a ring. The estimate's constants cancel, so only its shape counts.
#include <algorithm>
#include <bit>

#include "calibration/logs/benchmark_size.h"
#include "calibration/predict.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr double small_entries = 2e6;
constexpr double small_steps = 6e7;

// A number of NVLink domains that is no power of two stays so, and a partly filled one stays too.
int half_of(const Topology& topology) {
  const int domain_nodes = topology.network().nvlink_domain_nodes;
  const auto domains = static_cast<unsigned>(topology.nodes() / domain_nodes);
  unsigned half = (domains + 1) / 2;
  if (std::has_single_bit(half) && !std::has_single_bit(domains) && half > 2) --half;
  return static_cast<int>(half) * domain_nodes + topology.nodes() % domain_nodes;
}

// The link in the same place of a node or leaf that the smaller cluster has.
LinkId like_link(LinkId link, const Topology& large, const Topology& small) {
  const int node_links = small.nodes() * small.links_per_node();
  const int uplink = link - large.nodes() * large.links_per_node();
  return uplink < 0 ? link % node_links : node_links + uplink % (small.links() - node_links);
}

}  // namespace

// Both smaller clusters must cross the spine, as the large one does.
bool Predictor::can_halve_twice() const {
  const Network& network = topology_.network();
  return topology_.nodes() / 4 > std::max(network.nodes_per_leaf, network.nvlink_domain_nodes);
}

Predictor& Predictor::half_cluster() {
  if (half_) return *half_;
  Scenario scenario = scenario_;
  scenario.job.nodes = half_of(topology_);
  const int ranks = scenario.job.ranks();
  scenario.call.root %= ranks;
  for (Straggler& straggler : scenario.stragglers) straggler.rank %= ranks;
  const Topology small = topology_.with_nodes(scenario.job.nodes);
  for (LinkChange& change : scenario.links) change.link = like_link(change.link, topology_, small);
  half_ = std::make_unique<Predictor>(model_, std::move(scenario));
  return *half_;
}

Prediction Predictor::scale_up(const SharedAlgorithm& algorithm, const Call& call) {
  struct Sample {
    Prediction prediction;
    double estimate_us;
  };
  const auto sample = [&](Predictor& on, bool is_last_resort) {
    Call own = call;
    own.root = on.scenario_.call.root;
    if (const std::string why = obstacle(*algorithm, on.request_of(own)); !why.empty())
      throw TooLarge(fmt::format("{} is too large to simulate here, and does not apply to fewer nodes: {}",
                                 algorithm->name, why));
    on.conditions_.most_entries = is_last_resort ? Conditions().most_entries : small_entries;
    on.conditions_.most_steps = is_last_resort ? Conditions().most_steps : small_steps;
    return Sample{on.simulate(algorithm, own, {}), estimate_us(*algorithm, on.request_of(own))};
  };
  Predictor* nearer = &half_cluster();
  std::optional<Sample> near;
  while (!near) {
    try {
      near = sample(*nearer, !nearer->can_halve_twice());
    } catch (const TooLarge&) {
      if (!nearer->can_halve_twice()) throw;
      nearer = &nearer->half_cluster();
    }
  }
  const Sample far = sample(nearer->half_cluster(), true);
  const double wanted_us = estimate_us(*algorithm, request_of(call));
  const double step_us = near->estimate_us - far.estimate_us;
  Prediction prediction = near->prediction;
  prediction.time_us += step_us > 1e-6 * near->estimate_us
                            ? std::max(prediction.time_us - far.prediction.time_us, 0.0) *
                                  (wanted_us - near->estimate_us) / step_us
                            : wanted_us - near->estimate_us;
  const double growth = 1.0 * blocks_in_size(call.collective, scenario_.job.ranks()) /
                        blocks_in_size(call.collective, nearer->scenario_.job.ranks());
  for (LinkLoad& load : prediction.busiest) {
    load.bytes *= growth;
    load.busy_us *= growth;
    prediction.time_us = std::max(prediction.time_us, conditions_.costs.launch_us + load.busy_us);
    for (const LinkChange& change : scenario_.links) {
      if (load.name == nearer->topology_.link_name(like_link(change.link, topology_, nearer->topology_)))
        load.name = topology_.link_name(change.link);
    }
  }
  prediction.simulated_nodes = nearer->scenario_.job.nodes;
  return prediction;
}

}  // namespace lockstep::timing
