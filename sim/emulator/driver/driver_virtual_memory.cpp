// Reserving addresses, making memory, mapping one to the other, and multicast objects.
#include "emulator/driver/driver_virtual_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "emulator/driver/attributes.h"
#include "emulator/driver/driver_pools.h"
#include "lockstep/error.h"

namespace lockstep::emulator {
namespace {

using driver::Address, driver::Wide, driver::invalid_value, driver::launch_timeout, driver::not_permitted,
    driver::not_supported, driver::out_of_memory;
using SharedObject = std::shared_ptr<MemoryObject>;

constexpr int unreachable = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Memory goes once it has no handle, no mapping and no binding.
void sweep_objects(DriverCall& call) {
  const auto is_gone = [&](const auto& entry) {
    const SharedObject& object = entry.second;
    if (object->references > 0 || object.use_count() > 1) return false;
    if (!object->is_multicast()) call.scheduler.release(*call.scheduler.arena.find(object->begin));
    return true;
  };
  while (std::erase_if(call.state.virtual_memory.objects, is_gone) > 0) continue;
}

void require_known_handles(Wide types) {
  if ((types & ~Wide{driver::handle_posix_descriptor}) != 0)
    reject(not_permitted, "emulated GPUs share memory only by file descriptors");
}

std::vector<std::byte*> whole_mappings(DriverCall& call, Address address, std::size_t bytes) {
  std::vector<std::byte*> begins;
  for (std::size_t done = 0; done < bytes || begins.empty();) {
    const Allocation& mapping = mapping_at(call, pointer_at(address + done));
    done += mapping.size;
    if (mapping.begin + mapping.size != pointer_at(address + done) || done > bytes)
      reject(invalid_value, "the range takes only a part of a mapping");
    begins.push_back(mapping.begin);
  }
  return begins;
}

bool is_any_mapped(DriverCall& call, std::byte* begin, std::size_t bytes) {
  const auto& mappings = call.state.virtual_memory.mappings;
  return call.scheduler.arena.find(begin) != nullptr ||
         mappings.lower_bound(begin) != mappings.lower_bound(begin + bytes);
}

void map_range(DriverCall& call, std::byte* begin, std::size_t bytes, std::size_t offset,
               const SharedObject& object) try {
  VirtualMemory& memory = call.state.virtual_memory;
  const std::size_t size = object->description->bytes;
  if (bytes == 0 || (address_of(begin) | bytes | offset) % mapping_granularity != 0 || offset > size ||
      bytes > size - offset)
    reject(invalid_value, "a mapping must fit its memory, at multiples of {} bytes", mapping_granularity);
  const auto after = memory.reservations.upper_bound(begin);
  if (after == memory.reservations.begin() ||
      begin + bytes > std::prev(after)->first + std::prev(after)->second)
    reject(invalid_value, "the addresses are not in a range that cuMemAddressReserve gave");
  if (is_any_mapped(call, begin, bytes)) reject(invalid_value, "some of the addresses are already mapped");
  if (!object->is_multicast()) object->file->map_part(offset, bytes, begin);
  const bool is_on_host = !object->is_multicast() && object->description->host_gpu < 0;
  call.scheduler.arena.add_virtual({.begin = begin,
                                    .size = bytes,
                                    .kind = is_on_host ? Allocation::Kind::pinned : Allocation::Kind::device,
                                    .device = memory.device_of(*object),
                                    .protections = &(memory.mappings[begin] = {object}).protections,
                                    .mapped = object.get(),
                                    .mapped_offset = offset});
} catch (const Error& error) {
  reject(out_of_memory, "{}", error.what());
}

void reserve_addresses(DriverCall& call, Address* address, std::size_t bytes, std::size_t alignment,
                       Address wanted, Wide /*flags*/) {
  alignment = std::max(alignment, mapping_granularity);
  if (bytes == 0 || bytes % mapping_granularity != 0 || !std::has_single_bit(alignment) ||
      bytes + alignment < bytes)
    reject(invalid_value, "a range is a multiple of {} bytes, and its alignment a power of two",
           mapping_granularity);
  auto* const room =
      static_cast<std::byte*>(mmap(pointer_at(wanted), bytes + alignment, PROT_NONE, unreachable, -1, 0));
  if (room == MAP_FAILED)
    reject(out_of_memory, "can't reserve {} bytes of addresses: {}", bytes, std::strerror(errno));
  const std::size_t skipped = -address_of(room) % alignment;
  munmap(room, skipped);
  munmap(room + skipped + bytes, alignment - skipped);
  call.state.virtual_memory.reservations[room + skipped] = bytes;
  required(address) = address_of(room + skipped);
}

void free_addresses(DriverCall& call, Address address, std::size_t bytes) {
  auto& reservations = call.state.virtual_memory.reservations;
  const auto reserved = reservations.find(pointer_at(address));
  if (reserved == reservations.end() || reserved->second != bytes)
    reject(invalid_value, "that is not a range that cuMemAddressReserve gave");
  if (is_any_mapped(call, reserved->first, bytes)) reject(invalid_value, "some of the range is still mapped");
  munmap(reserved->first, bytes);
  reservations.erase(reserved);
}

void create_memory(DriverCall& call, Wide* handle, std::size_t bytes,
                   const driver::AllocationProperties* properties, Wide /*flags*/) {
  const auto& given = required(properties);
  const auto [type, id] = given.location;
  if (given.type != driver::allocation_pinned || type < Location::device ||
      type > Location::current_host_numa)
    reject(invalid_value, "the memory must be of the pinned type, and have a location");
  require_known_handles(given.handle_types);
  required(handle) = handle_for(call.state.virtual_memory.create(
      {bytes, static_cast<Wide>(given.handle_types),
       type == Location::device ? call.state.visible[call.check_device(id)] : -1}));
}

void release_memory(DriverCall& call, Wide handle) {
  --object_of(call, handle)->references;
  sweep_objects(call);
}

void map_memory(DriverCall& call, Address address, std::size_t bytes, std::size_t offset, Wide handle,
                Wide /*flags*/) {
  const SharedObject object = object_of(call, handle);
  await_members(call, *object);
  map_range(call, pointer_at(address), bytes, offset, object);
}

// Like freeing, it first waits for one GPU.
void unmap_memory(DriverCall& call, Address address, std::size_t bytes) {
  if (DriverCall::top() != nullptr && !call.scheduler.failure)
    call.state.synchronize_device(call.current_device(), call.held);
  for (std::byte* const begin : whole_mappings(call, address, bytes)) {
    call.scheduler.release(mapping_at(call, begin));
    call.state.virtual_memory.mappings.erase(begin);
  }
  if (mmap(pointer_at(address), bytes, PROT_NONE, unreachable | MAP_FIXED, -1, 0) == MAP_FAILED)
    reject(out_of_memory, "can't unmap: {}", std::strerror(errno));
  sweep_objects(call);
}

void set_access(DriverCall& call, Address address, std::size_t bytes, const driver::MemoryAccess* grants,
                std::size_t count) {
  for (std::byte* const begin : whole_mappings(call, address, bytes))
    grant_access(call, call.state.virtual_memory.mappings.at(begin).protections,
                 {&given_as<AccessGrant>(grants), count});
}

void export_memory(DriverCall& call, void* descriptor, Wide handle, int type, Wide /*flags*/) {
  MemoryObject& object = *object_of(call, handle);
  if (type != driver::handle_posix_descriptor ||
      (object.description->handle_types & driver::handle_posix_descriptor) == 0)
    reject(invalid_value,
           "the memory was not made to be shared by a file descriptor, or another handle is asked for");
  const int copy = fcntl(object.file->own_name().descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) reject(out_of_memory, "can't make a file descriptor: {}", std::strerror(errno));
  object.share();
  required(static_cast<int*>(descriptor)) = copy;
}

void import_memory(DriverCall& call, Wide* handle, void* descriptor, int type) {
  const auto number = static_cast<int>(address_of(descriptor));
  struct stat status {};
  if (type != driver::handle_posix_descriptor || fstat(number, &status) != 0)
    reject(invalid_value, "the handle is no open file descriptor");
  required(handle) = handle_for(call.state.virtual_memory.open(
      {getpid(), number, status.st_ino, static_cast<std::uint64_t>(status.st_size)}));
}

void create_multicast(DriverCall& call, Wide* handle, const driver::MulticastProperties* properties) {
  const auto& given = required(properties);
  if (attribute_value(call.state, driver::attribute_multicast, 0) == 0)
    reject(not_supported, "this GPU model has no multicast; an h100 has");
  if (given.devices == 0 || given.devices > MemoryObject::most_members)
    reject(invalid_value, "a multicast object has from 1 to {} GPUs", MemoryObject::most_members);
  require_known_handles(given.handle_types);
  required(handle) =
      handle_for(call.state.virtual_memory.create({given.bytes, given.handle_types, -1, given.devices}));
}

void join_multicast(DriverCall& call, Wide handle, int device) {
  multicast_of(call, handle).add_member(call.state.visible[call.check_device(device)]);
}

void bind_multicast(DriverCall& call, Wide handle, std::size_t offset, Wide memory, std::size_t memory_offset,
                    std::size_t bytes, Wide /*flags*/) {
  await_members(call, multicast_of(call, handle));
  multicast_of(call, handle).bind(offset, object_of(call, memory), memory_offset, bytes);
}

void unbind_multicast(DriverCall& call, Wide handle, int device, std::size_t offset, std::size_t bytes) {
  multicast_of(call, handle).unbind(call.state.visible[call.check_device(device)], offset, bytes);
  sweep_objects(call);
}

void multicast_granularity(DriverCall& /*call*/, std::size_t* bytes,
                           const driver::MulticastProperties* /*properties*/, int /*which*/) {
  required(bytes) = mapping_granularity;
}

}  // namespace

const SharedObject& object_of(DriverCall& call, Wide handle) {
  const auto& objects = call.state.virtual_memory.objects;
  const auto found = objects.find(handle);
  if (found == objects.end() || found->second->references == 0)
    reject(invalid_value, "the memory's handle was released, or never made");
  return found->second;
}

MemoryObject& multicast_of(DriverCall& call, Wide handle) {
  MemoryObject& object = *object_of(call, handle);
  if (!object.is_multicast()) reject(invalid_value, "the handle is not of a multicast object");
  return object;
}

Wide handle_for(const SharedObject& object) {
  ++object->references;
  return object->file->name().inode;
}

const Allocation& mapping_at(DriverCall& call, const void* address) {
  const Allocation* allocation = call.scheduler.arena.find(address);
  if (allocation == nullptr || allocation->mapped == nullptr)
    reject(invalid_value, "nothing is mapped at {}", address);
  return *allocation;
}

// As in CUDA, this blocks until other processes have added their GPUs.
void await_members(DriverCall& call, const MemoryObject& multicast) {
  const MemoryObject::Description& description = *multicast.description;
  const auto deadline = std::chrono::steady_clock::now() + call.state.config.timeout;
  while (description.members_added < description.members_wanted) {
    if (std::chrono::steady_clock::now() > deadline) {
      call.scheduler.fail(
          {launch_timeout,
           fmt::format(
               "deadlock: a multicast object is bound or mapped, and only {} of its {} GPUs were added",
               description.members_added.load(), description.members_wanted),
           FindingKind::deadlock});
      call.state.require_healthy();
    }
    call.held.unlock();
    usleep(1000);
    call.held.lock();
  }
}

void add_virtual_memory_entries(driver::Table& table) {
  table.reserve_addresses = Entry<reserve_addresses>::call;
  table.free_addresses = Entry<free_addresses>::call;
  table.create_memory = Entry<create_memory>::call;
  table.release_memory = Entry<release_memory>::call;
  table.map_memory = Entry<map_memory>::call;
  table.unmap_memory = Entry<unmap_memory>::call;
  table.set_access = Entry<set_access>::call;
  table.export_memory = Entry<export_memory>::call;
  table.import_memory = Entry<import_memory>::call;
  table.create_multicast = Entry<create_multicast>::call;
  table.join_multicast = Entry<join_multicast>::call;
  table.bind_multicast = Entry<bind_multicast>::call;
  table.unbind_multicast = Entry<unbind_multicast>::call;
  table.multicast_granularity = Entry<multicast_granularity>::call;
}

}  // namespace lockstep::emulator
