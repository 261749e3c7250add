// A sweep over sizes on a modelled machine, for either library.
#pragma once

#include <memory>

#include "calibration/model.h"
#include "calibration/nccl_model.h"
#include "calibration/range.h"
#include "lockstep/collection.h"
#include "timing/simulator.h"

namespace lockstep::timing {

struct Scenario {
  Library library = Library::lockstep;
  JobShape job;
  Call call;  // Without its count. For NCCL, `algorithm` is a choice such as "tree" or "ring/ll128".
  std::vector<Straggler> stragglers;
  std::vector<LinkChange> links;
  bool takes_shortcuts = true;  // Symmetry, and scaling up from smaller clusters.
  AlgorithmCollection algorithms;
  // For NCCL, as nccl-tests sees it: the time between calls in a row, and the cliffs of its own choices.
  bool as_benchmarked = false;
  // For the library's own plans. Ranks reach each other's buffers only if those are registered, or in one
  // process.
  bool has_registered_buffers = false;
  bool stages_on_host = false;  // As where NICs can't reach GPU memory.
  // What a plan file may need.
  Placement placement = Placement::any;
  std::uint64_t count_multiple = 1;
};

struct Prediction {
  std::uint64_t bytes = 0;  // As asked for: nccl-tests' size column.
  double time_us = 0;
  double bus_gbs = 0;
  std::string algorithm;
  std::string bottleneck;
  std::vector<LinkLoad> busiest;
  int simulated_ranks = 0;  // 0 for NCCL, whose model is in closed form.
  int simulated_nodes = 0;  // If the time is carried on from a smaller cluster's, that one's nodes.
  Range range;
  std::string extrapolation;  // Beyond what the model was fitted to, or "" if it was not.
};

class Predictor {
 public:
  Predictor(const Model& model, Scenario scenario);  // An Error says what is wrong with the scenario.

  Prediction predict(std::uint64_t bytes, const Observer& observer = {});

  std::vector<std::string> algorithms_for(std::uint64_t bytes) const;  // Those that apply.

  // What the links' bandwidth allows any algorithm, and for NCCL what their latency allows its choice. It is
  // for one call alone, and its cost grows with the square of the ranks.
  double lower_bound_us(std::uint64_t bytes) const;

  // The rest is for the library's own plans.
  Call call_of(std::uint64_t bytes) const;  // Blocks are rounded up to whole elements.
  Request request_of(const Call& call) const {
    return {.call = call,
            .layout = layout_,
            .access = access_,
            .placement = scenario_.placement,
            .has_switch = has_switch_};
  }
  SharedAlgorithm choose(const Call& call) const {
    return scenario_.algorithms.decide(request_of(call)).algorithm;
  }

 private:
  NcclCall tuned_nccl_call(std::uint64_t bytes) const;
  NcclCall nccl_call(std::uint64_t bytes) const;
  Prediction predict_nccl(std::uint64_t bytes) const;
  Prediction predict_plans(std::uint64_t bytes, const Observer& observer);
  Prediction simulate(const SharedAlgorithm& algorithm, const Call& call, const Observer& observer);
  Prediction scale_up(const SharedAlgorithm& algorithm, const Call& call);
  bool can_halve_twice() const;
  Predictor& half_cluster();
  std::vector<double> variants_us(const NcclCall& call, double time_us) const;
  void add_range(Prediction& prediction, std::uint64_t bytes, std::span<const double> variants_us) const;
  void slow_nccl_links();

  Model model_;
  Scenario scenario_;
  Topology topology_;
  Conditions conditions_;
  Hardware hardware_;
  NcclShape shape_;
  Layout layout_;
  PeerAccess access_ = PeerAccess::messages;
  bool has_switch_ = false;
  SharedAlgorithm simulated_;  // The algorithm of `simulator_`, which is kept from size to size.
  std::unique_ptr<Simulator> simulator_;
  std::string too_large_;  // The last algorithm whose graph was.
  std::unique_ptr<Predictor> half_;
};

}  // namespace lockstep::timing
