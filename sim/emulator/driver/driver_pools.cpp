#include "emulator/driver/driver_pools.h"

#include <cstring>

namespace lockstep::emulator {
namespace {

// The values of CUmemPool_attribute. The first three are ints.
enum PoolAttribute {
  first_policy = 1,
  release_threshold = 4,
  reserved_bytes,
  most_reserved_bytes,
  used_bytes,
  most_used_bytes
};

std::size_t size_of_attribute(int attribute, const void* value) {
  if (attribute < first_policy || attribute > most_used_bytes || value == nullptr)
    reject(driver::invalid_value, "a pool has no attribute {}, or the value is null", attribute);
  return attribute < release_threshold ? sizeof(int) : sizeof(std::uint64_t);
}

}  // namespace

void grant_access(DriverCall& call, Protections& protections, std::span<const AccessGrant> grants) {
  for (const auto& [location, protection] : grants) {
    if (location.type < Location::device || location.type > Location::current_host_numa || protection == 2 ||
        protection < 0 || protection > static_cast<int>(Protection::read_write))
      reject(driver::invalid_value, "an access descriptor has no such location or flags");
    if (location.type == Location::device)
      protections[call.check_device(location.id)] = static_cast<Protection>(protection);
  }
}

std::shared_ptr<Pool> make_pool(DriverCall& call, const PoolProperties& properties) {
  if (properties.handle_types != 0)
    reject(driver::not_supported, "emulated pools can't be exported; use cudaMalloc or cuMemCreate for that");
  const auto [type, id] = properties.location;
  if (type < Location::device || type > Location::current_host_numa)
    reject(driver::invalid_value, "the pool has no location");
  auto pool = std::make_shared<Pool>();
  pool->is_on_host = type != Location::device;
  pool->device = pool->is_on_host ? call.working_device() : call.check_device(id);
  if (properties.most_bytes != 0) pool->most_bytes = properties.most_bytes;
  if (!pool->is_on_host) pool->protections[pool->device] = Protection::read_write;
  return pool;
}

const void* add_pool(DriverCall& call, std::shared_ptr<Pool> pool) {
  return call.state.pools.by_handle.emplace(State::new_handle<const void*>(), std::move(pool)).first->first;
}

const std::shared_ptr<Pool>& pool_of(DriverCall& call, const void* handle) {
  return DriverCall::find(call.state.pools.by_handle, handle, "pool");
}

const void* default_pool(DriverCall& call, int device) {
  const void*& handle = call.state.pools.defaults[call.check_device(device)];
  if (handle == nullptr) handle = add_pool(call, make_pool(call, {.location = {Location::device, device}}));
  return handle;
}

const void* current_pool(DriverCall& call, int device) {
  const auto chosen = call.state.pools.current.find(device);
  return chosen != call.state.pools.current.end() ? chosen->second : default_pool(call, device);
}

void set_current_pool(DriverCall& call, int device, const void* handle) {
  if (pool_of(call, handle)->device != call.check_device(device))
    reject(driver::invalid_value, "the pool is not on GPU {}", device);
  call.state.pools.current[device] = handle;
}

// Its allocations go on.
void destroy_pool(DriverCall& call, const void* handle) {
  Pools& pools = call.state.pools;
  if (handle == default_pool(call, pool_of(call, handle)->device))
    reject(driver::invalid_value, "a GPU's default pool can't be destroyed");
  std::erase_if(pools.current, [&](const auto& entry) { return entry.second == handle; });
  pools.by_handle.erase(handle);
}

void pool_attribute(DriverCall& call, const void* handle, int attribute, void* value) {
  const std::size_t size = size_of_attribute(attribute, value);
  const Pool& pool = *pool_of(call, handle);
  const std::uint64_t number = attribute <= release_threshold ? pool.settings[attribute - first_policy]
                               : attribute == reserved_bytes || attribute == used_bytes
                                   ? pool.used_bytes
                                   : pool.most_used_bytes;
  std::memcpy(value, &number, size);
}

void set_pool_attribute(DriverCall& call, const void* handle, int attribute, const void* value) {
  std::uint64_t number = 0;
  std::memcpy(&number, value, size_of_attribute(attribute, value));
  Pool& pool = *pool_of(call, handle);
  if (attribute <= release_threshold) {
    pool.settings[attribute - first_policy] = number;
  } else if (number == 0 && (attribute == most_reserved_bytes || attribute == most_used_bytes)) {
    pool.most_used_bytes = pool.used_bytes;
  } else {
    reject(driver::invalid_value, "of a pool's counts, only the high marks can be set, and only to 0");
  }
}

Task allocation_task(DriverCall& call, const std::shared_ptr<Pool>& pool, std::size_t bytes) {
  if (bytes == 0) reject(driver::invalid_value, "an allocation of 0 bytes");
  if (bytes > pool->most_bytes - std::min(pool->used_bytes, pool->most_bytes))
    reject(driver::out_of_memory, "the pool is limited to {} bytes", pool->most_bytes);
  sweep_pools(call);
  std::byte* const begin = call.scheduler.allocate(
      bytes, pool->is_on_host ? Allocation::Kind::pinned : Allocation::Kind::device, pool->device);
  Allocation& allocation = call.scheduler.arena.edit(begin);
  allocation.is_freed = true;
  allocation.protections = &pool->protections;
  const auto memory = call.state.pools.memory[begin] =
      std::make_shared<PoolMemory>(PoolMemory{begin, bytes, pool});
  return {.kind = Task::Kind::allocate, .device = pool->device, .memory = memory};
}

// Memory from cuMemAlloc may be freed on a stream too.
Task free_task(DriverCall& call, const void* address) {
  const Allocation* allocation = call.scheduler.arena.find(address);
  if (allocation == nullptr || allocation->begin != address || !call.scheduler.arena.covers(address) ||
      allocation->opener >= 0 ||
      (allocation->kind != Allocation::Kind::device && allocation->protections == nullptr))
    reject(driver::invalid_value, "freeing what is not an allocation");
  std::shared_ptr<PoolMemory>& memory = call.state.pools.memory[address];
  if (!memory)
    memory = std::make_shared<PoolMemory>(PoolMemory{allocation->begin, allocation->size, nullptr, true});
  return {.kind = Task::Kind::free, .device = allocation->device, .memory = memory};
}

void* allocate_in_order(DriverCall& call, std::size_t bytes, const void* pool, driver::Stream handle) {
  Stream& stream = call.stream(handle);
  if (bytes == 0) return nullptr;
  const Task task =
      allocation_task(call, pool_of(call, pool != nullptr ? pool : current_pool(call, stream.device)), bytes);
  call.state.streams.enqueue(stream, task);
  if (!stream.frontier.capture) set_live(*task.memory, true);
  return task.memory->begin;
}

void free_in_order(DriverCall& call, const void* address, driver::Stream handle) {
  Stream& stream = call.stream(handle);
  if (address == nullptr) return;
  const Task task = free_task(call, address);
  if (!stream.frontier.capture && !task.memory->is_live)
    reject(driver::invalid_value, "the memory has already been freed");
  call.state.streams.enqueue(stream, task);
  if (!stream.frontier.capture) set_live(*task.memory, false);
}

void set_live(PoolMemory& memory, bool is_live) {
  if (std::exchange(memory.is_live, is_live) == is_live || !memory.pool) return;
  Pool& pool = *memory.pool;
  pool.used_bytes += is_live ? memory.bytes : -memory.bytes;
  pool.most_used_bytes = std::max(pool.most_used_bytes, pool.used_bytes);
}

void sweep_pools(DriverCall& call) {
  std::erase_if(call.state.pools.memory, [&](const auto& entry) {
    if (entry.second->is_live || entry.second.use_count() > 1) return false;
    call.scheduler.release(*call.scheduler.arena.find(entry.first));
    return true;
  });
}

}  // namespace lockstep::emulator
