// Outcomes as JSON and as text, and the command that repeats one.
#pragma once

#include <span>
#include <string>

#include "harness/run/runner.h"
#include "timing/simulator.h"

namespace lockstep::harness {

inline constexpr int result_version = 1;

// The simulator's time for what was launched, on the case's topology or else on H100s. Nothing for another
// library's call.
std::optional<timing::VirtualTime> virtual_time_of(const Case& test_case, const CaseCall& step,
                                                   const Launch& launch,
                                                   const timing::Conditions& conditions = {});

void add_virtual_times(const Case& test_case, Outcome& outcome);

// A line for each that runs on emulated GPUs though its name does not say so.
std::string emulation_notes(std::span<const Subject> subjects);

Json outcome_to_json(const Case& test_case, const Outcome& outcome);
std::string outcome_to_text(const Case& test_case, const Outcome& outcome);

struct Finding {
  std::string message;
  std::string replay;
};

Json findings_to_json(std::span<const Finding> findings);
std::string findings_to_text(std::span<const Finding> findings);

// As one word of a shell command.
std::string shell_word(std::string_view text);
std::string replay_command(const std::string& program, const Case& test_case, Subject subject,
                           const LaunchedJob* launched = nullptr);

}  // namespace lockstep::harness
