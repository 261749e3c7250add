#include "plan/unroll.h"

namespace lockstep {
namespace {

void unroll(const std::vector<Operand>& operands, int rank, std::int64_t iteration,
            std::vector<Place>& places) {
  places.clear();
  for (const Operand& operand : operands) {
    const std::int64_t first = operand.fan ? 0 : iteration;
    for (std::int64_t i = first; i < first + operand.fan.value_or(1); ++i) {
      places.push_back(
          {operand.space, operand.precision, operand.peer ? operand.peer->at(i) : rank, operand.index.at(i)});
    }
  }
}

}  // namespace

bool suit_switch(const std::vector<Place>& places, int ranks) {
  for (int rank = 0; const Place& place : places) {
    if (place.rank != rank++ || place.space != places[0].space || place.index != places[0].index ||
        place.precision != Precision::narrow)
      return false;
  }
  return std::ssize(places) == ranks;
}

LaneCursor::LaneCursor(const Lane& lane, int rank) : lane_(&lane), rank_(rank) { settle(); }

void LaneCursor::advance() {
  ++number_;
  if (++position_ == lane_->loops[loop_].steps.size()) {
    position_ = 0;
    ++iteration_;
  }
  settle();
}

void LaneCursor::settle() {
  while (!done() && (iteration_ >= lane_->loops[loop_].count || lane_->loops[loop_].steps.empty())) {
    ++loop_;
    iteration_ = 0;
  }
  if (done()) return;
  const Step& step = lane_->loops[loop_].steps[position_];
  step_.action = step.action;
  step_.width = step.width;
  step_.reduces_in_switch = step.reduces_in_switch;
  step_.multicasts = step.multicasts;
  step_.peer = step.peer.at(iteration_);
  step_.channel = step.channel.at(iteration_);
  unroll(step.sources, rank_, iteration_, step_.sources);
  unroll(step.destinations, rank_, iteration_, step_.destinations);
}

double step_length(const Call& call, std::size_t largest, const Plan& plan, const Step& step,
                   std::int64_t iteration) {
  if (!has_counts(call.collective) || call.counts.empty() || largest == 0) return step.width;
  for (const auto* operands : {&step.sources, &step.destinations}) {
    for (const Operand& operand : *operands) {
      if (operand.space > Space::output || operand.fan == 0) continue;
      const std::int64_t i = operand.fan ? 0 : iteration;
      const Side side = operand.space == Space::input ? Side::input : Side::output;
      double elements = 0;
      for (std::int64_t part = 0; part < step.width; ++part) {
        elements += block_elements(call, plan.ranks, operand.peer ? operand.peer->at(i) : plan.rank, side,
                                   (operand.index.at(i) + part) / plan.pieces);
      }
      return elements / largest;
    }
  }
  return step.width;
}

}  // namespace lockstep
