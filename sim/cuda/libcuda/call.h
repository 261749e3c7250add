// What the driver's functions share.
#pragma once

#include "emulator/driver/driver_call.h"
#include "libcuda/api.h"

namespace lockstep::driver {

using emulator::address_of;
using emulator::DriverCall;
using emulator::given_as;
using emulator::pointer_at;
using emulator::program_call;
using emulator::reject;
using emulator::required;

}  // namespace lockstep::driver
