// The generator's first half: the ranks, where they are, and the library's settings.
#pragma once

#include "fuzz/families/family.h"

namespace lockstep::fuzz {

// A case with no calls yet.
harness::Case draw_machine(Draw& draw, const Scope& scope);
void draw_settings(Draw& draw, harness::Case& drawn);

}  // namespace lockstep::fuzz
