// The families of `lockstep fuzz`. Each is made by <name>_family(), in a file named *_family.cpp.
#pragma once

#include "fuzz/families/family.h"

// clang-format off
#define LOCKSTEP_FUZZ_FAMILIES(X) \
  X(calls)                        \
  X(jobs)                         \
  X(relations)                    \
  X(timing)                       \
  X(leaks)                        \
  X(symmetric)                    \
  X(halos)
// clang-format on

namespace lockstep::fuzz {

#define LOCKSTEP_DECLARE_FAMILY(name) Family name##_family();
LOCKSTEP_FUZZ_FAMILIES(LOCKSTEP_DECLARE_FAMILY)

}  // namespace lockstep::fuzz
