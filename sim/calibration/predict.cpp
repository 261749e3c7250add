#include "calibration/predict.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "calibration/logs/benchmark_size.h"
#include "timing/lower_bound.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr std::uint64_t largest_size = std::uint64_t{1} << 50;
constexpr double quick_entries = 8e6;
constexpr double quick_steps = 4e8;
constexpr double steepest_fall = 0.6;  // Of the time, when the bytes double.

Topology cluster_for(const Model& model, const JobShape& job) {
  const int most = model.topology.gpus_per_node();
  if (job.gpus_per_node < 1 || job.gpus_per_node > most)
    refuse("GPUs per node is {}; this machine's nodes have from 1 to {}", job.gpus_per_node, most);
  if (job.nodes < 1 || job.nodes > max_ranks / most)
    refuse("nodes is {}; it must be from 1 to {}, as the limit is 2^20 ranks", job.nodes, max_ranks / most);
  return model.topology.with_nodes(job.nodes);
}

std::vector<int> gpus_of(const Topology& topology, const JobShape& job) {
  std::vector<int> gpus;
  gpus.reserve(job.ranks());
  for (int rank = 0; rank < job.ranks(); ++rank)
    gpus.push_back(rank / job.gpus_per_node * topology.gpus_per_node() + rank % job.gpus_per_node);
  return gpus;
}

PeerAccess access_of(const Topology& topology, const Layout& layout, bool has_registered_buffers) {
  if (layout.nodes() > 1) return PeerAccess::messages;
  for (int from = 0; from < layout.ranks; ++from) {
    for (int to = 0; to < from; ++to) {
      if (!topology.can_access_peer(layout.gpu_of(from), layout.gpu_of(to))) return PeerAccess::messages;
    }
  }
  return has_registered_buffers ? PeerAccess::buffers : PeerAccess::scratch;
}

// The hops that some byte must take under one of NCCL's algorithms.
Chain least_chain(const NcclShape& shape, NcclAlgorithm algorithm) {
  if (algorithm == NcclAlgorithm::ring) {
    const int passes = shape.collective == Collective::all_reduce ? 2 : 1;
    return {passes * (shape.ranks - 1), passes * (shape.nodes - 1)};
  }
  if (algorithm == NcclAlgorithm::point_to_point) return {shape.ranks > 1 ? 1 : 0, shape.nodes > 1 ? 1 : 0};
  const int between_nodes = 2 * (std::bit_width<unsigned>(shape.nodes) - 1);
  return {between_nodes + (algorithm == NcclAlgorithm::tree ? 2 * (shape.gpus - 1) : 1), between_nodes};
}

const Straggler* latest_of(const std::vector<Straggler>& stragglers) {
  const auto latest = std::max_element(stragglers.begin(), stragglers.end(), [](auto& left, auto& right) {
    return left.delay_us < right.delay_us;
  });
  return latest == stragglers.end() ? nullptr : &*latest;
}

// What takes most of the time: a link, a straggler, the launch, or else the chain of steps.
std::string bottleneck_of(const Prediction& prediction, const std::vector<Straggler>& stragglers,
                          double launch_us) {
  const double half_us = prediction.time_us / 2;
  const Straggler* latest = latest_of(stragglers);
  if (latest != nullptr && latest->delay_us > half_us) return fmt::format("straggler, rank {}", latest->rank);
  if (launch_us > half_us || prediction.busiest.empty()) return "launch";
  const LinkLoad& link = prediction.busiest[0];
  const std::string load =
      fmt::format("{}, {:.0f}% busy", link.name, 100 * link.busy_us / prediction.time_us);
  return link.busy_us > half_us ? load : fmt::format("chain of steps ({})", load);
}

}  // namespace

Predictor::Predictor(const Model& model, Scenario scenario)
    : model_(model),
      scenario_(std::move(scenario)),
      topology_(cluster_for(model, scenario_.job)),
      conditions_{costs_of(model.values), scenario_.stragglers, scenario_.links, scenario_.takes_shortcuts} {
  const Call& call = scenario_.call;
  if (has_counts(call.collective))
    refuse("{} needs counts, which a sweep does not have; use {}", name(call.collective),
           name(regular_form(call.collective)));
  validate(call, scenario_.job.ranks());
  validate(conditions_, topology_, scenario_.job.ranks());
  if (scenario_.library == Library::lockstep) {
    layout_ = Layout::of(topology_, gpus_of(topology_, scenario_.job));
    access_ = access_of(topology_, layout_, scenario_.has_registered_buffers);
    has_switch_ = offers_switch(topology_, layout_);
    conditions_.stages_on_host = scenario_.stages_on_host;
    return;
  }
  if (call.collective == Collective::barrier) refuse("NCCL has no barrier");
  if (!call.algorithm.empty()) model_.nccl.force(call.algorithm);
  hardware_ = Hardware::of(topology_);
  shape_ = NcclShape::of(topology_, hardware_, scenario_.job, call);
  slow_nccl_links();
}

