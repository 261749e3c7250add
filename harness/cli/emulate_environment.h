#pragma once

#include "cli/command.h"

namespace lockstep::cli {

// Turns the flags of `emulate` into this process's environment, which the program inherits.
void set_up_emulation(const Arguments& arguments);

}  // namespace lockstep::cli
