// The commands, in the order of the help. Each is made by <name>_command(), in <name>.cpp.
#pragma once

#include "cli/command.h"

// clang-format off
#define LOCKSTEP_COMMANDS(X) \
  X(devices)                 \
  X(check)                   \
  X(run)                     \
  X(compare)                 \
  X(algorithms)              \
  X(verify)                  \
  X(tune)                    \
  X(fuzz)                    \
  X(topology)                \
  X(sim)                     \
  X(calibrate)               \
  X(diagnose)                \
  X(orchestrate)             \
  X(emulate)                 \
  X(bench)
// clang-format on

namespace lockstep::cli {

#define LOCKSTEP_DECLARE_COMMAND(name) Command name##_command();
LOCKSTEP_COMMANDS(LOCKSTEP_DECLARE_COMMAND)

}  // namespace lockstep::cli
