// Driver entries for memory.
#include <cstring>

#include "emulator/driver/driver_pools.h"
#include "emulator/driver/driver_transfers.h"
#include "lockstep/device.h"

namespace lockstep::emulator {
namespace {

using driver::Address;
using Kind = Allocation::Kind;

std::byte* pointer(Address address) { return reinterpret_cast<std::byte*>(address); }

std::byte* allocate_as(DriverCall& call, std::size_t bytes, Kind kind) {
  const int device = call.working_device();
  call.state.streams.forbid_during_capture("allocating");
  if (bytes == 0) reject(driver::invalid_value, "an allocation of 0 bytes");
  if (call.host != nullptr && call.host->fails_allocation()) reject(driver::out_of_memory, "out of memory");
  return call.scheduler.allocate(bytes, kind, device);
}

void free_as(DriverCall& call, const void* address, Kind kind) {
  call.current_device();
  call.state.streams.forbid_during_capture("freeing");
  const Allocation* allocation = call.scheduler.arena.find(address);
  if (const auto pooled = call.state.pools.memory.find(address); pooled != call.state.pools.memory.end()) {
    if (!pooled->second->is_live) reject(driver::invalid_value, "the memory has already been freed");
    set_live(*pooled->second, false);
    const std::shared_ptr<PoolMemory> memory = pooled->second;
    call.state.synchronize_device(allocation->device, call.held);
    call.scheduler.arena.edit(address).is_freed = true;
    return;
  }
  if (allocation == nullptr || allocation->begin != address ||
      (allocation->is_managed ? Kind::device : allocation->kind) != kind || allocation->is_on_heap ||
      allocation->opener >= 0 || !call.scheduler.arena.covers(address))
    reject(driver::invalid_value, "freeing what is not an allocation");
  if (call.state.is_used_in_cluster(address) ||
      (call.scheduler.model != nullptr && call.scheduler.arena.is_open_elsewhere(*allocation))) {
    call.scheduler.fail(
        {driver::illegal_address,
         fmt::format("a {}-byte allocation on GPU {} was freed while another process had its IPC handle open",
                     allocation->size, allocation->device)});
  }
  call.state.free(*allocation, allocation->device, call.held);
}

void allocate(DriverCall& call, Address* address, std::size_t bytes) {
  *address = reinterpret_cast<Address>(allocate_as(call, bytes, Kind::device));
}
void allocate_host(DriverCall& call, void** address, std::size_t bytes, unsigned /*flags*/) {
  *address = allocate_as(call, bytes, Kind::pinned);
}
void free_device(DriverCall& call, Address address) { free_as(call, pointer(address), Kind::device); }
void free_host(DriverCall& call, void* address) { free_as(call, address, Kind::pinned); }

void memory_info(DriverCall& call, std::size_t* free, std::size_t* total) {
  call.working_device();
  *total = arena_bytes;
  *free = std::min(available_host_bytes(), arena_bytes - call.scheduler.arena.allocated_bytes());
}

template <class T>
void put(void* target, T value) {
  std::memcpy(target, &value, sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a handle.
}

void pointer_attributes(DriverCall& call, unsigned count, int* attributes, void** values, Address address) {
  // More values of CUpointer_attribute.
  enum { context = 1, device_pointer = 3, host_pointer, synchronous = 6, buffer_id, is_mapped = 13 };
  const Allocation* found = call.scheduler.arena.find(pointer(address));
  const bool known = found != nullptr && found->holds(pointer(address), 1);
  const Allocation allocation = known ? *found : Allocation{};
  const bool on_device = known && allocation.kind == Kind::device;
  for (unsigned i = 0; i < count; ++i) {
    switch (attributes[i]) {
      case context:
        put(values[i], known ? call.state.contexts[allocation.device] : nullptr);
        break;
      case driver::pointer_memory_type:
        put<unsigned>(values[i], on_device ? driver::memory_device : known ? driver::memory_host : 0);
        break;
      case device_pointer:
      case host_pointer:
        put<Address>(values[i], known && (attributes[i] == device_pointer || !on_device) ? address : 0);
        break;
      case synchronous:
      case is_mapped:
        put<unsigned>(values[i], known ? 1 : 0);
        break;
      case driver::pointer_is_managed:
        put<unsigned>(values[i], allocation.is_managed ? 1 : 0);
        break;
      case driver::pointer_device:
        put<int>(values[i], call.ordinal_of(allocation.device));
        break;
      case driver::pointer_is_legacy:
        put<unsigned>(values[i], on_device && allocation.protections == nullptr ? 1 : 0);
        break;
      case buffer_id:
      case driver::pointer_range_start:
        put(values[i], allocation.begin);
        break;
      case driver::pointer_range_size:
        put(values[i], allocation.size);
        break;
      default:
        reject(driver::not_supported, "the emulator has no pointer attribute {}", attributes[i]);
    }
  }
}

// A graph reads pageable memory at each launch. Programs do capture that, but the library must not.
void copy(DriverCall& call, Address to, Address from, std::size_t bytes, driver::Stream stream) {
  Task task = copy_task(call, {pointer(to)}, {pointer(from)}, {bytes});
  if ((task.to_pageable || task.from_pageable) && !call.state.serves_libcuda)
    Streams::forbid_in_capture(call.stream(stream).frontier, "copying pageable memory");
  enqueue_transfer(call, stream, std::move(task));
}

template <class Unit>
void fill(DriverCall& call, Address address, Unit value, std::size_t count, driver::Stream stream) {
  enqueue_transfer(call, stream,
                   fill_task(call, {pointer(address)}, value, sizeof value, {count * sizeof value}));
}

}  // namespace

void add_memory_entries(driver::Table& table) {
  table.allocate = Entry<allocate>::call;
  table.allocate_host = Entry<allocate_host>::call;
  table.free = Entry<free_device>::call;
  table.free_host = Entry<free_host>::call;
  table.memory_info = Entry<memory_info>::call;
  table.pointer_attributes = Entry<pointer_attributes>::call;
  table.copy = Entry<copy>::call;
  table.fill_bytes = Entry<fill<unsigned char>>::call;
  table.fill_words = Entry<fill<unsigned>>::call;
}

}  // namespace lockstep::emulator
