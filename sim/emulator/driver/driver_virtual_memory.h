// What the rest of libcuda needs of the table's entries for virtual memory.
#pragma once

#include "emulator/driver/driver_call.h"

namespace lockstep::emulator {

const std::shared_ptr<MemoryObject>& object_of(DriverCall& call, driver::Wide handle);
MemoryObject& multicast_of(DriverCall& call, driver::Wide handle);
driver::Wide handle_for(const std::shared_ptr<MemoryObject>& object);
const Allocation& mapping_at(DriverCall& call, const void* address);
void await_members(DriverCall& call, const MemoryObject& multicast);

}  // namespace lockstep::emulator
