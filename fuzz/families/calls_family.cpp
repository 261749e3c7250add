// A program is a case file. Every result must be the reference's, with the same bits on all ranks; inputs and
// guards must stay intact; and nothing may race, hang or outlive the communicators.
#include "fuzz/families/cases.h"
#include "fuzz/families/families.h"

namespace lockstep::fuzz {

Family calls_family() {
  return {"calls",
          "whole programs against the reference",
          90,
          [](const Scope&) { return true; },
          [](Draw& draw, const Scope& scope) { return case_to_json(draw_case(draw, scope)); },
          check_case,
          smaller_case_files,
          true};
}

}  // namespace lockstep::fuzz
