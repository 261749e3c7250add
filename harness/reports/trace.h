// A simulated call or step as a trace for ui.perfetto.dev: a process for each rank, and a thread for each
// lane or stream.
#pragma once

#include <string>

#include "calibration/predict.h"
#include "files/output_file.h"
#include "workload/step.h"

namespace lockstep::harness {

inline constexpr int traced_ranks = 64;  // The first ones. Stragglers come on top.
inline constexpr std::size_t max_trace_steps = 200'000;

struct Trace {
  void write(const OutputFile& file) const;  // It warns of steps that are left out.

  std::string json;
  std::size_t steps = 0;
  std::size_t steps_left_out = 0;  // Of the traced ranks, past the limit.
};

Trace trace_call(const timing::Model& model, timing::Scenario scenario, std::uint64_t bytes);
Trace trace_step(const workload::Step& step, const std::string& command);

}  // namespace lockstep::harness
