// A plan is often held back by the executor and not by the links: scratch cuts it into many rounds that each
// pay the links' latency, its small tiles keep few blocks busy, and a lane makes its moves one after another.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "executor/tiling.h"
#include "plan/unroll.h"

namespace lockstep::algorithms {
namespace {

bool is_message(const Operand& it) { return it.space == Space::connection && it.peer && it.fan != 0; }

bool sends(const Step& step) { return std::ranges::any_of(step.destinations, is_message); }

// Whether all its steps are plain copies to peers that change, or all from them.
bool joins(const Loop& loop) {
  const auto all_use = [&](Operands Step::*side, Operands Step::*other) {
    return std::ranges::all_of(loop.steps, [&](const Step& step) {
      if (step.action != Action::move || step.width != 1 || step.sources.size() != 1 ||
          step.destinations.size() != 1)
        return false;
      const Operand& end = (step.*side)[0];
      return end.peer && !end.fan && !end.peer->is_constant() && end.precision == Precision::narrow &&
             !is_message((step.*other)[0]);
    });
  };
  return all_use(&Step::sources, &Step::destinations) || all_use(&Step::destinations, &Step::sources);
}

// Making the plans would take longer than such a call, and it is one round in any case.
bool is_small(const Request& request) {
  if (sends_packets(request) && request.ranks() > 8) return false;  // Few blocks serve all these peers.
  return longer_buffer_bytes(request) <= 64 << 10;
}

struct LaneTimes {
  double first_round_us;
  double call_us;
};

class Pace {
 public:
  Pace(const Request& request, const Plan& plan) : request_(request), plan_(plan) {
    Program program{.pieces = plan.pieces, .scratch_units = scratch_units(), .semaphores = 1};
    if (sends_packets(request)) {
      program.slot_units = std::exchange(program.scratch_units, 0);
      program.packet_units = std::max(message_units(&Step::sources), message_units(&Step::destinations));
      program.laps = 1;
    }
    const auto lanes = static_cast<std::uint32_t>(std::max<std::size_t>(plan.lanes.size(), 1));
    const auto [tiling, slices] = choose_tiling(
        program, {.count = std::max<std::size_t>(largest_, 1),
                  .element_bytes = static_cast<std::uint32_t>(size_of(request.call.type)),
                  .scratch_bytes = std::max(prices::scratch_bytes * prices::scratch_growth(request.ranks()),
                                            least_scratch_bytes(program)),
                  .most_slices = std::max(blocks_of(request) / lanes, 1U),
                  .sweep_bytes = prices::sweep_bytes,
                  .slot_bytes = std::max(prices::inbox_bytes, least_slot_bytes(program))});
    slices_ = slices;
    rounds_ = static_cast<double>(divide_up(tiling.tiles, slices));
    unit_bytes_ = (sends_packets(request) ? 2 : 1) * block_bytes(request.call) /
                  static_cast<double>(plan.pieces) / rounds_;
  }

  // The first round passes through the lanes in their order, and the slowest lane paces the others.
  LaneTimes times() const {
    std::map<std::int64_t, double> signalled_us;  // By channel, from this rank's earlier lanes.
    double first_us = 0;
    double slowest_us = 0;
    for (const Lane& lane : plan_.lanes) {
      double start_us = 0;
      double busy_us = 0;
      bool has_sent = false;
      for (const Loop& loop : lane.loops) {
        for (const Step& step : loop.steps) {
          if (loop.count <= 0) continue;
          if (step.action < Action::signal) {
            busy_us += moves_us(step, loop, has_sent);
          } else if (step.peer.at(0) == plan_.rank && step.action == Action::signal) {
            signalled_us[step.channel.at(0)] = start_us + busy_us;
          } else if (step.peer.at(0) == plan_.rank) {
            start_us = std::max(start_us, signalled_us[step.channel.at(0)] - busy_us);
          }
        }
      }
      first_us = std::max(first_us, start_us + busy_us);
      slowest_us = std::max(slowest_us, busy_us);
    }
    return {first_us, time_us(request_, {}) + first_us + (rounds_ - 1) * slowest_us};
  }

 private:
  std::int64_t units_of(const Operand& operand) const {
    return operand.precision == Precision::wide ? wide_ratio(request_.call) : 1;
  }

  void each_message(Operands Step::*side,
                    const std::function<void(const Loop&, const Step&, const Operand&)>& visit) const {
    for (const Lane& lane : plan_.lanes) {
      for (const Loop& loop : lane.loops) {
        for (const Step& step : loop.steps) {
          for (const Operand& end : step.*side) {
            if (is_message(end) && loop.count > 0) visit(loop, step, end);
          }
        }
      }
    }
  }

  std::uint64_t message_units(Operands Step::*side) const {
    std::uint64_t units = 0;
    each_message(side, [&](const Loop& loop, const Step& step, const Operand& end) {
      units += loop.count * end.fan.value_or(1) * step.width * units_of(end);
    });
    return units;
  }

