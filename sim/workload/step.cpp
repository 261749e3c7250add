#include "workload/step.h"

#include <algorithm>
#include <optional>

namespace lockstep::workload {
namespace {

struct Window {
  double overlap_us(double start_us, double end_us) const {
    return std::max(std::min(end_us, to_us) - std::max(start_us, from_us), 0.0);
  }

  double from_us;
  double to_us;
};

Window window_of(const StepTasks& tasks, const std::vector<TaskTime>& times) {
  return {tasks.begin == no_task ? 0 : times[tasks.begin].end_us, times[tasks.end].end_us};
}

// Splits one GPU's time. Each gap in its computation goes to the chain of tasks that ended the gap.
class Accounts {
 public:
  Accounts(const StepTasks& tasks, const std::vector<TaskTime>& times, const std::vector<TaskId>& computing)
      : graph_(tasks.graph), times_(times), own_(graph_.tracks[graph_.tasks[computing[0]].track]) {
    const Window window = window_of(tasks, times);
    double reached_us = window.from_us;
    for (const TaskId task : computing) {
      charge({reached_us, std::min(times[task].start_us, window.to_us)}, task);
      spent(Activity::compute) +=
          window.overlap_us(std::max(times[task].start_us, reached_us), times[task].end_us);
      reached_us = std::max(reached_us, times[task].end_us);
    }
    charge({reached_us, window.to_us}, tasks.end);
  }

  double& spent(Activity activity) { return spent_us_[static_cast<int>(activity)]; }
  int rank() const { return own_.rank; }

 private:
  // A wait for another stage is the pipeline's bubble. One for another rank goes to the call at which the two
  // meet, or at the step's end to whatever joins the ranks.
  void charge(const Window& gap, TaskId last) {
    std::optional<Activity> meeting;
    for (TaskId id = last; gap.to_us > gap.from_us && id != no_task && times_[id].end_us > gap.from_us;
         id = times_[id].cause) {
      const Task& task = graph_.tasks[id];
      const Track& track = graph_.tracks[task.track];
      const bool is_own = track.rank == own_.rank, is_own_stage = track.stage == own_.stage;
      const Activity wait = !is_own_stage ? Activity::pp
                            : is_own      ? Activity::idle
                                          : meeting.value_or(between_ranks_);
      const bool is_own_call = task.activity < Activity::compute && (is_own || track.is_shared);
      const bool is_last_call = task.activity < Activity::compute && is_own_stage && !meeting;
      spent(is_own_call || is_last_call ? task.activity : wait) +=
          gap.overlap_us(times_[id].start_us, times_[id].end_us);
      spent(wait) += gap.overlap_us(times_[id].start_us - task.delay_us, times_[id].start_us);
      if (is_own_call) meeting = task.activity;
    }
  }

