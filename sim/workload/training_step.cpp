#include "workload/training_step.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "vocabulary/fail.h"
#include "workload/replicas.h"

namespace lockstep::workload {
namespace {

constexpr double bucket_weights = 40e6;  // Megatron's.
constexpr double max_layer_passes = 5e5;
constexpr double affordable_tasks = 3e6;
constexpr double tasks_of_a_layer = 24;  // At most, for a microbatch, without experts or recomputation.

using Frontier = std::vector<TaskId>;  // What a GPU's next operation waits for.

std::uint64_t whole_bytes(double bytes) {
  return static_cast<std::uint64_t>(std::clamp(std::ceil(bytes), 1.0, 1e18));
}

struct Job {
  TaskId add_after(const Frontier& earlier, const Task& task) {
    const TaskId id = tasks.graph.add(task);
    for (const TaskId other : earlier) tasks.graph.order(other, id);
    return id;
  }

  Task call(std::uint16_t track, int route, Activity activity, Collective collective, double bytes) {
    return {.transfer = traffic.transfer(route, activity, collective, whole_bytes(bytes)),
            .label = tasks.graph.label(collective == Collective::send_recv ? "send" : name(collective)),
            .track = track,
            .activity = activity};
  }

  const Transformer& model;
  const Training& training;
  Traffic& traffic;
  StepTasks tasks;
};

// A stream of one stage's data-parallel calls. Every replica asks for the same ones in the same order, and
// each call waits for all of them.
class DataStream {
 public:
  DataStream(Job& job, const std::array<int, 2>& routes, Collective collective, Track track)
      : job_(job), routes_(routes), collective_(collective), track_(std::move(track)) {}

  void start_replica() { next_ = 0; }
  TaskId last() const { return calls_.empty() ? no_task : calls_.back().second; }

  TaskId join(const Frontier& ready, double weights, double expert_weights) {
    if (next_ == calls_.size()) add(weights, expert_weights);
    for (const TaskId task : ready) job_.tasks.graph.order(task, calls_[next_].first);
    return calls_[next_++].second;
  }

 private:
  void add(double weights, double expert_weights) {
    if (calls_.empty()) number_ = job_.tasks.graph.add_track(track_);
    const double bytes =
        collective_ == Collective::all_gather ? 2.0 : static_cast<double>(size_of(job_.training.gradients));
    const std::array<double, 2> parts = job_.training.ep > 1 ? std::array{weights, expert_weights}
                                                             : std::array{weights + expert_weights, 0.0};
    const TaskId first = job_.add_after({last()}, {.track = number_, .activity = Activity::dp});
    TaskId task = first;
    for (const int i : {0, 1}) {
      if (routes_[i] >= 0 && parts[i] > 0)
        task = job_.add_after({task},
                              job_.call(number_, routes_[i], Activity::dp, collective_, parts[i] * bytes));
    }
    calls_.emplace_back(first, task);
  }

  Job& job_;
  std::array<int, 2> routes_;
  Collective collective_;
  Track track_;
  std::uint16_t number_ = 0;
  std::vector<std::pair<TaskId, TaskId>> calls_;  // The first and last task of each.
  std::size_t next_ = 0;
};

struct Bucket {
  std::size_t first_unit;
  double weights = 0;
  double expert_weights = 0;
};

// In the order of the backward pass.
std::vector<Bucket> buckets_of(const std::vector<Unit>& units) {
  std::vector<Bucket> buckets;
  for (std::size_t unit = units.size(); unit-- > 0;) {
    if (buckets.empty() || buckets.back().weights + buckets.back().expert_weights >= bucket_weights)
      buckets.push_back({unit});
    buckets.back() = {unit, buckets.back().weights + units[unit].weights,
                      buckets.back().expert_weights + units[unit].expert_weights};
  }
  return buckets;
}

struct Stage {
  std::vector<Unit> units;
  std::vector<Bucket> buckets;
  DataStream gathers;
  DataStream reductions;
};

// One replica's GPUs of one stage, which all do the same.
class Worker {
 public:
  Worker(Job& job, Stage& stage, int number, const StageRoutes& routes)
      : job_(job), stage_(stage), routes_(routes) {
    const auto track = [&](std::string_view name) {
      return job.tasks.graph.add_track({routes.rank, number, std::string(name)});
    };
    compute_track_ = track("compute");
    call_track_ = track("calls");
    after_ = {job.add_after({}, {.duration_us = routes.delay_us, .track = compute_track_})};
    const double bytes = hidden_bytes_ / training_.tp;
    for (std::int64_t i = 0; i < training_.microbatches(); ++i) {
      if (routes.forward >= 0) sent_forward.push_back(job.add_after({}, message(routes.forward, bytes)));
      if (routes.backward >= 0) sent_backward.push_back(job.add_after({}, message(routes.backward, bytes)));
    }
  }