// NCCL gives its channels equal shares, so the slowest link of a kind sets the pace for all.
void Predictor::slow_nccl_links() {
  double local_speed = 1;
  double network_speed = 1;
  for (const auto& [id, speed] : scenario_.links) {
    if (speed == 0)
      refuse("NCCL's model does not go round dead links; give {} a speed above 0", topology_.link_name(id));
    const Link link = topology_.link(id);
    if (id >= topology_.nodes() * topology_.links_per_node()) {
      double& oversubscription = hardware_.network.oversubscription;
      oversubscription = std::max(oversubscription, topology_.network().oversubscription / speed);
    } else if (link.kind == LinkKind::nvlink || link.kind == LinkKind::xgmi) {
      local_speed = std::min(local_speed, speed);
    } else {
      network_speed = std::min(network_speed, speed * link.payload_gbs() / hardware_.nic_gbs);
      if (!hardware_.has_nvlink && link.kind != LinkKind::network) local_speed = std::min(local_speed, speed);
    }
  }
  for (const ParameterInfo& info : all_parameters()) {
    if (info.scale != nullptr)
      model_.values[info.parameter] *= info.scale == &Hardware::nic_gbs ? network_speed : local_speed;
  }
}

Call Predictor::call_of(std::uint64_t bytes) const {
  Call call = scenario_.call;
  const std::uint64_t row_bytes =
      blocks_in_size(call.collective, scenario_.job.ranks()) * size_of(call.type) * scenario_.count_multiple;
  call.count = (bytes + row_bytes - 1) / row_bytes * scenario_.count_multiple;
  return call;
}

std::vector<std::string> Predictor::algorithms_for(std::uint64_t bytes) const {
  std::vector<std::string> names;
  if (scenario_.library == Library::lockstep) {
    for (const Candidate& candidate : scenario_.algorithms.compare(request_of(call_of(bytes))).candidates) {
      if (candidate.obstacle.empty()) names.push_back(candidate.algorithm->name);
    }
    return names;
  }
  for (const char* name :
       {"ring/ll", "ring/ll128", "ring/simple", "tree/ll", "tree/ll128", "tree/simple", "nvls"}) {
    NcclSettings settings = model_.nccl;
    settings.force(name);
    const auto choice = choose_as_nccl(hardware_, settings, shape_, bytes);
    if (choice && choice->algorithm != NcclAlgorithm::point_to_point) names.emplace_back(name);
  }
  return names;
}

Prediction Predictor::predict(std::uint64_t bytes, const Observer& observer) {
  if (bytes > largest_size) refuse("a size of {} bytes is over the limit of 2^50", bytes);
  Prediction prediction =
      scenario_.library == Library::nccl ? predict_nccl(bytes) : predict_plans(bytes, observer);
  const Collective collective = scenario_.call.collective;
  prediction.bytes = bytes;
  if (!model_.points.empty() && model_.library == scenario_.library)
    prediction.extrapolation = Extrapolation::of(model_, scenario_.job, collective, bytes).text();
  prediction.bus_gbs = bus_gbs(collective, scenario_.job.ranks(),
                               collective == Collective::barrier ? 0 : bytes, prediction.time_us);
  return prediction;
}

double Predictor::lower_bound_us(std::uint64_t bytes) const {
  const std::vector<int> gpus = gpus_of(topology_, scenario_.job);
  Conditions conditions = conditions_;
  conditions.costs.local_speed = conditions.costs.network_speed = 1;
  // NCCL's model spreads the bytes evenly, so its blocks are not rounded up.
  Call call = call_of(bytes);
  if (scenario_.library == Library::lockstep)
    return timing::lower_bound_us(call, topology_, gpus, conditions);
  call.count = bytes / (blocks_in_size(call.collective, shape_.ranks) * size_of(call.type));
  return std::max(timing::lower_bound_us(call, topology_, gpus, conditions),
                  chain_bound_us(least_chain(shape_, nccl_call(bytes).choice.algorithm), topology_, gpus));
}

NcclCall Predictor::tuned_nccl_call(std::uint64_t bytes) const {
  const std::optional<NcclChoice> choice = choose_as_nccl(hardware_, model_.nccl, shape_, bytes);
  if (!choice) {
    refuse("NCCL can't run {} on this machine with the algorithms {} and the protocols {}",
           name(shape_.collective), model_.nccl.algorithm_list(), model_.nccl.protocol_list());
  }
  return {shape_, static_cast<double>(bytes), *choice, scenario_.as_benchmarked};
}

// NCCL's estimate and this model's times rest on different constants, so the estimate can keep a protocol
// long after the model has made it slow. Measured curves seldom have such cliffs. A size at the top of one
// takes the choice of twice its bytes, under which it is no slower than they are.
NcclCall Predictor::nccl_call(std::uint64_t bytes) const {
  if (scenario_.as_benchmarked || bytes == 0) return tuned_nccl_call(bytes);
  const auto time_us = [&](const NcclCall& call) {
    return nccl_time(hardware_, model_.values, call).time_us;
  };
  std::uint64_t size = bytes;
  while (size <= largest_size / 2) size *= 2;
  NcclCall call = tuned_nccl_call(size);
  while (size > bytes) {
    size /= 2;
    const NcclCall twice = std::exchange(call, tuned_nccl_call(size));
    if (call.choice != twice.choice && time_us(twice) < steepest_fall * time_us(call))
      call.choice = twice.choice;
  }
  return call;
}

