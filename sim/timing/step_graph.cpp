#include "timing/step_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "executor/lower.h"
#include "kernels/limits.h"
#include "lockstep/collection.h"
#include "plan/unroll.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

using Use = StepGraph::Use;

bool keeps_its_peers(const Step& step) {
  const auto is_steady = [](const Operand& operand) {
    return operand.fan || ((!operand.peer || operand.peer->is_constant()) &&
                           (operand.space != Space::connection || operand.index.is_constant()));
  };
  return step.peer.is_constant() && step.channel.is_constant() &&
         std::all_of(step.sources.begin(), step.sources.end(), is_steady) &&
         std::all_of(step.destinations.begin(), step.destinations.end(), is_steady);
}

bool stays_rolled(const Loop& loop, const Call& call) {
  return !has_counts(call.collective) && loop.steps.size() <= UINT16_MAX && loop.count <= UINT32_MAX &&
         std::all_of(loop.steps.begin(), loop.steps.end(), keeps_its_peers);
}

double entries_of(const Plan& plan, const Call& call) {
  double total = 0;
  for (const Lane& lane : plan.lanes) {
    for (const Loop& loop : lane.loops) {
      double entries = 0;
      for (const Step& step : loop.steps) {
        entries += step.action == Action::signal || step.action == Action::wait ? 2 : 1;
        for (const auto* operands : {&step.sources, &step.destinations}) {
          for (const Operand& operand : *operands) entries += operand.peer ? operand.fan.value_or(1) : 0;
        }
      }
      total += entries * (stays_rolled(loop, call) ? 1 : loop.count);
    }
  }
  return total;
}

// Copies of one kind that follow each other in a lane may be one step, as in executor/lower.cpp.
enum class Copying : std::uint8_t { other, send, receive, put };

Copying copying_of(const Step& step, const StepGraph::Step& timed) {
  const auto is_plain = [](const Operands& it) {
    return it.size() == 1 && it[0].fan.value_or(1) == 1 && it[0].precision == Precision::narrow;
  };
  if (step.action != Action::move || step.width != 1 || timed.repeats > 1 || !is_plain(step.sources) ||
      !is_plain(step.destinations) || timed.takes + timed.gives + timed.touches != 1)
    return Copying::other;
  if (timed.touches > 0) return step.sources[0].peer ? Copying::other : Copying::put;
  return timed.gives > 0 ? Copying::send : Copying::receive;
}

bool is_on_one_gpu(const Layout& layout) {
  for (int rank = 1; rank < layout.ranks; ++rank) {
    if (layout.gpu_of(rank) != layout.gpu_of(0)) return false;
  }
  return true;
}

void check_size(double entries, const Algorithm& algorithm, const Request& request,
                const Conditions& conditions) {
  if (entries <= conditions.most_entries) return;
  throw TooLarge(
      fmt::format("{} on {} ranks has over {:.0f} distinct steps and operands, the simulator's limit",
                  algorithm.name, request.ranks(), conditions.most_entries));
}

class GraphBuilder {
 public:
  GraphBuilder(const Algorithm& algorithm, const Request& request, const Symmetry& symmetry,
               const Conditions& conditions)
      : algorithm_(algorithm),
        request_(request),
        call_(request.call),
        symmetry_(symmetry),
        conditions_(conditions),
        uses_switch_(request.has_switch && algorithm.protocol == lockstep::Protocol::simple) {
    graph_.sends_packets = algorithm.protocol == lockstep::Protocol::packets;
    graph_.switch_cost = costs_.local_speed / costs_.switch_speed;
    graph_.ranks = symmetry.period_ranks;
    graph_.fence_us = is_on_one_gpu(request.layout) ? 0 : costs_.fence_us;
  }

  StepGraph build() {
    require_room(algorithm_, request_, graph_.ranks, conditions_);
    for (rank_ = 0; rank_ < graph_.ranks; ++rank_) add_plan(make_plan(algorithm_, request_, rank_));
    first_queue_.push_back(keys_.size());
    join_queues();
    join_copies();
    queue_at_proxies();
    return std::move(graph_);
  }

