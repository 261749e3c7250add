// A plan's steps with their loops and fans worked out.
#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/plan.h"

namespace lockstep {

inline bool is_move(Action action) { return action == Action::move || action == Action::finish; }

struct Place {
  Space space;
  Precision precision;
  std::int64_t rank;   // The memory's owner, or the connection's other end.
  std::int64_t index;  // The first chunk, or the channel.
};

struct UnrolledStep {
  Action action = Action::move;
  std::vector<Place> sources;
  std::vector<Place> destinations;
  std::int64_t width = 1;
  std::int64_t peer = 0;
  std::int64_t channel = 0;
  bool reduces_in_switch = false;
  bool multicasts = false;
};

// Whether they are one narrow chunk or channel of every rank, in order: what a switch can reach as one.
bool suit_switch(const std::vector<Place>& places, int ranks);

// Walks through one lane, which must outlive it.
class LaneCursor {
 public:
  LaneCursor(const Lane& lane, int rank);

  bool done() const { return loop_ == lane_->loops.size(); }
  const UnrolledStep& step() const { return step_; }
  std::int64_t number() const { return number_; }  // Steps passed so far.
  void advance();

 private:
  void settle();

  const Lane* lane_;
  int rank_;
  std::size_t loop_ = 0;
  std::int64_t iteration_ = 0;
  std::size_t position_ = 0;
  std::int64_t number_ = 0;
  UnrolledStep step_;
};

// How long a step is, in chunks of the call's largest block, which has `largest` elements. As in the
// executors, that is the length of its first input or output or, if it has neither, the most that any can be.
double step_length(const Call& call, std::size_t largest, const Plan& plan, const Step& step,
                   std::int64_t iteration);

}  // namespace lockstep