// Scaled so that the model's own would be `time_us`.
std::vector<double> Predictor::variants_us(const NcclCall& call, double time_us) const {
  std::vector<double> times_us;
  const double scale = time_us / nccl_time(hardware_, model_.values, call).time_us;
  for (const Variant& variant : model_.variants) {
    NcclCall varied = call;
    if (scenario_.call.algorithm.empty() && (variant.nccl != model_.nccl || variant.nic_factor != 1)) {
      Hardware hardware = hardware_;
      hardware.nic_gbs *= variant.nic_factor;
      varied.choice = choose_as_nccl(hardware, variant.nccl, shape_, call.bytes).value_or(call.choice);
    }
    Values values = model_.values;
    for (int own = 0; own < parameter_count; ++own) values.all[own] *= variant.factors.all[own];
    times_us.push_back(scale * nccl_time(hardware_, values, varied).time_us);
  }
  return times_us;
}

// A straggler's delay is given, so it is not in doubt.
void Predictor::add_range(Prediction& prediction, std::uint64_t bytes,
                          std::span<const double> variants_us) const {
  const Straggler* latest = latest_of(scenario_.stragglers);
  const double delay_us = latest != nullptr && latest->delay_us < prediction.time_us ? latest->delay_us : 0;
  const double own_us = prediction.time_us - delay_us;
  const double busy_us = prediction.busiest.empty() ? 0 : prediction.busiest[0].busy_us;
  const Range range = range_of(model_, {scenario_.library, scenario_.job, scenario_.call.collective, bytes,
                                        own_us, busy_us / own_us, variants_us});
  prediction.range = {delay_us + range.low_us, delay_us + range.high_us};
}

Prediction Predictor::predict_nccl(std::uint64_t bytes) const {
  const NcclCall call = nccl_call(bytes);
  NcclTime time = nccl_time(hardware_, model_.values, call);
  // The rates are scaled by kind of link, which can miss what one slowed link has to carry.
  if (!scenario_.links.empty()) time.time_us = std::max(time.time_us, lower_bound_us(bytes));
  const Straggler* latest = latest_of(scenario_.stragglers);
  Prediction prediction{.time_us = time.time_us + (latest != nullptr ? latest->delay_us : 0),
                        .algorithm = call.choice.name()};
  if (time.network_us > 0)
    prediction.busiest.push_back({"network", 0, std::min(time.network_us, time.time_us)});
  if (time.local_us > 0) {
    prediction.busiest.insert(
        time.local_us > time.network_us ? prediction.busiest.begin() : prediction.busiest.end(),
        {"links between GPUs", 0, std::min(time.local_us, time.time_us)});
  }
  prediction.bottleneck = bottleneck_of(prediction, scenario_.stragglers, time.launch_us);
  add_range(prediction, bytes, variants_us(call, time.time_us));
  return prediction;
}

Prediction Predictor::simulate(const SharedAlgorithm& algorithm, const Call& call, const Observer& observer) {
  if (algorithm->name == too_large_) throw TooLarge(too_large_ + " is too large to simulate here");
  if (!simulated_ || algorithm->name != simulated_->name) {
    simulated_.reset();
    simulator_.reset();  // First, as each can take gigabytes.
    try {
      simulator_ = std::make_unique<Simulator>(*algorithm, request_of(call), topology_, conditions_);
    } catch (const TooLarge&) {
      too_large_ = algorithm->name;
      throw;
    }
    simulated_ = algorithm;
  }
  Simulation simulation = simulator_->run(call.count, observer);
  return {.time_us = simulation.time_us,
          .algorithm = algorithm->name,
          .busiest = std::move(simulation.busiest),
          .simulated_ranks = simulation.simulated_ranks};
}

Prediction Predictor::predict_plans(std::uint64_t bytes, const Observer& observer) {
  const Call call = call_of(bytes);
  const SharedAlgorithm algorithm = choose(call);
  const bool may_scale = scenario_.takes_shortcuts && !observer && algorithm->estimate_us;
  const Conditions hard;
  conditions_.most_entries = may_scale && can_halve_twice() ? quick_entries : hard.most_entries;
  conditions_.most_steps = may_scale && can_halve_twice() ? quick_steps : hard.most_steps;
  Prediction prediction;
  try {
    prediction = simulate(algorithm, call, observer);
  } catch (const TooLarge&) {
    if (!may_scale || !can_halve_twice()) throw;
    prediction = scale_up(algorithm, call);
  }
  prediction.bottleneck = bottleneck_of(prediction, scenario_.stragglers, conditions_.costs.launch_us);
  add_range(prediction, bytes, {});
  return prediction;
}

}  // namespace lockstep::timing
