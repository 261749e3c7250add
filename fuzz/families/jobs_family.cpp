// A program is a case with a job: processes on a simulated cluster, which regroup, meet faults and recover.
// harness/jobs has the properties.
#include <algorithm>

#include "fuzz/families/cases.h"
#include "fuzz/families/families.h"

namespace lockstep::fuzz {

Family jobs_family() {
  const auto suits = [](const Scope& scope) {
    return !scope.filter.topology && std::ranges::any_of(scope.subjects, runs_jobs);
  };
  return {"jobs",
          "whole jobs on a simulated cluster, with faults",
          30,
          suits,
          [](Draw& draw, const Scope& scope) { return case_to_json(draw_job(draw, scope)); },
          check_case,
          smaller_case_files};
}

}  // namespace lockstep::fuzz
