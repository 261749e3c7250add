#include "plan/plan_shape.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "plan/unroll.h"
#include "vocabulary/fail.h"

// Sizes are added up as doubles, which cannot overflow and are exact far beyond any limit.
namespace lockstep {
namespace {

double magnitude(std::int64_t number) { return std::abs(static_cast<double>(number)); }

bool may_overflow(const Index& index, std::int64_t count) {
  constexpr double largest = 0x1p61;
  const double inner = magnitude(index.base) + magnitude(index.stride) * magnitude(count);
  const double scaled =
      (index.table ? 0x1p31 : std::max(inner, magnitude(index.modulus))) * magnitude(index.scale);
  return std::max({inner, magnitude(index.modulus), scaled + magnitude(index.offset)}) > largest;
}

const char* operand_fault(const Operand& operand, std::int64_t loop_count) {
  const std::int64_t count = operand.fan.value_or(loop_count);
  if (count < 0) return "has a negative fan";
  if (may_overflow(operand.index, count) || (operand.peer && may_overflow(*operand.peer, count))) {
    return "has an index that may pass 2^61";
  }
  if (operand.precision == Precision::wide &&
      (operand.space == Space::input || operand.space == Space::output)) {
    return "names the input or output as wide; only scratch and connections can be";
  }
  return nullptr;
}

const char* step_fault(const Step& step, std::int64_t loop_count, Collective collective) {
  if (may_overflow(step.peer, loop_count) || may_overflow(step.channel, loop_count)) {
    return "has an index that may pass 2^61";
  }
  if (step.action == Action::signal || step.action == Action::wait) {
    return step.sources.empty() && step.destinations.empty() ? nullptr : "is a signal or wait with operands";
  }
  if (collective == Collective::barrier) return "moves data, but a barrier has none; use signals";
  if (step.width < 1) return "has a width below 1";
  if (step.width > 1 && has_counts(collective)) return "has a width above 1, which a _v form cannot run";
  if (step.action == Action::finish && !reduces(collective))
    return "finishes, but the collective does not reduce";
  for (const auto* operands : {&step.sources, &step.destinations}) {
    for (const Operand& operand : *operands) {
      if (const char* fault = operand_fault(operand, loop_count)) return fault;
      if (operand.precision == Precision::wide && !reduces(collective)) {
        return "uses wide precision, but the collective does not reduce";
      }
    }
  }
  return nullptr;
}

double step_size(const Step& step) {
  double operands = 0;
  for (const auto* side : {&step.sources, &step.destinations}) {
    for (const Operand& operand : *side) operands += std::max(1.0, magnitude(operand.fan.value_or(1)));
  }
  return std::max(1.0, operands * std::max(1.0, magnitude(step.width)));
}

double unrolled_size(const Plan& plan) {
  double size = 0;
  for (const Lane& lane : plan.lanes) {
    for (const Loop& loop : lane.loops) {
      for (const Step& step : loop.steps) size += step_size(step) * std::max<std::int64_t>(loop.count, 0);
    }
  }
  return size;
}

// Returns whether any goes through the switch.
bool check_steps(const Plan& plan, Collective collective) {
  bool uses_switch = false;
  for (std::int64_t lane = 0; lane < std::ssize(plan.lanes); ++lane) {
    std::int64_t first = 0;
    for (const Loop& loop : plan.lanes[lane].loops) {
      if (loop.count <= 0) continue;
      for (std::int64_t i = 0; i < std::ssize(loop.steps); ++i) {
        if (const char* fault = step_fault(loop.steps[i], loop.count, collective)) {
          throw Refusal({plan.rank, lane, first + i, "", fault});
        }
        uses_switch |= loop.steps[i].reduces_in_switch || loop.steps[i].multicasts;
      }
      first += loop.count * std::ssize(loop.steps);
    }
  }
  return uses_switch;
}

// The switch reaches one address on all GPUs. So the messages of such a step must take their slots in step
// with each other, and can't lie both with their senders, to be added, and with their receivers.
void check_switch_steps(std::span<const Plan> plans) {
  std::map<std::int64_t, bool> is_multicast;  // By channel.
  for (const Plan& plan : plans) {
    std::map<std::pair<std::int64_t, bool>, bool> is_switched;  // By channel, and whether this rank sends.
    for (std::int64_t lane = 0; lane < std::ssize(plan.lanes); ++lane) {
      for (LaneCursor cursor(plan.lanes[lane], plan.rank); !cursor.done(); cursor.advance()) {
        const auto refuse_step = [&](std::string fault) {
          throw Refusal({plan.rank, lane, cursor.number(), "", std::move(fault)});
        };
        const UnrolledStep& step = cursor.step();
        if (step.reduces_in_switch &&
            std::ranges::count(step.destinations, Precision::wide, &Place::precision) > 0)
          refuse_step("has a wide destination, but the switch rounds its sum to the element type");
        for (const bool sends : {false, true}) {
          const std::vector<Place>& places = sends ? step.destinations : step.sources;
          const bool switched = sends ? step.multicasts : step.reduces_in_switch;
          if (switched && !suit_switch(places, plan.ranks)) {
            refuse_step(
                fmt::format("goes through the switch, so its {} must name one narrow chunk or channel of "
                            "every rank, in order",
                            sends ? "destinations" : "sources"));
          }
          for (const Place& place : places) {
            if (place.space != Space::connection) continue;
            if (switched && is_multicast.try_emplace(place.index, sends).first->second != sends)
              refuse_step(
                  fmt::format("uses channel {} both to multicast and to reduce in the switch", place.index));
            if (is_switched.try_emplace({place.index, sends}, switched).first->second != switched)
              refuse_step(fmt::format("uses channel {} both through the switch and without it", place.index));
          }
        }
      }
    }
  }
}

std::string header_fault(std::span<const Plan> plans, int rank) {
  const Plan& plan = plans[rank];
  if (plan.rank != rank || plan.ranks != std::ssize(plans)) {
    return fmt::format("has the plan of rank {} of {}, among {} plans", plan.rank, plan.ranks, plans.size());
  }
  if (plan.pieces < 1 || plan.depth < 1) {
    return fmt::format("has {} pieces and depth {}; both must be 1 or more", plan.pieces, plan.depth);
  }
  if (plan.pieces != plans[0].pieces || plan.depth != plans[0].depth) {
    return fmt::format("has {} pieces and depth {}, but rank 0 has {} and {}", plan.pieces, plan.depth,
                       plans[0].pieces, plans[0].depth);
  }
  if (plan.scratch_chunks < 0 || plan.wide_scratch_chunks < 0)
    return "has a negative number of scratch chunks";
  return "";
}

}  // namespace

void check_shape(const Call& call, std::span<const Plan> plans, std::int64_t size_limit) {
  const int ranks = static_cast<int>(plans.size());
  double chunks = 0;
  double operands = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string fault = header_fault(plans, rank);
    if (!fault.empty()) throw Refusal({.rank = rank, .cause = fault});
    const Plan& plan = plans[rank];
    const int blocks =
        block_count(call, ranks, rank, Side::input) + block_count(call, ranks, rank, Side::output);
    chunks += magnitude(plan.pieces) * blocks + magnitude(plan.scratch_chunks) +
              magnitude(plan.wide_scratch_chunks);
    operands += unrolled_size(plan);
  }
  if (chunks > size_limit)
    refuse("the plan has {:.0f} chunks on all ranks; the limit is {}", chunks, size_limit);
  if (operands > size_limit) {
    refuse("the plan unrolls to {:.0f} operands on all ranks; the limit is {}", operands, size_limit);
  }
  bool has_switch_steps = false;
  for (const Plan& plan : plans) has_switch_steps |= check_steps(plan, call.collective);
  if (has_switch_steps) check_switch_steps(plans);
}

}  // namespace lockstep
