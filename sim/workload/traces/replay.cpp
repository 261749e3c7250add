// A call is a task for each member's arrival, one for the transfer, which waits for all, and one for each
// member's end.
#include "workload/traces/replay.h"

#include <algorithm>
#include <cmath>

#include <set>
#include <utility>
#include "vocabulary/fail.h"
#include "workload/traces/trace_placement.h"

namespace lockstep::workload {
namespace {

class Replayer {
 public:
  // Without a cluster, calls take their own times.
  Replayer(const JobTrace& trace, const Cluster* cluster)
      : trace_(trace), cluster_(cluster), ailments_(trace.ranks().size()) {
    if (cluster == nullptr) return;
    cluster->validate();
    placement_.emplace(trace, *cluster, traffic_.emplace(*cluster, times_.emplace(*cluster)));
    for (const auto& [rank, delay_us] : cluster->stragglers)
      ailment_of(rank).delay_us = std::max(ailment_of(rank).delay_us, delay_us);
    for (const auto& [rank, speed] : cluster->slow_gpus)
      ailment_of(rank).speed = std::min(ailment_of(rank).speed, speed);
  }

  Step run(const Detail& detail) {
    for (const RankGraph& rank : trace_.ranks()) {
      first_tracks_.push_back(static_cast<int>(graph_.tracks.size()));
      for (const std::string& lane : rank.lanes)
        graph_.add_track({placement_ ? placement_->rank_of(rank.rank) : rank.rank, 0, lane});
    }
    reserve_tasks();
    tasks_.steps = trace_.steps();
    tasks_.begin = graph_.add({});
    tasks_.end = graph_.add({});
    for (const Meeting& meeting : trace_.meetings()) add_meeting(meeting);
    order_transfers();
    for (int trace = 0; trace < std::ssize(trace_.ranks()); ++trace) add_rank(trace);
    Step step = time_step(tasks_, traffic_ ? &*traffic_ : nullptr, detail);
    step.ranks = cluster_ != nullptr ? cluster_->ranks() : trace_.world_size();
    step.assumptions = assumptions();
    return step;
  }

 private:
  struct Ailment {
    double delay_us = 0;
    double speed = 1;
  };
  struct Part {
    TaskId first;
    TaskId last;
    double tail_us = 0;
    Activity activity = Activity::dp;
  };

  // A large trace can't afford a second copy as they grow.
  void reserve_tasks() {
    std::size_t tasks = 2, edges = 1;
    for (const RankGraph& rank : trace_.ranks()) {
      tasks += rank.operations.size() + 3 * rank.calls.size() + 1;
      edges += rank.waits.size() + 4 * rank.calls.size() + 2;
    }
    graph_.tasks.reserve(tasks);
    graph_.edges.reserve(edges);
  }

  // The first trace stands in for a rank that has none.
  Ailment& ailment_of(int rank) {
    for (std::size_t i = 0; i < ailments_.size(); ++i) {
      if (placement_->rank_of(trace_.ranks()[i].rank) == rank) return ailments_[i];
    }
    return ailments_[0];
  }

  void add_meeting(const Meeting& meeting) {
    const Activity activity = activity_of(meeting.call, trace_);
    Task task{.track = static_cast<std::uint16_t>(first_tracks_[meeting.members[0].trace] +
                                                  trace_.operation_of(meeting.members[0]).lane),
              .activity = activity};
    const auto [start_us, first_end_us] = trace_.shared_time_us(meeting);
    const double end_us = std::max(first_end_us, start_us);
    task.duration_us = end_us - start_us;
    const int transfer = placement_ ? placement_->transfer_of(meeting) : -1;
    if (placement_)
      task.duration_us = transfer < 0 ? 0 : wait_for_others_us(meeting, traffic_->calls()[transfer].time_us);
    Part part{.first = graph_.add(task), .activity = activity};
    part.last = part.first;
    if (transfer >= 0) {
      task.transfer = transfer;
      graph_.order(part.first, part.last = graph_.add(task));
      if (meeting.call.collective != Collective::send_recv)
        transfers_.emplace(meeting.call.group, start_us, part.last);
    }
    for (const Meeting::Member& member : meeting.members) {
      if (!placement_)
        part.tail_us =
            std::max(trace_.operation_of(member).end_us + trace_.offset_us(member.trace) - end_us, 0.0);
      parts_[{member.trace, member.operation}] = part;
    }
  }

  // A group's calls on a GPU run one after another, though Gloo's threads may have overlapped them.
  void order_transfers() {
    std::map<int, TaskId> last;
    for (const auto& [group, start_us, task] : transfers_)
      graph_.order(std::exchange(last.try_emplace(group, no_task).first->second, task), task);
  }

  // What a call took beyond the quickest of its like was a wait for ranks that have no trace. Even the
  // quickest of a pipeline's messages may have been mostly a wait.
  static double wait_for_others_us(const Meeting& meeting, double predicted_us) {
    if (meeting.is_whole) return 0;
    const bool is_message = meeting.call.collective == Collective::send_recv;
    return meeting.shortest_us - (is_message ? std::min(meeting.least_us, predicted_us) : meeting.least_us);
  }

