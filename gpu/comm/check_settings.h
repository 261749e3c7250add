// Refuses what no communicator could be made of.
#pragma once

#include "lockstep/device.h"
#include "lockstep/settings.h"

namespace lockstep {

Settings checked_settings(std::span<const Device> devices, Settings settings);  // Fills in scratch_bytes.
void check_timeout(std::chrono::milliseconds timeout);

// Of two values of Settings::max_blocks, where 0 is no bound.
inline int least_bound(int a, int b) { return a == 0 || (b != 0 && b < a) ? b : a; }

}  // namespace lockstep
