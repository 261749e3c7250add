// A step starts when its lane, its messages and its credits are all there. That time does not depend on the
// order in which lanes are visited, so there is no queue sorted by time: a lane just runs until it has to
// wait.
#include "timing/replay.h"

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr std::uint32_t nobody = UINT32_MAX;
constexpr std::size_t lanes_in_cache = 1024;

// A slot holds the time at which its message arrives, and then that at which its credit is back.
struct QueueState {
  double* slots;
  std::uint32_t capacity;
  std::uint32_t filled = 0;
  std::uint32_t oldest = 0;
  std::uint32_t next = 0;
  std::uint32_t waiter = nobody;
  float latency_us;
};

struct LaneState {
  double clock_us = 0;
  double round_start_us = 0;  // When the round's first step started.
  std::uint32_t step = 0;
  std::uint32_t iteration = 0;
  std::uint32_t ports_passed = 0;  // Of the step at which it waits.
};

class Replay {
 public:
  Replay(const StepGraph& graph, const Rounds& rounds, std::span<const double> start_us,
         const Observer& observer)
      : graph_(graph), rounds_(rounds), observer_(observer), lanes_(graph.lanes.size()) {
    for (std::size_t i = 0; i < lanes_.size(); ++i) lanes_[i].clock_us = start_us[graph.lanes[i].rank];
    for (const auto& [lane, owner, latency_us] : graph.guards)
      lanes_[lane].clock_us = std::max(lanes_[lane].clock_us, start_us[owner] + latency_us);
    std::size_t slots = 0;
    for (const StepGraph::Queue& queue : graph.queues) slots += queue.capacity;
    slots_.reserve(slots);
    queues_.reserve(graph.queues.size());
    for (const StepGraph::Queue& queue : graph.queues) {
      queues_.push_back({.slots = slots_.data() + slots_.size(),
                         .capacity = queue.capacity,
                         .latency_us = queue.latency_us});
      const bool waits = queue.has_credits && rounds.shakes_hands;
      slots_.insert(slots_.end(), queue.capacity, waits ? start_us[queue.receiver] + queue.latency_us : 0);
    }
  }

  double run() {
    const std::uint64_t half = rounds_.played / 2;
    double halfway_us = 0;
    for (round_ = 0; round_ < rounds_.played; ++round_) {
      if (round_ == half) halfway_us = finish_us();
      run_round();
    }
    const double pace_us = (finish_us() - halfway_us) / (rounds_.played - half);
    return finish_us() + pace_us * (rounds_.count - rounds_.played);
  }

 private:
  double finish_us() const {
    double last_us = 0;
    for (std::size_t i = 0; i < lanes_.size(); ++i)
      last_us = std::max(last_us, lanes_[i].clock_us + graph_.lanes[i].guard_us);
    return last_us;
  }

  void run_round() {
    for (std::uint32_t i = 0; i < lanes_.size(); ++i) {
      LaneState& lane = lanes_[i];
      lane.step = graph_.lanes[i].first_step;
      if (round_ > 0) {
        lane.clock_us = std::max(
            lane.clock_us, lane.round_start_us + graph_.lanes[i].round_us_per_byte * rounds_.unit_bytes);
      }
    }
    // Woken lanes run before further ones start, while their neighbours' queues are still in the cache.
    for (std::size_t first = 0; first < lanes_.size(); first += lanes_in_cache) {
      for (std::size_t i = first; i < std::min(first + lanes_in_cache, lanes_.size()); ++i) advance(i);
      while (!woken_.empty()) {
        running_.swap(woken_);
        woken_.clear();
        std::sort(running_.begin(), running_.end());
        for (std::size_t i = 0; i < running_.size(); ++i) {
          prefetch_after(i);
          advance(running_[i]);
        }
      }
    }
    for (std::size_t i = 0; i < lanes_.size(); ++i) {
      if (lanes_[i].step != graph_.lanes[i].end_step)
        refuse("the plans deadlock: rank {} waits for ever", graph_.lanes[i].rank);
    }
  }

  // A woken lane's state leads to its step, that to its ports, and those to its queues, all far apart. Each
  // link of that chain is fetched for a lane a little further ahead than the next. GCC drops a call of a
  // function that only prefetches.
  [[gnu::always_inline]] void prefetch_after(std::size_t i) const {
    if (i + 16 >= running_.size()) return;
    const auto lane = [&](std::size_t ahead) { return &lanes_[running_[i + ahead]]; };
    const auto step = [&](std::size_t ahead) { return &graph_.steps[lane(ahead)->step]; };
    const auto port = [&](std::size_t ahead) {
      return &graph_.ports[step(ahead)->first_port + lane(ahead)->ports_passed];
    };
    __builtin_prefetch(lane(16));
    __builtin_prefetch(&graph_.lanes[running_[i + 16]]);
    __builtin_prefetch(step(12));
    __builtin_prefetch(step(12) + 1);
    __builtin_prefetch(port(8));
    __builtin_prefetch(&queues_[port(4)->queue]);
    __builtin_prefetch(queues_[port(2)->queue].slots);
  }

  bool must_wait(std::uint32_t number, LaneState& lane, const StepGraph::Step& step) {
    for (std::uint32_t i = lane.ports_passed; i < step.takes + step.gives; ++i) {
      QueueState& queue = queues_[graph_.ports[step.first_port + i].queue];
      if (queue.filled != (i < step.takes ? 0 : queue.capacity)) continue;
      queue.waiter = number;
      lane.ports_passed = i;
      return true;
    }
    lane.ports_passed = 0;
    return false;
  }

  void pass_slot(QueueState& queue, std::uint32_t& slot, double time_us) {
    queue.slots[slot] = time_us;
    slot = slot + 1 == queue.capacity ? 0 : slot + 1;
    wake(queue);
  }