 private:
  void add_plan(const Plan& plan) {
    check_size(graph_.steps.size() + graph_.ports.size() + entries_of(plan, call_), algorithm_, request_,
               conditions_);
    graph_.pieces = plan.pieces;
    graph_.most_lanes = std::max(graph_.most_lanes, plan.lanes.size());
    depth_ = plan.depth;
    scratch_units_.push_back(plan.scratch_chunks + plan.wide_scratch_chunks * wide_ratio_);
    first_queue_.push_back(keys_.size());
    for (const Lane& lane : plan.lanes) {
      const auto first = static_cast<std::uint32_t>(graph_.steps.size());
      for (const Loop& loop : lane.loops) add_loop(plan, loop);
      graph_.lanes.push_back({rank_, first, static_cast<std::uint32_t>(graph_.steps.size())});
    }
    const auto own = keys_.begin() + first_queue_.back();
    std::sort(own, keys_.end());
    keys_.erase(std::unique(own, keys_.end()), keys_.end());
  }

  void add_loop(const Plan& plan, const Loop& loop) {
    if (loop.count <= 0 || loop.steps.empty()) return;
    graph_.steps_in_a_round += static_cast<double>(loop.count) * loop.steps.size();
    const bool rolled = stays_rolled(loop, call_);
    for (std::int64_t iteration = 0; iteration < (rolled ? 1 : loop.count); ++iteration) {
      for (const Step& step : loop.steps) {
        add_step(plan, step, iteration, rolled ? loop.count : 1);
        copying_.push_back(copying_of(step, graph_.steps.back()));
      }
    }
    if (rolled && loop.count > 1) graph_.steps.back().closes_loop = loop.steps.size();
  }

  // Returns the units of all the operands.
  double add_operands(const std::vector<Operand>& operands, bool are_sources, std::int64_t iteration,
                      double length) {
    StepGraph::Step& step = graph_.steps.back();
    double total = 0;
    for (const Operand& operand : operands) {
      const float units = length * (operand.precision == Precision::wide ? wide_ratio_ : 1);
      const std::int64_t first = operand.fan ? 0 : iteration;
      for (std::int64_t i = first; i < first + operand.fan.value_or(1); ++i) {
        const int peer = operand.peer ? operand.peer->at(i) : rank_;
        total += units;
        if (operand.space == Space::connection) {
          add_queue_port(are_sources ? Use::receive : Use::send, peer, operand.index.at(i), units);
          step.local_units += are_sources && !step.adds_in_switch ? units : 0;
        } else if (peer == rank_) {
          step.local_units += units;
        } else {
          touches_.push_back({peer, 0, units, are_sources ? Use::read : Use::write});
        }
      }
    }
    return total;
  }

  void add_queue_port(Use use, std::int64_t peer, std::int64_t channel, float units) {
    if (channel < 0 || channel > UINT32_MAX) refuse("a plan uses channel {}; the limit is 2^32", channel);
    const StepGraph::Port& port = graph_.ports.emplace_back(
        StepGraph::Port{static_cast<std::int32_t>(peer), static_cast<std::uint32_t>(channel), units, use});
    const bool gives = use >= Use::send;
    ++(gives ? graph_.steps.back().gives : graph_.steps.back().takes);
    if (gives) keys_.push_back(key_of(port, rank_, port.peer));
  }

