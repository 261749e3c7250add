// The time of a training step, and where it goes.
#pragma once

#include <array>

#include "workload/traffic.h"

namespace lockstep::workload {

struct Slice {
  double start_us;
  double end_us;
  std::uint32_t label;
  std::uint16_t track;
  Activity activity;
};

struct Timeline {
  std::vector<Track> tracks;
  std::vector<std::string> labels;
  std::vector<Slice> slices;  // From the first step's start.
};

struct CallCount {
  CallSummary call;
  double count = 0;  // In a step, on the rank that makes most.
};

// The busiest GPU's computation, what it waits for and its idle time add up to the step.
struct Step {
  int ranks = 0;
  double step_us = 0;
  timing::Range range;  // With all calls at the ends of theirs.
  int busiest_rank = 0;
  double compute_us = 0;
  std::array<double, parallelisms> exposed_us{};  // By Activity.
  double idle_us = 0;
  std::vector<CallCount> calls;  // Those that take longest in all come first.
  std::vector<std::string> assumptions;
  Timeline timeline;
};

struct Detail {
  bool has_range = true;
  bool has_timeline = false;
};

// Some steps as tasks. They run from the end of `begin`, or from 0, to the end of `end`.
struct StepTasks {
  TaskGraph graph;
  TaskId begin = no_task;
  TaskId end = no_task;
  int steps = 1;
  std::vector<std::pair<TaskId, TaskId>>
      spans;  // Shown as one slice, in the second's name: a wait and what follows.
};

// `traffic` is null if no task has a transfer.
Step time_step(const StepTasks& tasks, const Traffic* traffic, const Detail& detail);

}  // namespace lockstep::workload