  // Its own chunks, and a row of slots for each connection that it receives on. A proxy needs as many
  // again for what it sends.
  std::uint64_t scratch_units() const {
    struct Channel {
      std::map<std::int64_t, double> slots;  // By first peer.
      double widest = 0;
    };
    std::map<std::int64_t, Channel> channels;
    each_message(&Step::sources, [&](const Loop& loop, const Step& step, const Operand& source) {
      const std::int64_t peers = source.peer->is_constant() ? 1 : source.fan.value_or(loop.count);
      const double units = (1 + far_share(source, loop)) * step.width * units_of(source);
      Channel& channel = channels[source.index.at(0)];
      double& slots = channel.slots[source.peer->at(0)];
      slots = std::max(slots, peers * units);
      channel.widest = std::max(channel.widest, units);
    });
    double units = plan_.scratch_chunks + plan_.wide_scratch_chunks * wide_ratio(request_.call);
    for (const auto& [number, channel] : channels) {
      double all = 0;
      for (const auto& [peer, slots] : channel.slots) all += slots;
      units +=
          std::min(all, channel.widest * (plan_.ranks - 1)) * plan_.depth;  // Steps may share their peers.
    }
    return std::ceil(units);
  }

  double far_share(const Operand& operand, const Loop& loop) const {
    return algorithms::far_share(request_.layout, plan_.rank, *operand.peer,
                                 operand.fan.value_or(loop.count));
  }

  // Of all its iterations. A lane that receives after it has sent waits for an answer.
  double moves_us(const Step& step, const Loop& loop, bool& has_sent) const {
    const auto count = static_cast<double>(loop.count);
    double work_us = 0;
    if (has_counts(request_.call.collective)) {
      for (std::int64_t i = 0; i < loop.count; ++i) work_us += move_us(step, loop, i);
    } else {
      work_us = count * move_us(step, loop, 0);
    }
    double wait_us = 0;
    bool keeps_its_senders = true;
    for (const Operand& source : step.sources) {
      if (!is_message(source) || !has_sent) continue;
      wait_us = std::max(wait_us, hop_us(request_.layout, far_share(source, loop) > 0) + fence_us(request_));
      keeps_its_senders &= source.fan || source.peer->is_constant();
    }
    has_sent |= sends(step);
    // Messages from different ranks travel at once, unless each answers one of this loop's.
    if (loop.count == 1 || (!keeps_its_senders && std::ranges::none_of(loop.steps, sends)))
      return work_us + wait_us;
    // A connection's slots are in flight together, and each is free again after a round trip.
    return std::max(work_us, count * 2 * wait_us / plan_.depth);
  }

  double move_us(const Step& step, const Loop& loop, std::int64_t iteration) const {
    const Layout& layout = request_.layout;
    const double step_bytes =
        unit_bytes_ *
        (sends_packets(request_) ? step.width : step_length(request_.call, largest_, plan_, step, iteration));
    const auto bytes_of = [&](const Operand& it) {
      return step_bytes * static_cast<double>(units_of(it) * it.fan.value_or(1));
    };
    double read = 0;
    double written = 0;
    double near_us = 0;
    double far_us = 0;
    double posts = 0;
    for (const Operand& source : step.sources) read += bytes_of(source);
    if (sends_packets(request_) && step.sources.size() > 1) read /= 2;  // It has twice as much in flight.
    for (const Operand& destination : step.destinations) {
      const double bytes = bytes_of(destination);
      written += bytes;
      if (!is_message(destination)) continue;
      const double far = far_share(destination, loop);
      const bool spreads = destination.fan || !destination.peer->is_constant();
      // A steady peer may be a neighbour in a ring, which keeps to the best links.
      const double near_gbs =
          spreads ? layout.inside_node.one_peer_gbs / unevenness(layout)
                  : std::max(layout.inside_node.one_peer_gbs, inside_ring_gbs(layout) / layout.rings.size());
      near_us += transfer_us((1 - far) * bytes, prices::local_speed * near_gbs);
      far_us += transfer_us(far * bytes, layout.between_nodes.one_peer_gbs);
      posts += far * static_cast<double>(destination.fan.value_or(1));
    }
    const bool is_joined = joins(loop);
    const double turns =
        is_joined ? 1 / std::min<double>(joined_copies(request_), loop.count * std::ssize(loop.steps))
                  : step.width;
    const double tile_bytes = unit_bytes_ / slices_;
    const double block_us =
        turns * prices::threads_for(tile_bytes, is_joined ? 1 / turns : 1) * prices::thread_turn_us +
        std::max(
            transfer_us(read, slices_ * (step.sources.size() > 1 ? prices::reduce_gbs : prices::copy_gbs)),
            transfer_us(written, slices_ * prices::copy_gbs));
    return turns * prices::first_load_us +
           std::max({near_us, far_us, block_us, (posts - (is_joined ? 0 : 1)) * prices::next_message_us});
  }

  const Request& request_;
  const Plan& plan_;
  std::size_t largest_ = largest_block(request_.call);
  double slices_ = 1;
  double rounds_ = 1;
  double unit_bytes_ = 0;  // Of one chunk in one round.
};

}  // namespace

Estimate paced(Estimate estimate, Planner planner) {
  estimate = with_host_traffic(std::move(estimate), planner);
  return [estimate = std::move(estimate), planner = std::move(planner)](const Request& request) {
    const double counted_us = estimate(request);
    if (shares_memory(request) || is_small(request)) return counted_us;
    const auto times_of = [&](int me) {
      PlanBuilder rank(me, request.ranks());
      planner(request, rank);
      return Pace(request, rank.take()).times();
    };
    const int root = root_of(request.call);
    const LaneTimes first = times_of(root), other = times_of((root + request.ranks() / 2) % request.ranks());
    // With a root, one of the two starts only after the other's first round.
    const double lag_us =
        has_root(request.call.collective) ? std::min(first.first_round_us, other.first_round_us) : 0;
    return std::max(counted_us, std::max(first.call_us, other.call_us) + lag_us);
  };
}

}  // namespace lockstep::algorithms