  // 1F1B. The neighbours are null at the pipeline's ends.
  void run(const Worker* before, const Worker* next, int later_stages) {
    stage_.gathers.start_replica();
    stage_.reductions.start_replica();
    started_ = after_;
    const std::int64_t count = training_.microbatches();
    const std::int64_t lead = std::min<std::int64_t>(later_stages, count);
    for (std::int64_t i = 0; i < count + lead; ++i) {
      if (i < count) forward(i, before);
      if (i >= lead) backward(i - lead, next);
    }
    after_.push_back(stage_.reductions.last());
  }

  // The first and the last stage each have a copy of a tied embedding, whose gradients they add up at the
  // end.
  TaskId send_tied(const Worker& other) {
    Frontier both = after_;
    both.insert(both.end(), other.after_.begin(), other.after_.end());
    const double bytes =
        job_.model.embedding_weights() / training_.tp * static_cast<double>(size_of(training_.gradients));
    return job_.add_after(both, message(routes_.tied, bytes));
  }

  const Frontier& last() const { return after_; }

  std::vector<TaskId> sent_forward, sent_backward;  // By microbatch.

 private:
  Task message(int route, double bytes) {
    return job_.call(call_track_, route, Activity::pp, Collective::send_recv, bytes);
  }

  Task computation(double flops) const {
    return {.duration_us = flops / training_.tflops / 1e6 / routes_.speed,
            .label = label_,
            .track = compute_track_,
            .activity = Activity::compute};
  }
  void then(const Task& task) { after_ = {job_.add_after(after_, task)}; }

  void tensor_call(Collective collective, double copies = 1) {
    if (routes_.tensor >= 0)
      then(job_.call(call_track_, routes_.tensor, Activity::tp, collective, copies * hidden_bytes_));
  }
  void tensor_call_beside(Collective collective, double flops) {
    if (routes_.tensor < 0) return then(computation(flops));
    after_ = {job_.add_after(after_,
                             job_.call(call_track_, routes_.tensor, Activity::tp, collective, hidden_bytes_)),
              job_.add_after(after_, computation(flops))};
  }

  // The backward pass sends gradients the way that the forward pass sent tokens.
  void run_experts(double flops) {
    const auto exchange = [&](int route) {
      if (route >= 0)
        then(job_.call(call_track_, route, Activity::ep, Collective::all_to_all,
                       job_.model.experts_per_token * hidden_bytes_ / training_.tp));
    };
    const double copies = job_.model.experts_per_token * training_.expert_skew;
    exchange(routes_.dispatch);
    tensor_call(Collective::all_gather, copies);
    then(computation(flops));
    tensor_call(Collective::reduce_scatter, copies);
    exchange(routes_.combine);
  }

  void run_forward(const Unit& unit) {
    for (const Block& block : unit.blocks) {
      if (block.is_routed) {
        run_experts(block.flops);
        continue;
      }
      if (block.gathers && training_.splits_sequences) tensor_call(Collective::all_gather);
      then(computation(block.flops));
      if (block.reduces) tensor_call(reduction_);
    }
  }

  // Each product has two gradients, of its input and of its weights. The first product's hide a call each.
  void run_backward(const Block& block) {
    if (block.is_routed) return run_experts(2 * block.flops);
    const bool splits = training_.splits_sequences;
    if (block.reduces && splits) tensor_call(Collective::all_gather);
    then(computation(2 * block.flops - (splits ? 2 : 1) * block.first_flops));
    if (!block.gathers) return;
    if (splits) tensor_call_beside(Collective::all_gather, block.first_flops);
    tensor_call_beside(reduction_, block.first_flops);
  }

  // FSDP asks for a unit's weights as the unit before it starts.
  void gather_unit(const Unit& unit) {
    if (training_.dp == 1 || training_.sharding != Sharding::full || std::exchange(gathered_, &unit) == &unit)
      return;
    after_.push_back(stage_.gathers.join(started_, unit.weights, unit.expert_weights));
    started_ = after_;
  }

  // The optimizer's shards are gathered bucket after bucket, from the start of the step.
  std::map<std::size_t, TaskId> gather_buckets() {
    std::map<std::size_t, TaskId> by_unit;
    if (training_.dp == 1 || training_.sharding != Sharding::optimizer) return by_unit;
    for (auto bucket = stage_.buckets.rbegin(); bucket != stage_.buckets.rend(); ++bucket)
      by_unit[bucket->first_unit] = stage_.gathers.join(started_, bucket->weights, bucket->expert_weights);
    return by_unit;
  }

  void send(TaskId message) {
    for (const TaskId task : after_) job_.tasks.graph.order(task, message);
    after_ = {message};
  }

  void forward(std::int64_t microbatch, const Worker* before) {
    label_ = job_.tasks.graph.label(fmt::format("forward {}", microbatch));
    const std::map<std::size_t, TaskId> gathered =
        microbatch == 0 ? gather_buckets() : std::map<std::size_t, TaskId>();
    if (before != nullptr) after_.push_back(before->sent_forward[microbatch]);
    for (std::size_t i = 0; i < stage_.units.size(); ++i) {
      if (gathered.contains(i)) after_.push_back(gathered.at(i));
      gather_unit(stage_.units[i]);
      run_forward(stage_.units[i]);
    }
    if (!sent_forward.empty()) send(sent_forward[microbatch]);
  }