  const TaskGraph& graph_;
  const std::vector<TaskTime>& times_;
  const Track& own_;
  Activity between_ranks_ =
      std::ranges::count(graph_.tasks, Activity::pp, &Task::activity) > 0 ? Activity::pp : Activity::dp;
  std::array<double, static_cast<int>(Activity::idle) + 1> spent_us_{};
};

// Of the GPU that computes longest, in the order of their starts. The step's end stands in if none computes.
std::vector<TaskId> busiest_computation(const StepTasks& tasks, const std::vector<TaskTime>& times) {
  const TaskGraph& graph = tasks.graph;
  const Window window = window_of(tasks, times);
  std::map<int, double> busy_us;
  const auto rank_of = [&](TaskId task) { return graph.tracks[graph.tasks[task].track].rank; };
  std::vector<TaskId> computing;
  for (TaskId task = 0; task < std::ssize(times); ++task) {
    if (graph.tasks[task].activity != Activity::compute) continue;
    busy_us[rank_of(task)] += window.overlap_us(times[task].start_us, times[task].end_us);
    computing.push_back(task);
  }
  if (computing.empty()) return {tasks.end};
  const int busiest = std::ranges::max_element(busy_us, {}, &std::pair<const int, double>::second)->first;
  std::erase_if(computing, [&](TaskId task) { return rank_of(task) != busiest; });
  std::ranges::stable_sort(computing, {}, [&](TaskId task) { return times[task].start_us; });
  return computing;
}

// Calls that differ only in who makes them count as one kind, with the slowest's time and the most that any
// rank makes.
std::vector<CallCount> count_calls(const StepTasks& tasks, const Traffic& traffic) {
  using Kind = std::tuple<Activity, Collective, int, std::uint64_t>;
  std::map<std::pair<int, int>, int> counts;  // By transfer and track.
  for (const Task& task : tasks.graph.tasks) {
    if (task.transfer >= 0) ++counts[{task.transfer, task.track}];
  }
  std::map<Kind, CallCount> kinds;
  std::map<std::pair<Kind, int>, double> by_rank;
  for (const auto& [where, count] : counts) {
    const CallSummary& call = traffic.calls()[where.first];
    const Kind key{call.activity, call.collective, call.ranks, call.bytes};
    CallCount& kind = kinds[key];
    if (call.time_us > kind.call.time_us) kind.call = call;
    kind.count = std::max(kind.count,
                          by_rank[{key, tasks.graph.tracks[where.second].rank}] += 1.0 * count / tasks.steps);
  }
  std::vector<CallCount> calls;
  calls.reserve(kinds.size());
  for (auto& [key, kind] : kinds) calls.push_back(std::move(kind));
  std::ranges::stable_sort(calls, std::greater(),
                           [](const CallCount& it) { return it.count * it.call.time_us; });
  return calls;
}

Timeline timeline_of(const StepTasks& tasks, const std::vector<TaskTime>& times) {
  Timeline timeline{tasks.graph.tracks, tasks.graph.labels};
  const Window window = window_of(tasks, times);
  const std::map<TaskId, TaskId> first_of = [&] {
    std::map<TaskId, TaskId> firsts;
    for (const auto& [first, last] : tasks.spans) firsts[last] = first;
    return firsts;
  }();
  for (TaskId id = 0; id < std::ssize(times); ++id) {
    const Task& task = tasks.graph.tasks[id];
    const auto span = first_of.find(id);
    const double start_us = times[span == first_of.end() ? id : span->second].start_us;
    if (task.label == 0 || window.overlap_us(start_us, times[id].end_us) == 0) continue;
    timeline.slices.push_back({std::max(start_us - window.from_us, 0.0),
                               std::min(times[id].end_us, window.to_us) - window.from_us, task.label,
                               task.track, task.activity});
  }
  return timeline;
}

}  // namespace

Step time_step(const StepTasks& tasks, const Traffic* traffic, const Detail& detail) {
  std::vector<Transfer> transfers = traffic != nullptr ? traffic->transfers() : std::vector<Transfer>();
  const auto length_us = [&](const std::vector<TaskTime>& times) {
    const Window window = window_of(tasks, times);
    return (window.to_us - window.from_us) / tasks.steps;
  };
  Step step;
  {
    const std::vector<TaskTime> times = time_tasks(tasks.graph, transfers);
    step.step_us = length_us(times);
    Accounts accounts(tasks, times, busiest_computation(tasks, times));
    step.busiest_rank = accounts.rank();
    step.compute_us = accounts.spent(Activity::compute) / tasks.steps;
    step.idle_us = accounts.spent(Activity::idle) / tasks.steps;
    for (std::size_t i = 0; i < parallelisms; ++i)
      step.exposed_us[i] = accounts.spent(static_cast<Activity>(i)) / tasks.steps;
    if (detail.has_timeline) step.timeline = timeline_of(tasks, times);
  }
  step.range = {step.step_us, step.step_us};
  if (traffic == nullptr || !detail.has_range) return step;
  step.calls = count_calls(tasks, *traffic);
  for (const auto end : {&timing::Range::low_us, &timing::Range::high_us}) {
    for (std::size_t i = 0; i < transfers.size(); ++i)
      transfers[i].duration_us = traffic->calls()[i].range.*end;
    const double time_us = length_us(time_tasks(tasks.graph, transfers));
    step.range = {std::min(step.range.low_us, time_us), std::max(step.range.high_us, time_us)};
  }
  return step;
}

}  // namespace lockstep::workload
