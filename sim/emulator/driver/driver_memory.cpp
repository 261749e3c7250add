// Driver entries for memory.
#include <cstring>

#include "emulator/driver/driver_call.h"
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
  if (allocation == nullptr || allocation->begin != address || allocation->kind != kind ||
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
  std::memcpy(target, &value, sizeof value);
}

void pointer_attributes(DriverCall& call, unsigned count, int* attributes, void** values, Address address) {
  const Allocation* found = call.scheduler.arena.find(pointer(address));
  const bool known = found != nullptr && found->holds(pointer(address), 1);
  const Allocation allocation = known ? *found : Allocation{};
  const bool on_device = known && allocation.kind == Kind::device;
  for (unsigned i = 0; i < count; ++i) {
    switch (attributes[i]) {
      case driver::pointer_memory_type:
        put<unsigned>(values[i], on_device ? driver::memory_device : known ? driver::memory_host : 0);
        break;
      case driver::pointer_is_managed:
        put<unsigned>(values[i], 0);
        break;
      case driver::pointer_device:
        put<int>(values[i], call.ordinal_of(allocation.device));
        break;
      case driver::pointer_is_legacy:
        put<unsigned>(values[i], on_device ? 1 : 0);
        break;
      case driver::pointer_range_start:
        put(values[i], allocation.begin);
        break;
      case driver::pointer_range_size:
        put(values[i], allocation.size);
        break;
      default:
        reject(driver::invalid_value, "the emulator has no pointer attribute {}", attributes[i]);
    }
  }
}

// False for pageable host memory.
bool check_range(const DriverCall& call, Address address, std::size_t bytes) {
  const Allocation* allocation = call.scheduler.arena.find(pointer(address));
  if (allocation == nullptr && address != 0 && !call.scheduler.arena.covers(pointer(address))) return false;
  if (allocation == nullptr)
    reject(driver::invalid_value, "a copy or fill names memory that is not allocated");
  if (!allocation->holds(pointer(address), bytes))
    reject(driver::invalid_value, "{} bytes do not fit at {}", bytes, allocation->describe(pointer(address)));
  return true;
}

// As with the driver, a pageable source is read before the call returns, and a pageable destination is
// written.
void copy(DriverCall& call, Address to, Address from, std::size_t bytes, driver::Stream handle) {
  Stream& stream = call.stream(handle);
  if (bytes == 0) return;
  const bool to_device = check_range(call, to, bytes);
  const bool from_device = check_range(call, from, bytes);
  if (!to_device || !from_device) Streams::forbid_in_capture(stream.frontier, "copying pageable memory");
  Task task{.kind = Task::Kind::copy, .destination = pointer(to), .bytes = bytes, .to_pageable = !to_device};
  if (from_device) {
    task.source = pointer(from);
  } else {
    task.data.assign(pointer(from), pointer(from) + bytes);
  }
  call.state.streams.enqueue(stream, std::move(task));
  if (!to_device) call.state.wait_for(Jobs(stream.frontier.jobs), call.held);
}

template <class Unit>
void fill(DriverCall& call, Address address, Unit value, std::size_t count, driver::Stream handle) {
  Stream& stream = call.stream(handle);
  if (count == 0) return;
  if (address % sizeof(Unit) != 0 || !check_range(call, address, count * sizeof(Unit)))
    reject(driver::invalid_value, "a fill needs aligned device or pinned memory");
  Task task{.kind = Task::Kind::fill,
            .destination = pointer(address),
            .bytes = count * sizeof(Unit),
            .data = std::vector<std::byte>(sizeof(Unit))};
  put(task.data.data(), value);
  call.state.streams.enqueue(stream, std::move(task));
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