  void add_step(const Plan& plan, const Step& step, std::int64_t iteration, std::uint32_t repeats) {
    StepGraph::Step& added = graph_.steps.emplace_back(
        StepGraph::Step{.first_port = static_cast<std::uint32_t>(graph_.ports.size()),
                        .repeats = repeats,
                        .action = step.action});
    if (step.action == Action::signal || step.action == Action::wait) {
      return add_queue_port(step.action == Action::signal ? Use::signal : Use::wait, step.peer.at(iteration),
                            step.channel.at(iteration), 0);
    }
    touches_.clear();
    // Packets always fill a tile.
    const double length =
        graph_.sends_packets ? step.width : step_length(call_, largest_, plan, step, iteration);
    added.adds_in_switch = uses_switch_ && step.reduces_in_switch && suits_switch_sum(call_);
    added.multicasts = uses_switch_ && step.multicasts;
    // Through the switch, one load or store stands for all ranks'.
    const double read =
        add_operands(step.sources, true, iteration, length) / (added.adds_in_switch ? request_.ranks() : 1);
    const double written =
        add_operands(step.destinations, false, iteration, length) / (added.multicasts ? request_.ranks() : 1);
    const bool combines = step.sources.size() > 1 || (!step.sources.empty() && step.sources[0].fan > 1);
    added.switch_units = added.adds_in_switch ? read : added.multicasts ? written : 0;
    // A reduction of packets has twice as much in flight.
    const double reduce_gbs = costs_.block_reduce_gbs * (graph_.sends_packets ? 2 : 1);
    added.turns = step.width;
    added.fixed_us = costs_.step_us * step.width;
    added.block_us_per_byte = 1e-3 * std::max(read / (combines ? reduce_gbs : costs_.block_copy_gbs),
                                              written / costs_.block_copy_gbs);
    added.touches = touches_.size();
    graph_.ports.insert(graph_.ports.end(), touches_.begin(), touches_.end());
  }

  // Names a queue among its sender's by the distance to the receiver, which is the same in every period.
  std::uint64_t key_of(const StepGraph::Port& port, int sender, int receiver) const {
    const std::uint64_t distance = symmetry_.distance(sender, receiver);
    const bool is_semaphore = port.use == Use::wait || port.use == Use::signal;
    return (distance * 2 + is_semaphore) << 32 | port.queue;
  }

  std::uint32_t queue_of(const StepGraph::Port& port, int rank) const {
    const int sender = port.use >= Use::send ? rank : port.peer;
    const std::uint64_t key = key_of(port, sender, port.use >= Use::send ? port.peer : rank);
    const auto last = keys_.begin() + first_queue_[sender % graph_.ranks + 1];
    const auto found = std::lower_bound(keys_.begin() + first_queue_[sender % graph_.ranks], last, key);
    if (found == last || *found != key)
      refuse("in {}, rank {} waits for rank {}, which sends nothing", algorithm_.name, rank, sender);
    return found - keys_.begin();
  }

  bool needs_proxy(const StepGraph::Port& port, const StepGraph::Lane& lane) const {
    return port.use == Use::send && request_.layout.node_of(port.peer) != request_.layout.node_of(lane.rank);
  }

  void queue_at_proxies() {
    for (const StepGraph::Lane& lane : graph_.lanes) {
      for (StepGraph::Step& step :
           std::span(graph_.steps).subspan(lane.first_step, lane.end_step - lane.first_step)) {
        if (step.gives < 2) continue;
        const auto posts =
            std::ranges::count_if(std::span(graph_.ports).subspan(step.first_port + step.takes, step.gives),
                                  [&](const StepGraph::Port& port) { return needs_proxy(port, lane); });
        if (posts > 1) step.posting_us = (posts - 1) * costs_.next_message_us;
      }
    }
  }

  void join_queues() {
    graph_.queues.resize(keys_.size());
    std::vector<float> slot_units(keys_.size());
    std::vector<std::uint64_t> inbox_units(graph_.ranks);
    std::vector<double> traffic(2 * std::size_t{1} *
                                graph_.ranks);  // In packets, by rank: received, and sent.
    messages_.resize(keys_.size());
    for (const StepGraph::Lane& lane : graph_.lanes) {
      for (std::uint32_t number = lane.first_step; number < lane.end_step; ++number) {
        const StepGraph::Step& step = graph_.steps[number];
        for (StepGraph::Port& port :
             std::span(graph_.ports).subspan(step.first_port, step.takes + step.gives)) {
          port.queue = queue_of(port, lane.rank);
          StepGraph::Queue& queue = graph_.queues[port.queue];
          if (port.use == Use::receive) queue.stays_at_sender = step.adds_in_switch;
          if (graph_.sends_packets)
            traffic[2 * lane.rank + (port.use == Use::send ? 1 : 0)] +=
                static_cast<double>(port.units) * step.repeats;
          if (port.use < Use::send) continue;
          queue.receiver = port.peer % graph_.ranks;
          queue.has_credits = port.use == Use::send;
          queue.capacity = queue.has_credits ? depth_ : queue.capacity + step.repeats;
          messages_[port.queue] += step.repeats;
          const float growth = std::max(std::ceil(port.units) - slot_units[port.queue], 0.0F);
          slot_units[port.queue] += growth;
          const std::uint64_t units = static_cast<std::uint64_t>(growth) * depth_;
          (graph_.sends_packets ? inbox_units : scratch_units_)[queue.receiver] += units;
          // A proxy takes a message from slots of the sender's own.
          if (needs_proxy(port, lane)) scratch_units_[lane.rank] += units;
        }
      }
    }
    graph_.scratch_units = *std::max_element(scratch_units_.begin(), scratch_units_.end());
    graph_.inbox_units = std::ranges::max(inbox_units);
    graph_.packet_units = std::ceil(std::ranges::max(traffic));
  }