  void backward(std::int64_t microbatch, const Worker* next) {
    label_ = job_.tasks.graph.label(fmt::format("backward {}", microbatch));
    if (next != nullptr) after_.push_back(next->sent_backward[microbatch]);
    auto bucket = stage_.buckets.begin();
    for (std::size_t i = stage_.units.size(); i-- > 0;) {
      const Unit& unit = stage_.units[i];
      gather_unit(unit);
      if (training_.recomputes && unit.is_layer) run_forward(unit);
      for (auto block = unit.blocks.rbegin(); block != unit.blocks.rend(); ++block) run_backward(*block);
      if (training_.dp == 1) continue;
      if (training_.sharding == Sharding::full) {
        stage_.reductions.join(after_, unit.weights, unit.expert_weights);
      } else if (microbatch + 1 == training_.microbatches() && bucket->first_unit == i) {
        stage_.reductions.join(after_, bucket->weights, bucket->expert_weights);
        ++bucket;
      }
    }
    if (!sent_backward.empty()) send(sent_backward[microbatch]);
  }

  Job& job_;
  Stage& stage_;
  const StageRoutes& routes_;
  const Training& training_ = job_.training;
  double hidden_bytes_ = 2 * training_.tokens() * job_.model.hidden;
  Collective reduction_ = training_.splits_sequences ? Collective::reduce_scatter : Collective::all_reduce;
  std::uint16_t compute_track_ = 0;
  std::uint16_t call_track_ = 0;
  std::uint32_t label_ = 0;
  Frontier after_;
  Frontier started_;  // What the last unit that FSDP gathered waited for.
  const Unit* gathered_ = nullptr;
};

// Returns the replica's last tasks.
Frontier add_replica(Job& job, std::vector<Stage>& stages, const std::vector<StageRoutes>& routes) {
  const int count = job.training.pp;
  std::vector<Worker> workers;
  workers.reserve(count);
  for (int i = 0; i < count; ++i) workers.emplace_back(job, stages[i], i, routes[i]);
  Frontier last;
  for (int i = 0; i < count; ++i) {
    workers[i].run(i > 0 ? &workers[i - 1] : nullptr, i + 1 < count ? &workers[i + 1] : nullptr,
                   count - 1 - i);
    last.insert(last.end(), workers[i].last().begin(), workers[i].last().end());
  }
  if (routes[0].tied >= 0)
    last.insert(last.end(),
                {workers.front().send_tied(workers.back()), workers.back().send_tied(workers.front())});
  return last;
}

}  // namespace

Step simulate_training(const Transformer& model, const Training& training, const Cluster& cluster,
                       CallTimes& times, const Detail& detail) {
  if (const std::string why = misfit(model, training); !why.empty()) refuse("{}", why);
  if (training.ranks() != cluster.ranks())
    refuse("the layout has {} ranks, but the cluster has {}", training.ranks(), cluster.ranks());
  cluster.validate();
  const double layer_passes = 1.0 * (model.layers() + training.pp) * training.microbatches();
  if (layer_passes > max_layer_passes) {
    refuse(
        "a pipeline would take {} microbatches through {} layers, and the limit is {:.0f} such passes; give "
        "a smaller "
        "--batch, or a larger --microbatch",
        training.microbatches(), model.layers(), max_layer_passes);
  }
  Traffic traffic(cluster, times);
  const auto most =
      static_cast<std::size_t>(std::clamp(affordable_tasks / tasks_of_a_layer / layer_passes, 1.0, 32.0));
  const Replicas replicas = Replicas::of(model, training, cluster, most, traffic);
  Job job{model, training, traffic};
  std::vector<Stage> stages;
  for (std::vector<Unit>& units : stages_of(model, training)) {
    const int number = static_cast<int>(stages.size()), rank = replicas.simulated[0][number].rank;
    const Collective reduction =
        training.sharding == Sharding::none ? Collective::all_reduce : Collective::reduce_scatter;
    std::vector<Bucket> buckets = buckets_of(units);
    stages.push_back(
        {std::move(units),
         std::move(buckets),
         {job, replicas.data[number].gather, Collective::all_gather, {rank, number, "weights", true}},
         {job, replicas.data[number].reduce, reduction, {rank, number, "gradients", true}}});
  }
  Frontier last;
  for (const std::vector<StageRoutes>& routes : replicas.simulated) {
    const Frontier own = add_replica(job, stages, routes);
    last.insert(last.end(), own.begin(), own.end());
  }
  job.tasks.end = job.add_after(last, {});
  Step step = time_step(job.tasks, &traffic, detail);
  step.ranks = cluster.ranks();
  if (replicas.left_out > 0) {
    step.assumptions.push_back(
        fmt::format("The {} slowest data-parallel replicas stand for {} others, whose links differ.",
                    replicas.simulated.size(), replicas.left_out));
  }
  return step;
}

}  // namespace lockstep::workload
