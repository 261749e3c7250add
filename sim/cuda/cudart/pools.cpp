// Allocating and freeing in a stream's order.
#include "cudart/call.h"
#include "emulator/driver/driver_pools.h"

namespace lockstep::cudart {

using emulator::AccessGrant;
using emulator::Location;

int cudaMallocAsync(void** memory, size_t bytes, Stream stream) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(memory) = allocate_in_order(gpus, bytes, nullptr, or_default(stream));
  });
}

int cudaMallocFromPoolAsync(void** memory, size_t bytes, Handle pool, Stream stream) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    pool_of(gpus, pool);
    out(memory) = allocate_in_order(gpus, bytes, pool, or_default(stream));
  });
}

int cudaFreeAsync(void* memory, Stream stream) {
  auto known = LockedBooks()->allocations.extract(memory);
  const int result =
      on_gpus(__func__, [&](DriverCall& gpus) { free_in_order(gpus, memory, or_default(stream)); });
  if (result != driver::success) LockedBooks()->allocations.insert(std::move(known));
  return result;
}

int cudaDeviceGetDefaultMemPool(Handle* pool, int device) {
  return on_gpus(__func__, [&](DriverCall& gpus) { out(pool) = default_pool(gpus, device); });
}
int cudaDeviceGetMemPool(Handle* pool, int device) {
  return on_gpus(__func__, [&](DriverCall& gpus) { out(pool) = current_pool(gpus, device); });
}
int cudaDeviceSetMemPool(int device, Handle pool) {
  return on_gpus(__func__, [&](DriverCall& gpus) { set_current_pool(gpus, device, pool); });
}

int cudaMemPoolCreate(Handle* pool, const Opaque* properties) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(pool) = add_pool(gpus, make_pool(gpus, given_as<emulator::PoolProperties>(properties)));
  });
}
int cudaMemPoolDestroy(Handle pool) {
  return on_gpus(__func__, [&](DriverCall& gpus) { destroy_pool(gpus, pool); });
}

int cudaMemPoolGetAttribute(Handle pool, int attribute, void* value) {
  return on_gpus(__func__, [&](DriverCall& gpus) { pool_attribute(gpus, pool, attribute, value); });
}
int cudaMemPoolSetAttribute(Handle pool, int attribute, void* value) {
  return on_gpus(__func__, [&](DriverCall& gpus) { set_pool_attribute(gpus, pool, attribute, value); });
}

int cudaMemPoolSetAccess(Handle pool, const Opaque* grants, size_t count) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    grant_access(gpus, pool_of(gpus, pool)->protections, {&given_as<AccessGrant>(grants), count});
  });
}

int cudaMemPoolGetAccess(int* flags, Handle pool, Opaque* location) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(flags) = static_cast<int>(
        pool_of(gpus, pool)->protections[gpus.check_device(given_as<Location>(location).id)]);
  });
}

// A pool keeps no more than is in use, so these find nothing to give back.
int cudaMemPoolTrimTo(Handle pool, size_t /*bytes*/) {
  return on_gpus(__func__, [&](DriverCall& gpus) { pool_of(gpus, pool); });
}
int cudaDeviceGraphMemTrim(int device) {
  return on_gpus(__func__, [&](DriverCall& gpus) { gpus.check_device(device); });
}

}  // namespace lockstep::cudart