  // Its connection must have room for a whole round, and must not be among the joint step's already.
  bool may_join(std::uint32_t number, std::span<const StepGraph::Port> joined) const {
    if (copying_[number] == Copying::other || copying_[number] == Copying::put)
      return copying_[number] == Copying::put;
    const std::uint32_t queue = graph_.ports[graph_.steps[number].first_port].queue;
    return messages_[queue] <= depth_ &&
           (messages_[queue] == 1 || std::ranges::count(joined, queue, &StepGraph::Port::queue) == 0);
  }

  // Each copy of a joint step gets an equal team of threads, so the longest sets the pace.
  void join_copies() {
    std::uint32_t kept = 0;
    for (StepGraph::Lane& lane : graph_.lanes) {
      std::uint32_t moves = 0;  // Of the last step, if it can take more.
      for (std::uint32_t number = std::exchange(lane.first_step, kept); number < lane.end_step; ++number) {
        const StepGraph::Step step = graph_.steps[number];
        if (moves == 0 || moves == kernels::max_step_moves || copying_[number] != copying_[number - 1] ||
            !may_join(number, std::span(graph_.ports).subspan(step.first_port - moves, moves))) {
          moves = may_join(number, {}) ? 1 : 0;
          graph_.steps[kept++] = step;
          continue;
        }
        StepGraph::Step& joint = graph_.steps[kept - 1];
        joint.block_us_per_byte =
            std::max(joint.block_us_per_byte / moves, step.block_us_per_byte) * (moves + 1);
        joint.local_units += step.local_units;
        joint.takes += step.takes;
        joint.gives += step.gives;
        joint.touches += step.touches;
        graph_.most_moves = std::max(graph_.most_moves, ++moves);
      }
      lane.end_step = kept;
    }
    graph_.steps.resize(kept);
  }

  const Algorithm& algorithm_;
  const Request& request_;
  const Call& call_;
  const Symmetry& symmetry_;
  const Conditions& conditions_;
  const Costs& costs_ = conditions_.costs;
  bool uses_switch_;
  std::size_t largest_ = largest_block(call_);
  std::size_t wide_ratio_ = wide_ratio(call_);
  StepGraph graph_;
  std::vector<std::uint64_t> keys_;           // Of the queues, by sender and then ascending.
  std::vector<std::uint32_t> first_queue_;    // By sender.
  std::vector<std::uint64_t> scratch_units_;  // By rank.
  std::vector<StepGraph::Port> touches_;      // Of the step in hand.
  std::vector<Copying> copying_;              // By step, until they are joined.
  std::vector<std::uint32_t> messages_;       // In a round, by queue.
  int rank_ = 0;
  std::uint32_t depth_ = 1;
};

}  // namespace

void require_room(const Algorithm& algorithm, const Request& request, int ranks,
                  const Conditions& conditions) {
  const double least = std::min(entries_of(make_plan(algorithm, request, 0), request.call),
                                entries_of(make_plan(algorithm, request, ranks - 1), request.call));
  constexpr double entries_of_planning = 16;  // Making even the shortest plan takes as long as so many.
  check_size(std::max(least, entries_of_planning) * ranks, algorithm, request, conditions);
}

StepGraph build_graph(const Algorithm& algorithm, const Request& request, const Symmetry& symmetry,
                      const Conditions& conditions) {
  return GraphBuilder(algorithm, request, symmetry, conditions).build();
}

}  // namespace lockstep::timing
