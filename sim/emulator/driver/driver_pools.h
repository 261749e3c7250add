// Memory pools, for the runtime and the driver of `lockstep emulate`.
#pragma once

#include <span>

#include "emulator/driver/driver_call.h"

namespace lockstep::emulator {

// Laid out as CUmemLocation, CUmemAccessDesc and CUmemPoolProps are, and their twins in the runtime.
struct Location {
  static constexpr int device = 1, host = 2, host_numa = 3, current_host_numa = 4;

  int type, id;
};
struct AccessGrant {
  Location location;
  int protection;
};
struct PoolProperties {
  int allocation_type, handle_types;
  Location location;
  void* security;
  std::size_t most_bytes;
  char unused[56];
};

// The host reaches all emulated memory, so a grant to it changes nothing.
void grant_access(DriverCall& call, Protections& protections, std::span<const AccessGrant> grants);

std::shared_ptr<Pool> make_pool(DriverCall& call, const PoolProperties& properties);
const void* add_pool(DriverCall& call, std::shared_ptr<Pool> pool);
const std::shared_ptr<Pool>& pool_of(DriverCall& call, const void* handle);
const void* default_pool(DriverCall& call, int device);
const void* current_pool(DriverCall& call, int device);
void set_current_pool(DriverCall& call, int device, const void* handle);
void destroy_pool(DriverCall& call, const void* handle);
void pool_attribute(DriverCall& call, const void* handle, int attribute, void* value);
void set_pool_attribute(DriverCall& call, const void* handle, int attribute, const void* value);

Task allocation_task(DriverCall& call, const std::shared_ptr<Pool>& pool, std::size_t bytes);
Task free_task(DriverCall& call, const void* address);
void* allocate_in_order(DriverCall& call, std::size_t bytes, const void* pool,
                        driver::Stream stream);  // Or null.
void free_in_order(DriverCall& call, const void* address, driver::Stream stream);

void set_live(PoolMemory& memory, bool is_live);
void sweep_pools(DriverCall& call);

}  // namespace lockstep::emulator
