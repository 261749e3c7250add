// Runs a case on a subject, and judges it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/subject.h"
#include "harness/run/case_run.h"
#include "harness/run/judge.h"

namespace lockstep::harness {

// A case that the subject refuses as bad input, or has no memory for, is an Error. Anything else that goes
// wrong is a failure of the subject.
Outcome run_case(const Case& test_case, Subject subject, Expectations& expectations,
                 const RunOptions& options);

// Generated cases have tiny scratch, to reach the pipelines. This gives the case more for as long as `run` is
// refused for want of it. It returns nothing, and sets `why_not`, if no algorithm will do even so.
std::optional<Outcome> run_with_room(Case& test_case, const std::function<Outcome()>& run,
                                     std::string& why_not);

}  // namespace lockstep::harness