  void wake(QueueState& queue) {
    if (queue.waiter == nobody) return;
    woken_.push_back(queue.waiter);
    queue.waiter = nobody;
  }

  std::uint32_t repeats_of(const StepGraph::Step& step) const {
    return step.repeats - (step.repeats > rounds_.skipped_iterations ? rounds_.skipped_iterations : 0);
  }

  double duration_us(const StepGraph::Step& step) const {
    return step.fixed_us + std::max({step.link_us_per_byte * unit_bytes_,
                                     step.turns * rounds_.turn_us + step.block_us_per_byte * slice_bytes_,
                                     double{step.posting_us}});
  }

  // A ring's inner loop, which is nearly all of a large simulation: run_step for as many iterations as can go
  // now. It leaves the loop's last one to `advance`.
  void relay(LaneState& lane, const StepGraph::Step& step) {
    QueueState& in = queues_[graph_.ports[step.first_port].queue];
    QueueState& out = queues_[graph_.ports[step.first_port + 1].queue];
    const std::uint32_t count =
        std::min({in.filled, out.capacity - out.filled, repeats_of(step) - 1 - lane.iteration});
    if (count == 0 || &in == &out) return;
    const double step_us = duration_us(step);
    const double back_us = in.latency_us;
    const double forth_us = out.latency_us;
    double clock_us = lane.clock_us;
    std::uint32_t oldest = in.oldest;
    std::uint32_t next = out.next;
    for (std::uint32_t i = 0; i < count; ++i) {
      clock_us = std::max(clock_us, std::max(in.slots[oldest], out.slots[next])) + step_us;
      in.slots[oldest] = clock_us + back_us;
      out.slots[next] = clock_us + forth_us;
      oldest = oldest + 1 == in.capacity ? 0 : oldest + 1;
      next = next + 1 == out.capacity ? 0 : next + 1;
    }
    in.oldest = oldest;
    in.filled -= count;
    out.next = next;
    out.filled += count;
    wake(in);
    wake(out);
    lane.clock_us = clock_us;
    lane.iteration += count;
    lane.ports_passed = 0;
  }

  // Returns the start.
  double run_step(LaneState& lane, const StepGraph::Step& step) {
    const StepGraph::Port* takes = graph_.ports.data() + step.first_port;
    const StepGraph::Port* gives = takes + step.takes;
    double start_us = lane.clock_us;
    for (std::uint32_t i = 0; i < step.takes; ++i) {
      const QueueState& queue = queues_[takes[i].queue];
      start_us = std::max(start_us, queue.slots[queue.oldest]);
    }
    for (std::uint32_t i = 0; i < step.gives; ++i) {
      const QueueState& queue = queues_[gives[i].queue];
      start_us = std::max(start_us, queue.slots[queue.next]);
    }
    const double end_us = start_us + duration_us(step);
    for (std::uint32_t i = 0; i < step.takes; ++i) {
      QueueState& queue = queues_[takes[i].queue];
      --queue.filled;
      pass_slot(queue, queue.oldest, step.action == Action::wait ? 0 : end_us + queue.latency_us);
    }
    for (std::uint32_t i = 0; i < step.gives; ++i) {
      QueueState& queue = queues_[gives[i].queue];
      ++queue.filled;
      pass_slot(queue, queue.next, end_us + queue.latency_us);
    }
    lane.clock_us = end_us;
    return start_us;
  }

  void advance(std::uint32_t number) {
    LaneState lane = lanes_[number];
    const StepGraph::Lane& code = graph_.lanes[number];
    while (lane.step < code.end_step) {
      const StepGraph::Step& step = graph_.steps[lane.step];
      if (step.closes_loop == 1 && step.takes == 1 && step.gives == 1 && lane.iteration > 0 && !observer_)
        relay(lane, step);
      if (must_wait(number, lane, step)) break;
      const double ready_us = lane.clock_us;
      const double start_us = run_step(lane, step);
      if (observer_) report(number, step, ready_us, start_us, lane.clock_us);
      if (lane.step == code.first_step && lane.iteration == 0) lane.round_start_us = start_us;
      ++lane.step;
      if (step.closes_loop == 0) continue;
      if (++lane.iteration < repeats_of(step)) {
        lane.step -= step.closes_loop;
      } else {
        lane.iteration = 0;
      }
    }
    lanes_[number] = lane;
  }

  [[gnu::noinline]] void report(std::uint32_t number, const StepGraph::Step& step, double ready_us,
                                double start_us, double end_us) const {
    const int rank = graph_.lanes[number].rank;
    std::uint32_t first = number;
    while (first > 0 && graph_.lanes[first - 1].rank == rank) --first;
    const bool has_peer = step.takes + step.gives + step.touches > 0;
    const int peer = has_peer ? graph_.ports[step.first_port + (step.gives > 0 ? step.takes : 0)].peer : -1;
    observer_(
        {rank, static_cast<int>(number - first), step.action, peer, round_, ready_us, start_us, end_us});
  }

  const StepGraph& graph_;
  const Rounds& rounds_;
  const Observer& observer_;
  double unit_bytes_ = rounds_.unit_bytes;
  double slice_bytes_ = rounds_.unit_bytes / rounds_.slices;
  std::vector<LaneState> lanes_;
  std::vector<QueueState> queues_;
  std::vector<double> slots_;
  std::vector<std::uint32_t> running_, woken_;
  std::uint64_t round_ = 0;
};

}  // namespace

double replay(const StepGraph& graph, const Rounds& rounds, std::span<const double> start_us,
              const Observer& observer) {
  return Replay(graph, rounds, start_us, observer).run();
}

}  // namespace lockstep::timing
