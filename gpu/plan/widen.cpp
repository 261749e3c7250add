#include "plan/widen.h"

#include <algorithm>

namespace lockstep {
namespace {

template <class Visit>
void visit_steps(std::span<Plan> plans, const Visit& visit) {
  for (Plan& plan : plans) {
    for (Lane& lane : plan.lanes) {
      for (Loop& loop : lane.loops) std::ranges::for_each(loop.steps, visit);
    }
  }
}

bool names_output(const Operand& operand) { return operand.space == Space::output; }

}  // namespace

void widen_partials(std::span<Plan> plans) {
  std::int64_t wide_chunks = 0;
  std::int64_t narrow_chunks = 0;
  for (const Plan& plan : plans) {
    wide_chunks = std::max(wide_chunks, plan.wide_scratch_chunks);
    narrow_chunks = std::max(narrow_chunks, plan.scratch_chunks);
  }
  // Wide scratch holds the old wide row, the old narrow row and the copy of the output, which is one block.
  // Plans may name each other's scratch, so each part starts at the same chunk on all ranks.
  const std::int64_t first_output = wide_chunks + narrow_chunks;
  const auto moved = [&](Operand operand) {
    if (operand.space == Space::input) return operand;
    if (operand.space == Space::output) {
      operand.space = Space::scratch;
      operand.index = operand.index + first_output;
    } else if (operand.space == Space::scratch && operand.precision == Precision::narrow) {
      operand.index = operand.index + wide_chunks;
    }
    return operand.as(Precision::wide);
  };
  bool reads_output = false;
  visit_steps(plans, [&](Step& step) { reads_output |= std::ranges::any_of(step.sources, names_output); });
  visit_steps(plans, [&](Step& step) {
    step.reduces_in_switch = step.multicasts = false;
    for (Operand& source : step.sources) source = moved(source);
    std::vector<Operand> destinations;
    for (const Operand& destination : step.destinations) {
      if (names_output(destination)) destinations.push_back(destination);
      if (!names_output(destination) || reads_output) destinations.push_back(moved(destination));
    }
    step.destinations = std::move(destinations);
  });
  for (Plan& plan : plans) {
    plan.scratch_chunks = 0;
    plan.wide_scratch_chunks = first_output + (reads_output ? plan.pieces : 0);
  }
}

}  // namespace lockstep
