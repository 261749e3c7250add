#include "lockstep/plan_builder.h"

#include <utility>

#include "vocabulary/fail.h"

namespace lockstep {

PlanBuilder::PlanBuilder(int rank, int ranks) : plan_{.rank = rank, .ranks = ranks} {}

void PlanBuilder::split_blocks(std::int64_t pieces) {
  if (pieces < 1) refuse("a plan splits blocks into {} pieces; it must be 1 or more", pieces);
  plan_.pieces = pieces;
}

void PlanBuilder::set_depth(int messages) {
  if (messages < 1) refuse("a plan's depth is {}; it must be 1 or more", messages);
  plan_.depth = messages;
}

std::int64_t PlanBuilder::allocate_scratch(std::int64_t chunks, Precision precision) {
  if (chunks < 0) refuse("a plan allocates {} scratch chunks; it must be 0 or more", chunks);
  std::int64_t& used = precision == Precision::wide ? plan_.wide_scratch_chunks : plan_.scratch_chunks;
  return std::exchange(used, used + chunks);
}

LaneBuilder PlanBuilder::add_lane() {
  plan_.lanes.emplace_back();
  return {*this, plan_.lanes.size() - 1};
}

Lane& LaneBuilder::lane() const { return builder_->plan_.lanes[lane_]; }

void LaneBuilder::add(Step step) {
  std::vector<Loop>& loops = lane().loops;
  if (builder_->looping_lane_ != lane_) {
    if (builder_->looping_lane_) refuse("a plan's loop may add steps to its own lane only");
    if (loops.empty() || loops.back().count != 1) loops.emplace_back();
  }
  loops.back().steps.push_back(std::move(step));
}

void LaneBuilder::copy(Operand source, Operands destinations, std::int64_t width) {
  reduce({std::move(source)}, std::move(destinations), width);
}

void LaneBuilder::reduce(Operands sources, Operands destinations, std::int64_t width) {
  add({Action::move, std::move(sources), std::move(destinations), width});
}

void LaneBuilder::finish(Operands sources, Operands destinations, std::int64_t width) {
  add({Action::finish, std::move(sources), std::move(destinations), width});
}

Operands LaneBuilder::on_every_rank(const Operand& operand) const {
  if (!operand.index.is_constant())
    refuse("a step through the switch names one chunk or channel, which can't depend on a counter");
  return {operand.of(Index::counter()).for_each(builder_->ranks())};
}

void LaneBuilder::switch_finish(const Operand& source, Operands destinations, std::int64_t width) {
  add({Action::finish, on_every_rank(source), std::move(destinations), width, {}, {}, true});
}

void LaneBuilder::multicast(Operand source, const Operand& destination, std::int64_t width) {
  add({Action::move, {std::move(source)}, on_every_rank(destination), width, {}, {}, false, true});
}

void LaneBuilder::switch_finish_and_multicast(const Operand& source, const Operand& destination,
                                              std::int64_t width) {
  add({Action::finish, on_every_rank(source), on_every_rank(destination), width, {}, {}, true, true});
}

void LaneBuilder::signal(Index peer, Index channel) {
  add({.action = Action::signal, .peer = std::move(peer), .channel = std::move(channel)});
}

void LaneBuilder::wait(Index peer, Index channel) {
  add({.action = Action::wait, .peer = std::move(peer), .channel = std::move(channel)});
}

void LaneBuilder::repeat(std::int64_t count, const std::function<void(const Index&)>& body) {
  if (builder_->looping_lane_) refuse("a plan's loops do not nest");
  if (count <= 0) return;
  lane().loops.push_back({count});
  builder_->looping_lane_ = lane_;
  body(Index::counter());
  builder_->looping_lane_.reset();
}

void LaneBuilder::after(LaneBuilder other) {
  if (other.lane_ == lane_) return;
  const auto channel = PlanBuilder::first_lane_channel + static_cast<std::int64_t>(other.lane_ << 15 | lane_);
  other.signal(builder_->rank(), channel);
  wait(builder_->rank(), channel);
}

}  // namespace lockstep
