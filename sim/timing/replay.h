// Runs a step graph in virtual time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "timing/step_graph.h"

namespace lockstep::timing {

struct Event {
  int rank;
  int lane;
  Action action;
  int peer;  // The first that it sends to, or else deals with; -1 if there is none.
  std::uint64_t round;
  double ready_us;  // From here until the start, the lane waits for a message, a credit or a signal.
  double start_us;
  double end_us;
};
using Observer = std::function<void(const Event&)>;

struct Rounds {
  std::uint64_t count = 1;
  double unit_bytes = 0;  // In each round, over all slices.
  int slices = 1;
  double turn_us = 0;                    // What a block spends on a turn, besides moving data.
  bool shakes_hands = true;              // Whether a sender's first message waits for the receiver to start.
  std::uint32_t skipped_iterations = 0;  // Of each long loop.
  std::uint64_t played = 1;              // The other rounds go at the pace of the second half of these.
};

// Returns the last finish. `start_us` is by rank. An Error if the plans deadlock.
double replay(const StepGraph& graph, const Rounds& rounds, std::span<const double> start_us,
              const Observer& observer);

}  // namespace lockstep::timing
