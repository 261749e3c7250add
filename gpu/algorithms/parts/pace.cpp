// Between nodes, a plan of many pieces is often held back by the executor and not by the links: scratch cuts
// it into many rounds that each pay the network's latency, and its small tiles keep few blocks busy.
#include <algorithm>
#include <map>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "executor/tiling.h"
#include "plan/unroll.h"

namespace lockstep::algorithms {
namespace {

constexpr std::uint64_t usual_sweep_bytes = 8 << 10;  // Assumed, like the overheads in cost.cpp.

bool is_message(const Operand& it) { return it.space == Space::connection && it.peer && it.fan != 0; }

bool sends(const Step& step) { return std::ranges::any_of(step.destinations, is_message); }

// Making the plans would take longer than such a call, and it is one round in any case.
bool is_small(const Request& request) {
  return block_bytes(request.call) * (is_one_block(request.call.collective) ? 1 : request.ranks()) < 64 << 10;
}

class Pace {
 public:
  Pace(const Request& request, const Plan& plan) : request_(request), plan_(plan) {
    const Program program{.pieces = plan.pieces, .scratch_units = scratch_units(), .semaphores = 1};
    const auto lanes = static_cast<std::uint32_t>(std::max<std::size_t>(plan.lanes.size(), 1));
    const auto [tiling, slices] =
        choose_tiling(program, {.count = std::max<std::size_t>(largest_, 1),
                                .element_bytes = static_cast<std::uint32_t>(size_of(request.call.type)),
                                .scratch_bytes = std::max(usual_scratch_bytes, least_scratch_bytes(program)),
                                .most_slices = std::max(usual_blocks / lanes, 1U),
                                .sweep_bytes = usual_sweep_bytes});
    slices_ = slices;
    rounds_ = static_cast<double>(divide_up(tiling.tiles, slices));
    unit_bytes_ = block_bytes(request.call) / static_cast<double>(plan.pieces) / rounds_;
  }

  // The first round passes through the lanes in their order, and the slowest lane paces the others.
  double time_us() const {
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
    return algorithms::time_us(request_, {}) + first_us + (rounds_ - 1) * slowest_us;
  }

 private:
  std::int64_t units_of(const Operand& operand) const {
    return operand.precision == Precision::wide ? wide_ratio(request_.call) : 1;
  }

  // Its own chunks, and a row of slots for each connection that it receives on.
  std::uint64_t scratch_units() const {
    std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> slots;  // By first peer and channel.
    for (const Lane& lane : plan_.lanes) {
      for (const Loop& loop : lane.loops) {
        for (const Step& step : loop.steps) {
          for (const Operand& source : step.sources) {
            if (!is_message(source) || loop.count <= 0) continue;
            const std::int64_t peers = source.peer->is_constant() ? 1 : source.fan.value_or(loop.count);
            std::int64_t& slot = slots[{source.peer->at(0), source.index.at(0)}];
            slot = std::max(slot, peers * step.width * units_of(source));
          }
        }
      }
    }
    std::int64_t units = plan_.scratch_chunks + plan_.wide_scratch_chunks * wide_ratio(request_.call);
    for (const auto& [connection, slot] : slots) units += slot * plan_.depth;
    return units;
  }

  bool is_far(const Operand& operand, std::int64_t iteration) const {
    return is_on_another_node(request_.layout, plan_.rank, operand.peer->at(operand.fan ? 0 : iteration));
  }

  // Of all its iterations. A lane that receives after it has sent waits for an answer.
  double moves_us(const Step& step, const Loop& loop, bool& has_sent) const {
    const auto count = static_cast<double>(loop.count);
    double work_us = 0;
    if (has_counts(request_.call.collective)) {
      for (std::int64_t i = 0; i < loop.count; ++i) work_us += move_us(step, i);
    } else {
      work_us = count * move_us(step, 0);
    }
    double wait_us = 0;
    bool keeps_its_senders = true;
    for (const Operand& source : step.sources) {
      if (!is_message(source) || !has_sent) continue;
      wait_us = std::max(wait_us, hop_us(request_.layout, is_far(source, 0)));
      keeps_its_senders &= source.fan || source.peer->is_constant();
    }
    has_sent |= sends(step);
    // Messages from different ranks travel at once, unless each answers one of this loop's.
    if (loop.count == 1 || (!keeps_its_senders && std::ranges::none_of(loop.steps, sends)))
      return work_us + wait_us;
    // A connection's slots are in flight together, and each is free again after a round trip.
    return std::max(work_us, count * 2 * wait_us / plan_.depth);
  }

  double move_us(const Step& step, std::int64_t iteration) const {
    const double step_bytes = unit_bytes_ * step_length(request_.call, largest_, plan_, step, iteration);
    const auto bytes_of = [&](const Operand& it) {
      return step_bytes * static_cast<double>(units_of(it) * it.fan.value_or(1));
    };
    double read = 0;
    double written = 0;
    double wire_us = 0;
    for (const Operand& source : step.sources) read += bytes_of(source);
    for (const Operand& destination : step.destinations) {
      written += bytes_of(destination);
      if (!is_message(destination)) continue;
      const Layout& layout = request_.layout;
      const Reach& reach = is_far(destination, iteration) ? layout.between_nodes : layout.inside_node;
      const bool spreads =
          &reach == &layout.inside_node && (destination.fan || !destination.peer->is_constant());
      wire_us += (spreads ? unevenness(layout) : 1) * transfer_us(bytes_of(destination), reach.one_peer_gbs);
    }
    return gpu_message_us + std::max(wire_us, transfer_us(std::max(read, written), slices_ * block_gbs));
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
  return [estimate = std::move(estimate), planner = std::move(planner)](const Request& request) {
    double longest_us = estimate(request);
    if (request.on_host || request.layout.nodes() == 1 || is_small(request)) return longest_us;
    const int root = root_of(request.call);
    for (const int me : {root, (root + request.ranks() / 2) % request.ranks()}) {
      PlanBuilder rank(me, request.ranks());
      planner(request, rank);
      longest_us = std::max(longest_us, Pace(request, rank.take()).time_us());
    }
    return longest_us;
  };
}

}  // namespace lockstep::algorithms
