// A task that shares no link ends a fixed time after its start, so it needs no place in the queue of events.
#include "workload/task_graph.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "vocabulary/fail.h"

namespace lockstep::workload {
namespace {

class Engine {
 public:
  Engine(const TaskGraph& graph, std::span<const Transfer> transfers)
      : graph_(graph),
        transfers_(transfers),
        times_(graph.tasks.size()),
        first_waiter_(graph.tasks.size() + 1) {
    for (const auto& [first, then] : graph.edges) {
      ++first_waiter_[first];
      ++times_[then].pending;
    }
    std::partial_sum(first_waiter_.begin(), first_waiter_.end(), first_waiter_.begin());
    waiters_.resize(graph.edges.size());
    for (const auto& [first, then] : graph.edges) waiters_[--first_waiter_[first]] = then;
    for (const Transfer& transfer : transfers) {
      for (const Transfer::Load& load : transfer.loads)
        links_.resize(std::max<std::size_t>(links_.size(), load.link + 1));
    }
  }

  std::vector<TaskTime> run() {
    for (TaskId task = 0; task < std::ssize(times_); ++task) {
      if (times_[task].pending == 0) ready_.push_back(task);
    }
    for (start_ready(); !events_.empty(); start_ready()) {
      const Event event = events_.top();
      events_.pop();
      if (event.flow < 0) {
        open_flow(event.task, event.time_us);
      } else if (flows_[event.flow].task == event.task && flows_[event.flow].end_us == event.time_us) {
        close_flow(event.flow);
      }
    }
    if (finished_ < times_.size()) refuse("the step's operations wait for each other in a circle");
    return std::move(times_);
  }

 private:
  // A task's start, or else the end of its flow, which is void if that has been moved since.
  struct Event {
    bool operator<(const Event& other) const {
      return std::tie(time_us, task) > std::tie(other.time_us, other.task);
    }

    double time_us;
    TaskId task;
    int flow = -1;
  };
  struct Flow {
    TaskId task;
    double end_us;
    double slowdown = 1;
  };
  struct User {
    int flow;
    int phase;
    float share;
  };
  struct SharedLink {
    std::vector<User> users;  // By phase, and then by falling share.
    double demand = 0;
  };

  const Transfer& transfer_of(TaskId task) const { return transfers_[graph_.tasks[task].transfer]; }

  void start_ready() {
    while (!ready_.empty()) {
      const TaskId id = ready_.back();
      ready_.pop_back();
      const Task& task = graph_.tasks[id];
      const double start_us = times_[id].start_us += task.delay_us;
      if (task.transfer < 0) {
        finish(id, start_us + task.duration_us);
      } else if (transfer_of(id).loads.empty()) {
        finish(id, start_us + transfer_of(id).duration_us);
      } else {
        events_.push({start_us, id});
      }
    }
  }

  void finish(TaskId task, double end_us) {
    times_[task].end_us = end_us;
    ++finished_;
    for (std::uint32_t i = first_waiter_[task]; i < first_waiter_[task + 1]; ++i) {
      TaskTime& waiter = times_[waiters_[i]];
      if (end_us >= waiter.start_us) {
        waiter.start_us = end_us;
        waiter.cause = task;
      }
      if (--waiter.pending == 0) ready_.push_back(waiters_[i]);
    }
  }

  void open_flow(TaskId task, double now_us) {
    const Transfer& transfer = transfer_of(task);
    const int flow = static_cast<int>(std::ranges::find(flows_, no_task, &Flow::task) - flows_.begin());
    flows_.resize(std::max<std::size_t>(flows_.size(), flow + 1));
    flows_[flow] = {task, now_us + transfer.duration_us};
    events_.push({flows_[flow].end_us, task, flow});
    for (const auto& [link, share] : transfer.loads) {
      std::vector<User>& users = links_[link].users;
      const User user{flow, transfer.phase, share};
      const auto place = [](const User& it) { return std::pair(it.phase, -it.share); };
      users.insert(std::ranges::upper_bound(users, place(user), {}, place), user);
    }
    share_again(transfer, now_us);
  }

  void close_flow(int flow) {
    const Flow closed = flows_[flow];
    flows_[flow].task = no_task;
    for (const Transfer::Load& load : transfer_of(closed.task).loads)
      std::erase_if(links_[load.link].users, [&](const User& it) { return it.flow == flow; });
    share_again(transfer_of(closed.task), closed.end_us);
    finish(closed.task, closed.end_us);
  }

  void share_again(const Transfer& changed, double now_us) {
    touched_.clear();
    for (const Transfer::Load& load : changed.loads) {
      SharedLink& link = links_[load.link];
      const bool was_full = link.demand > 1;
      link.demand = 0;
      for (std::size_t i = 0; i < link.users.size(); ++i) {
        if (i == 0 || link.users[i].phase != link.users[i - 1].phase) link.demand += link.users[i].share;
      }
      if (!was_full && link.demand <= 1) continue;
      for (const User& user : link.users) touched_.push_back(user.flow);
    }
    std::ranges::sort(touched_);
    touched_.erase(std::unique(touched_.begin(), touched_.end()), touched_.end());
    for (const int number : touched_) {
      Flow& flow = flows_[number];
      double slowdown = 1;
      for (const Transfer::Load& load : transfer_of(flow.task).loads)
        slowdown = std::max(slowdown, links_[load.link].demand);
      if (slowdown == flow.slowdown) continue;
      flow = {flow.task, now_us + (flow.end_us - now_us) * slowdown / flow.slowdown, slowdown};
      events_.push({flow.end_us, flow.task, number});
    }
  }

  const TaskGraph& graph_;
  std::span<const Transfer> transfers_;
  std::vector<TaskTime> times_;
  std::vector<std::uint32_t> first_waiter_;  // By task.
  std::vector<TaskId> waiters_;
  std::vector<TaskId> ready_;
  std::size_t finished_ = 0;
  std::priority_queue<Event> events_;
  std::vector<Flow> flows_;
  std::vector<SharedLink> links_;
  std::vector<int> touched_;
};

}  // namespace

std::string_view name(Activity activity) {
  constexpr std::string_view names[] = {"tp", "pp", "dp", "ep", "compute", "idle"};
  return names[static_cast<int>(activity)];
}

TaskId TaskGraph::add(const Task& task) {
  if (tasks.size() == max_tasks) refuse("the step has over {} operations, the limit", max_tasks);
  tasks.push_back(task);
  return static_cast<TaskId>(tasks.size() - 1);
}

std::uint16_t TaskGraph::add_track(Track track) {
  if (tracks.size() > UINT16_MAX) refuse("the step has over {} streams, the limit", tracks.size());
  tracks.push_back(std::move(track));
  return static_cast<std::uint16_t>(tracks.size() - 1);
}

std::uint32_t TaskGraph::label(std::string_view text) {
  if (const auto known = label_numbers_.find(text); known != label_numbers_.end()) return known->second;
  labels.emplace_back(text);
  return label_numbers_[labels.back()] = labels.size() - 1;
}

std::vector<TaskTime> time_tasks(const TaskGraph& graph, std::span<const Transfer> transfers) {
  return Engine(graph, transfers).run();
}

}  // namespace lockstep::workload
