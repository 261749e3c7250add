// The language that algorithms are written in. docs/algorithms.md has examples.
#pragma once

#include <functional>
#include <vector>

#include "lockstep/plan.h"

#pragma GCC visibility push(default)
namespace lockstep {

using Operands = std::vector<Operand>;

// Appends steps to one lane.
class LaneBuilder {
 public:
  void copy(Operand source, Operands destinations, std::int64_t width = 1);
  void reduce(Operands sources, Operands destinations, std::int64_t width = 1);
  void finish(Operands sources, Operands destinations, std::int64_t width = 1);
  void signal(Index peer, Index channel = 0);
  void wait(Index peer, Index channel = 0);
  // `source`, or `destination`, stands for that chunk or channel of every rank, reached through the switch.
  void switch_finish(const Operand& source, Operands destinations, std::int64_t width = 1);
  void multicast(Operand source, const Operand& destination, std::int64_t width = 1);
  void switch_finish_and_multicast(const Operand& source, const Operand& destination, std::int64_t width = 1);
  void add(Step step);

  // Repeats `count` times the steps that `body` adds. It is called once, with the counter. Loops don't nest.
  void repeat(std::int64_t count, const std::function<void(const Index& counter)>& body);

  // What this lane does next comes after all that `other` has been given so far.
  void after(LaneBuilder other);

 private:
  friend class PlanBuilder;
  LaneBuilder(class PlanBuilder& builder, std::size_t lane) : builder_(&builder), lane_(lane) {}
  Lane& lane() const;
  Operands on_every_rank(const Operand& operand) const;

  PlanBuilder* builder_;
  std::size_t lane_;
};

// Makes one rank's plan.
class PlanBuilder {
 public:
  // Semaphore channels from here up belong to LaneBuilder::after.
  static constexpr std::int64_t first_lane_channel = std::int64_t{1} << 30;

  PlanBuilder(int rank, int ranks);

  int rank() const { return plan_.rank; }
  int ranks() const { return plan_.ranks; }

  void split_blocks(std::int64_t pieces);
  void set_depth(int messages);
  std::int64_t allocate_scratch(std::int64_t chunks, Precision precision = Precision::narrow);  // The first.
  LaneBuilder add_lane();

  Plan take() { return std::move(plan_); }

 private:
  friend class LaneBuilder;
  Plan plan_;
  std::optional<std::size_t> looping_lane_;
};

}  // namespace lockstep
#pragma GCC visibility pop