  void add_rank(int trace) {
    const RankGraph& rank = trace_.ranks()[trace];
    std::vector<std::uint32_t> labels(rank.names.size());
    std::vector<TaskId> task_of;
    task_of.reserve(rank.operations.size());
    auto wait = rank.waits.begin();
    for (const Operation& operation : rank.operations) {
      const int number = static_cast<int>(task_of.size());
      const TaskId first =
          graph_.add({.track = static_cast<std::uint16_t>(first_tracks_[trace] + operation.lane)});
      double ready_us = -trace_.offset_us(trace);
      for (; wait != rank.waits.end() && wait->second == number; ++wait) {
        ready_us = std::max(ready_us, rank.operations[wait->first].end_us);
        graph_.order(task_of[wait->first], first);
      }
      Task task = graph_.tasks[first];
      graph_.tasks[first].delay_us = static_cast<float>(operation.start_us - ready_us);
      task.duration_us = operation.end_us - operation.start_us;
      if (operation.kind != Operation::Kind::host) {
        if (labels[operation.name] == 0) labels[operation.name] = graph_.label(rank.names[operation.name]);
        task.label = labels[operation.name];
        task.activity = operation.kind == Operation::Kind::work ? Activity::compute : Activity::dp;
        if (operation.kind == Operation::Kind::work) task.duration_us /= ailments_[trace].speed;
      }
      if (const auto part = parts_.find({trace, number}); part != parts_.end()) {
        task_of.push_back(join(first, part->second, task));
      } else {
        task.delay_us = graph_.tasks[first].delay_us;
        graph_.tasks[task_of.emplace_back(first)] = task;
      }
    }
    // The step is the slowest rank's. Another that ended later may end as much later again.
    if (trace == slowest_) graph_.order(task_of[rank.begin], tasks_.begin);
    const auto end_us = [&](int of) {
      return trace_.ranks()[of].operations[trace_.ranks()[of].end].end_us + trace_.offset_us(of);
    };
    const TaskId end =
        graph_.add({.delay_us = static_cast<float>(std::min(end_us(slowest_) - end_us(trace), 0.0)),
                    .track = graph_.tasks[task_of[rank.end]].track});
    graph_.order(task_of[rank.end], end);
    graph_.order(end, tasks_.end);
    delay_steps(trace, task_of);
  }

  TaskId join(TaskId arrival, const Part& part, Task end) {
    end.duration_us = part.tail_us;
    end.activity = part.activity;
    const TaskId last = graph_.add(end);
    graph_.order(arrival, part.first);
    graph_.order(part.last, last);
    tasks_.spans.emplace_back(arrival, last);
    return last;
  }

  // A straggler is late for whatever follows the start of each step.
  void delay_steps(int trace, const std::vector<TaskId>& task_of) {
    const RankGraph& rank = trace_.ranks()[trace];
    const auto delay_us = static_cast<float>(ailments_[trace].delay_us);
    if (delay_us == 0) return;
    std::vector<bool> waits(rank.operations.size());
    for (const auto& [first, then] : rank.waits) {
      waits[then] = true;
      const bool follows_start = std::ranges::binary_search(rank.step_starts, first) &&
                                 rank.operations[then].lane == rank.operations[first].lane;
      if (follows_start && then != rank.begin) graph_.tasks[task_of[then]].delay_us += delay_us;
    }
    for (int i = 0; rank.step_starts.empty() && i < std::ssize(waits); ++i) {
      if (!waits[i] && i != rank.begin) graph_.tasks[task_of[i]].delay_us += delay_us;
    }
  }

  std::vector<std::string> assumptions() const {
    std::vector<std::string> sentences = trace_.assumptions();
    if (cluster_ == nullptr) return sentences;
    sentences.emplace_back("Computation and the host's work take as long as in the trace, whatever the GPU.");
    if (std::ssize(trace_.ranks()) < trace_.world_size()) {
      sentences.push_back(
          fmt::format("{} of {} ranks are traced, and stand for the rest. What a call took beyond its "
                      "quickest repeat is kept as a wait for those.",
                      trace_.ranks().size(), trace_.world_size()));
    }
    if (cluster_->ranks() != trace_.world_size()) {
      sentences.push_back(
          fmt::format("Data parallelism is scaled from {} ranks in all to {}. Each rank's batch and each "
                      "call's size stay the same.",
                      trace_.world_size(), cluster_->ranks()));
    }
    const auto has_no_peer = [](const Meeting& it) {
      return it.call.collective == Collective::send_recv && it.call.peer < 0;
    };
    if (std::ranges::any_of(trace_.meetings(), has_no_peer))
      sentences.emplace_back(
          "Messages that name no peer, and match no other trace's, are timed as if to the next rank of their "
          "group.");
    return sentences;
  }

  const JobTrace& trace_;
  const Cluster* cluster_;
  int slowest_ = trace_.slowest();
  std::optional<CallTimes> times_;
  std::optional<Traffic> traffic_;
  std::optional<TracePlacement> placement_;
  std::vector<Ailment> ailments_;  // By trace, as is the next.
  std::vector<int> first_tracks_;
  StepTasks tasks_;
  TaskGraph& graph_ = tasks_.graph;
  std::map<std::pair<int, int>, Part> parts_;            // By trace and operation.
  std::set<std::tuple<int, double, TaskId>> transfers_;  // By group and recorded start.
};

}  // namespace

Step replay(const JobTrace& trace, const Detail& detail) { return Replayer(trace, nullptr).run(detail); }

Step replay(const JobTrace& trace, const Cluster& cluster, const Detail& detail) {
  return Replayer(trace, &cluster).run(detail);
}

}  // namespace lockstep::workload
