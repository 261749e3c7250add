#include "workload/replicas.h"

#include <algorithm>
#include <numeric>

namespace lockstep::workload {
namespace {

class ReplicaSurvey {
 public:
  ReplicaSurvey(const Transformer& model, const Training& training, const Cluster& cluster, Traffic& traffic)
      : model_(model), training_(training), traffic_(traffic) {
    for (const auto& [rank, delay_us] : cluster.stragglers) {
      StageRoutes& stage = ailing(rank);
      stage.delay_us = std::max(stage.delay_us, delay_us);
    }
    for (const auto& [rank, speed] : cluster.slow_gpus) {
      StageRoutes& stage = ailing(rank);
      if (speed < stage.speed) stage = {rank, speed, stage.delay_us};
    }
    for (int stage = 0; stage < training.pp; ++stage) add_phases(stage);
  }

  Replicas choose(std::size_t most) {
    std::vector<std::vector<double>> costs;
    costs.reserve(replicas_);
    for (int replica = 0; replica < replicas_; ++replica) costs.push_back(costs_of(replica));
    std::vector<std::pair<double, int>> order;
    order.reserve(replicas_);
    for (int replica = 0; replica < replicas_; ++replica)
      order.emplace_back(-std::accumulate(costs[replica].begin(), costs[replica].end(), 0.0), replica);
    std::ranges::sort(order);
    Replicas chosen{.data = data_};
    std::vector<int> taken;
    for (const auto& entry : order) {
      const std::vector<double>& own = costs[entry.second];
      const auto is_no_faster = [&](int other) {
        return std::ranges::equal(own, costs[other],
                                  [](double one, double two) { return one <= two * (1 + 1e-9); });
      };
      if (std::ranges::any_of(taken, is_no_faster)) continue;
      if (taken.size() == most) {
        ++chosen.left_out;
        continue;
      }
      taken.push_back(entry.second);
      chosen.simulated.push_back(routes_of(entry.second));
    }
    return chosen;
  }

 private:
  // Its groups are in the order of their replicas.
  struct Phase {
    int stage;
    int StageRoutes::*route;
    int number;
    std::size_t groups_of_a_replica;
    double bytes;  // Roughly, in a step.
  };

  int rank_of(int stage, int data, int tensor) const {
    return (stage * training_.dp + data) * training_.tp + tensor;
  }

  StageRoutes& ailing(int rank) {
    const int data = rank / training_.tp;
    return ailing_.try_emplace({data % training_.dp / training_.ep, data / training_.dp}, StageRoutes{rank})
        .first->second;
  }

  StageRoutes state_of(int replica, int stage) const {
    const auto found = ailing_.find({replica, stage});
    return found != ailing_.end() ? found->second : StageRoutes{rank_of(stage, replica * training_.ep, 0)};
  }

  // A stage's groups of `size` ranks that are `stride` apart.
  std::vector<Group> groups_of(int stage, int stride, int size) const {
    std::vector<Group> groups;
    for (int block = rank_of(stage, 0, 0); block < rank_of(stage + 1, 0, 0); block += stride * size) {
      for (int first = block; first < block + stride; ++first) {
        Group& group = groups.emplace_back(size);
        for (int i = 0; i < size; ++i) group[i] = first + i * stride;
      }
    }
    return groups;
  }

  void add_phases(int stage) {
    const int tp = training_.tp, ep = training_.ep, last = training_.pp - 1;
    const double bytes = 2 * training_.tokens() * model_.hidden * training_.microbatches();
    const double layers = 1.0 * model_.layers() / training_.pp;
    const auto add = [&](int StageRoutes::*route, const Pattern& pattern, const std::vector<Group>& groups,
                         double sent) {
      phases_.push_back({stage, route, traffic_.add_phase(pattern, groups), groups.size() / replicas_, sent});
    };
    const auto add_messages = [&](int StageRoutes::*route, int to, double sent) {
      std::vector<Group> pairs = groups_of(stage, 1, 1);
      for (Group& pair : pairs) pair.push_back(pair[0] + rank_of(to - stage, 0, 0));
      add(route, {Pattern::Kind::message}, pairs, sent);
    };
    if (tp > 1) add(&StageRoutes::tensor, {}, groups_of(stage, 1, tp), 6 * layers * bytes);
    if (ep > 1) {
      const double routed = 2 * layers * model_.experts_per_token * bytes / tp;
      add(&StageRoutes::dispatch, {Pattern::Kind::dispatch, training_.expert_skew}, groups_of(stage, tp, ep),
          routed);
      add(&StageRoutes::combine, {Pattern::Kind::combine, training_.expert_skew}, groups_of(stage, tp, ep),
          routed);
    }
    if (stage < last) add_messages(&StageRoutes::forward, stage + 1, bytes / tp);
    if (stage > 0) add_messages(&StageRoutes::backward, stage - 1, bytes / tp);
    if (model_.ties_embeddings && last > 0 && stage % last == 0)
      add_messages(&StageRoutes::tied, last - stage, 2 * model_.embedding_weights() / tp);
    add_data_phases(stage);
  }

  // FSDP gathers and reduces on two streams at once.
  void add_data_phases(int stage) {
    DataRoutes& routes = data_.emplace_back();
    for (const int of_experts : {0, 1}) {
      const int spread = of_experts == 1 ? training_.ep : 1;
      if (training_.dp == spread || (of_experts == 1 && spread == 1)) continue;
      const std::vector<Group> groups = groups_of(stage, training_.tp * spread, training_.dp / spread);
      routes.gather[of_experts] = routes.reduce[of_experts] =
          traffic_.add_route(traffic_.add_phase({}, groups));
      if (training_.sharding == Sharding::full)
        routes.gather[of_experts] = traffic_.add_route(traffic_.add_phase({}, groups));
    }
  }

  // Roughly what each of its parts takes in a step.
  std::vector<double> costs_of(int replica) const {
    const double compute_us = 6 * model_.weights() * training_.batch * training_.sequence /
                              training_.ranks() / training_.tflops / 1e6;
    std::vector<double> costs_us;
    for (int stage = 0; stage < training_.pp; ++stage) {
      const StageRoutes state = state_of(replica, stage);
      costs_us.insert(costs_us.end(), {state.delay_us, compute_us * (1 / state.speed - 1)});
    }
    for (const Phase& phase : phases_)
      costs_us.push_back(phase.bytes * traffic_.us_per_byte(phase.number, replica * phase.groups_of_a_replica,
                                                            phase.groups_of_a_replica));
    return costs_us;
  }

  std::vector<StageRoutes> routes_of(int replica) {
    std::vector<StageRoutes> stages;
    stages.reserve(training_.pp);
    for (int stage = 0; stage < training_.pp; ++stage) stages.push_back(state_of(replica, stage));
    for (const Phase& phase : phases_)
      stages[phase.stage].*phase.route =
          traffic_.add_route(phase.number, replica * phase.groups_of_a_replica, phase.groups_of_a_replica);
    return stages;
  }

  const Transformer& model_;
  const Training& training_;
  Traffic& traffic_;
  int replicas_ = training_.dp / training_.ep;
  std::map<std::pair<int, int>, StageRoutes> ailing_;  // By replica and stage.
  std::vector<Phase> phases_;
  std::vector<DataRoutes> data_;
};

}  // namespace

Replicas Replicas::of(const Transformer& model, const Training& training, const Cluster& cluster,
                      std::size_t most, Traffic& traffic) {
  return ReplicaSurvey(model, training, cluster, traffic).choose(most);
}

}  // namespace lockstep::workload
