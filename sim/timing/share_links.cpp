// The k-th moves of all lanes form a wave, and a wave's transfers share each resource that they have in
// common. Shares follow from the plans alone, never from times. So a step's duration is fixed before the
// replay, and no faster link or earlier start can make anything later.
#include <algorithm>
#include <utility>

#include "timing/step_graph.h"

namespace lockstep::timing {
namespace {

using Use = StepGraph::Use;

class Sharing {
 public:
  Sharing(StepGraph& graph, const Layout& layout, Fabric& fabric)
      : graph_(graph), layout_(layout), fabric_(fabric), wave_units_(fabric.resources()) {
    graph.round_units.assign(fabric.resources(), 0);
  }

  void run() {
    std::vector<Cursor> cursors;
    cursors.reserve(graph_.lanes.size());
    for (std::uint32_t lane = 0; lane < graph_.lanes.size(); ++lane)
      cursors.push_back({lane, graph_.lanes[lane].first_step});
    while (!cursors.empty()) {
      for (Cursor& cursor : cursors) load_next_move(cursor);
      close_wave();
      std::erase_if(cursors, [&](const Cursor& it) { return it.step == graph_.lanes[it.lane].end_step; });
    }
    pace_lanes();
  }

 private:
  struct Cursor {
    std::uint32_t lane;
    std::uint32_t step;
  };
  struct Move {
    std::uint32_t step;
    std::size_t end_use;
  };

  std::span<const StepGraph::Port> outward_ports(const StepGraph::Step& step) const {
    return std::span(graph_.ports).subspan(step.first_port + step.takes, step.gives + step.touches);
  }

  double route(int rank, const StepGraph::Port& port) {
    const int own = layout_.gpu_of(rank);
    const int other = layout_.gpu_of(port.peer);
    return port.use == Use::read ? fabric_.route(other, own, uses_) : fabric_.route(own, other, uses_);
  }

  void load_next_move(Cursor& cursor) {
    while (cursor.step < graph_.lanes[cursor.lane].end_step) {
      const std::uint32_t number = cursor.step++;
      if (graph_.steps[number].action >= Action::signal) {
        time_signal(graph_.lanes[cursor.lane], graph_.steps[number]);
        continue;
      }
      load_move(cursor.lane, graph_.steps[number]);
      moves_.push_back({number, uses_.size()});
      return;
    }
  }

  void time_signal(const StepGraph::Lane& lane, const StepGraph::Step& step) {
    if (step.gives == 0) return;
    const StepGraph::Port& port = graph_.ports[step.first_port];
    const std::size_t size = uses_.size();
    graph_.queues[port.queue].latency_us = route(lane.rank, port) + graph_.fence_us;
    uses_.resize(size);
  }

  void load(std::size_t first_use, double units, const StepGraph::Step& step) {
    for (std::size_t i = first_use; i < uses_.size(); ++i) {
      wave_units_[uses_[i]] += units;
      graph_.round_units[uses_[i]] += units * step.repeats;
    }
  }

  // Loads the link from a rank to the switch, or the one back, and returns the latency across the switch.
  double load_switch_link(int rank, Use use, const StepGraph::Step& step) {
    const std::size_t first_use = uses_.size();
    const double latency_us = route(rank, {.peer = (rank + 1) % layout_.ranks, .use = use});
    if (use == Use::read) uses_[first_use] = uses_.back();
    uses_.resize(first_use + 1);
    load(first_use, graph_.switch_cost * step.switch_units, step);
    return latency_us;
  }

  // A sum comes up every rank's link and down this one's, and a multicast the other way round. Returns the
  // wait for a sum.
  double load_switch(int own, const StepGraph::Step& step) {
    for (int rank = 0; rank < layout_.ranks; ++rank) {
      if (step.multicasts) load_switch_link(rank, Use::read, step);
      if (!step.adds_in_switch) continue;
      load_switch_link(rank, Use::write, step);
      uses_.push_back(fabric_.memory_of(layout_.gpu_of(rank)));
      load(uses_.size() - 1, step.switch_units, step);
    }
    if (step.multicasts) load_switch_link(own, Use::write, step);
    return step.adds_in_switch ? 2 * load_switch_link(own, Use::read, step) : 0;
  }

  void load_move(std::uint32_t lane_number, StepGraph::Step& step) {
    StepGraph::Lane& lane = graph_.lanes[lane_number];
    uses_.push_back(fabric_.memory_of(layout_.gpu_of(lane.rank)));
    load(uses_.size() - 1, step.local_units, step);
    double read_us = step.adds_in_switch || step.multicasts ? load_switch(lane.rank, step) : 0;
    for (const auto& port : outward_ports(step)) {
      const std::size_t first_use = uses_.size();
      const double latency_us = route(lane.rank, port);
      const bool stays = port.use == Use::send && graph_.queues[port.queue].stays_at_sender;
      if (stays || (port.use == Use::read ? step.adds_in_switch : step.multicasts)) uses_.resize(first_use);
      uses_.push_back(fabric_.memory_of(layout_.gpu_of(stays ? lane.rank : port.peer)));
      load(first_use, port.units, step);
      if (port.use == Use::send) {
        graph_.queues[port.queue].latency_us = latency_us + (graph_.sends_packets ? 0 : graph_.fence_us);
        continue;
      }
      if (port.use == Use::read) read_us = std::max(read_us, 2 * latency_us);
      lane.guard_us = std::max(lane.guard_us, latency_us + graph_.fence_us);
      graph_.guards.push_back({lane_number, port.peer % graph_.ranks, latency_us + graph_.fence_us});
    }
    step.fixed_us += read_us;
  }

  void close_wave() {
    std::size_t use = 0;
    for (const Move& move : moves_) {
      double& slowest = graph_.steps[move.step].link_us_per_byte;
      for (; use < move.end_use; ++use)
        slowest = std::max(slowest, wave_units_[uses_[use]] * fabric_.us_per_byte(uses_[use]));
    }
    for (const Resource resource : uses_) wave_units_[resource] = 0;
    uses_.clear();
    moves_.clear();
  }

  // Rounds overlap, so a lane's transfers also meet those of other waves. It can't start rounds faster than
  // its busiest resource finishes them.
  void pace_lanes() {
    for (StepGraph::Lane& lane : graph_.lanes) {
      uses_.assign(1, fabric_.memory_of(layout_.gpu_of(lane.rank)));
      int last_peer = -1;
      for (std::uint32_t number = lane.first_step; number < lane.end_step; ++number) {
        const StepGraph::Step& step = graph_.steps[number];
        for (const auto& port : outward_ports(step)) {
          const bool repeats = port.use == Use::send && std::exchange(last_peer, port.peer) == port.peer;
          const bool stays = port.use == Use::send && graph_.queues[port.queue].stays_at_sender;
          if (port.use != Use::signal && !repeats && !stays) route(lane.rank, port);
        }
      }
      for (const Resource resource : uses_) {
        lane.round_us_per_byte =
            std::max(lane.round_us_per_byte, graph_.round_units[resource] * fabric_.us_per_byte(resource));
      }
    }
  }

  StepGraph& graph_;
  const Layout& layout_;
  Fabric& fabric_;
  std::vector<double> wave_units_;  // By resource.
  std::vector<Move> moves_;         // Of the wave in hand.
  std::vector<Resource> uses_;      // Move after move.
};

}  // namespace

void share_links(StepGraph& graph, const Layout& layout, Fabric& fabric) {
  Sharing(graph, layout, fabric).run();
}

}  // namespace lockstep::timing
