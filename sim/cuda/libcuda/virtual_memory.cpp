// The functions for virtual memory that the library's table does not have.
#include "emulator/driver/driver_pools.h"
#include "emulator/driver/driver_virtual_memory.h"
#include "libcuda/call.h"

namespace lockstep::driver {

using emulator::Allocation, emulator::Location, emulator::mapping_granularity, emulator::MemoryObject;

int cuMemGetAllocationGranularity(std::size_t* bytes, const void* /*properties*/, int /*which*/) {
  return program_call([&](DriverCall&) { required(bytes) = mapping_granularity; });
}

int cuMemRetainAllocationHandle(Wide* handle, void* address) {
  return program_call([&](DriverCall& call) {
    required(handle) =
        handle_for(call.state.virtual_memory.mappings.at(mapping_at(call, address).begin).object);
  });
}

int cuMemGetAllocationPropertiesFromHandle(void* properties, Wide handle) {
  return program_call([&](DriverCall& call) {
    const MemoryObject& object = *object_of(call, handle);
    const bool is_on_host = object.description->host_gpu < 0;
    required(static_cast<AllocationProperties*>(properties)) = {
        allocation_pinned,
        static_cast<int>(object.description->handle_types),
        {is_on_host ? Location::host_numa : Location::device, call.state.virtual_memory.device_of(object)}};
  });
}

int cuMemGetAccess(Wide* flags, const void* location, Address address) {
  return program_call([&](DriverCall& call) {
    const emulator::Protections& protections = *mapping_at(call, pointer_at(address)).protections;
    const auto granted = protections.find(call.check_device(given_as<Location>(location).id));
    required(flags) = granted == protections.end() ? 0 : static_cast<Wide>(granted->second);
  });
}

int cuMulticastBindAddr(Wide handle, std::size_t offset, Address address, std::size_t bytes, Wide /*flags*/) {
  return program_call([&](DriverCall& call) {
    await_members(call, multicast_of(call, handle));
    for (std::size_t done = 0; done < bytes;) {
      const Allocation& mapping = mapping_at(call, pointer_at(address + done));
      const std::size_t skipped = pointer_at(address + done) - mapping.begin,
                        part = std::min(bytes - done, mapping.size - skipped);
      multicast_of(call, handle)
          .bind(offset + done, call.state.virtual_memory.mappings.at(mapping.begin).object,
                mapping.mapped_offset + skipped, part);
      done += part;
    }
  });
}

}  // namespace lockstep::driver
