// How a program under `lockstep emulate` hears of a failure, and how that sets its exit status even if it
// ignores result codes. None of these may be called with the machine's lock.
#pragma once

#include <string>

#include "emulator/checks/failure.h"

namespace lockstep::emulator {

bool exits_on_failure();

// Shows a failure that stopped the machine, or something that is not emulated. It may end the process.
void tell_failure(const char* function, const Failure& failure);
// For the driver's calls, unless Lockstep's own library uses them too: that makes errors of its own of a
// failure.
void tell_failure_once(int code);
void leave_failures_to_library();

void note_told(int code);                        // The program has asked for the description, to show it.
void note_refusal(const Failure& not_emulated);  // That the program may ignore.
void give_verdict();                             // As the process exits.

void check_communicators(const char* function);  // Has the drop-in report those that have failed.

}  // namespace lockstep::emulator
