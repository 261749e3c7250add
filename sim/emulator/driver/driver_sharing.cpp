// Driver entries for memory that is shared with other processes or with the host's own code or a NIC.
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "emulator/driver/driver_call.h"
#include "lockstep/gpu.h"

namespace lockstep::emulator {
namespace {

struct HandleContents {
  static constexpr std::uint64_t known_format = 0x3163706975656d65;
  std::uint64_t format = known_format;
  MemoryFile::Name file;
  std::uint64_t bytes;
  std::int64_t host_gpu;
};
static_assert(sizeof(HandleContents) <= sizeof(driver::IpcHandle));

void device_uuid(DriverCall& call, driver::Uuid* uuid, int device) {
  *uuid = uuid_of(call.state.visible[call.check_device(device)]);
}

void ipc_handle(DriverCall& call, driver::IpcHandle* handle, driver::Address address) {
  call.working_device();
  const void* inside = reinterpret_cast<const void*>(address);
  const Allocation* allocation = call.scheduler.arena.find(inside);
  if (allocation == nullptr || !allocation->holds(inside, 1) ||
      allocation->kind != Allocation::Kind::device || allocation->opener >= 0 ||
      allocation->protections != nullptr) {
    reject(driver::invalid_value,
           "only device memory that this process has from cudaMalloc has an IPC handle");
  }
  // In a cluster the memory stays where it is, and the race detector sees all who use it.
  const bool is_news = !allocation->exported && call.host == nullptr;
  const HandleContents contents{.file = call.host == nullptr
                                            ? call.scheduler.arena.share(*allocation)
                                            : MemoryFile::Name{.process = call.host->first_device,
                                                               .inode = device_address(allocation->begin)},
                                .bytes = allocation->size,
                                .host_gpu = call.state.visible[allocation->device]};
  if (is_news) call.scheduler.races.allocated(*allocation);
  *handle = {};
  std::memcpy(handle, &contents, sizeof contents);
}

driver::Address open_in_cluster(DriverCall& call, const HandleContents& contents, int device) {
  const auto* memory = reinterpret_cast<const std::byte*>(contents.file.inode);
  const Allocation* allocation = call.scheduler.arena.find(memory);
  if (allocation == nullptr || allocation->begin != memory || allocation->size != contents.bytes ||
      call.state.visible[allocation->device] != contents.host_gpu ||
      call.scheduler.is_halted(allocation->device))
    reject(driver::invalid_handle, "the memory has been freed, or its process has ended");
  if (contents.host_gpu - call.ordinal_of(allocation->device) != call.state.visible[call.host->first_device])
    reject(driver::invalid_handle, "the IPC handle is from another machine");
  call.scheduler.enable_peer(device, allocation->device);
  call.state.used_in_cluster.emplace(memory, device);
  return contents.file.inode;
}

// Returns whether the device had the memory open, or its process had registered it.
bool close_in_cluster(DriverCall& call, const void* memory, int device) {
  const auto use = call.state.used_in_cluster.find({memory, device});
  if (use == call.state.used_in_cluster.end()) return false;
  if (!call.scheduler.failure) call.state.synchronize_device(call.current_device(), call.held);
  call.state.used_in_cluster.erase(use);
  return true;
}

void ipc_open(DriverCall& call, driver::Address* address, driver::IpcHandle handle, unsigned flags) {
  const int device = call.working_device();
  call.state.streams.forbid_during_capture("opening an IPC handle");
  HandleContents contents{};
  std::memcpy(static_cast<void*>(&contents), &handle, sizeof contents);
  if (contents.format != HandleContents::known_format || flags != driver::ipc_enable_peer_access)
    reject(driver::invalid_value, "that is not an IPC handle of the emulator, or the flags are wrong");
  if (contents.file.process == (call.host != nullptr ? call.host->first_device : getpid()))
    reject(driver::invalid_context, "a process can't open its own IPC handle");
  // A GPU that this process can't see has no index here, and its memory opens all the same, if there is a
  // link.
  const std::vector<int>& visible = call.state.visible;
  const auto seen = std::find(visible.begin(), visible.end(), contents.host_gpu);
  const int own = call.ordinal_of(device);
  const int owner = seen == visible.end() ? own : call.ordinal_of(static_cast<int>(seen - visible.begin()));
  const auto& linked = call.state.config.can_access_peer;
  const int far_end = seen == visible.end() ? static_cast<int>(contents.host_gpu) : owner;
  if (far_end != own && linked && !linked(own, far_end))
    reject(driver::peer_access_unsupported, "GPU {} has no link to GPU {}", own, far_end);
  if (call.host != nullptr) {
    *address = open_in_cluster(call, contents, device);
    return;
  }

  auto& opened = call.state.opened;
  auto entry = std::find_if(opened.begin(), opened.end(), [&](const auto& it) {
    return it.second.inode == contents.file.inode && it.second.device == device;
  });
  if (entry == opened.end()) {
    const std::byte* memory = call.scheduler.arena.adopt(
        contents.file, {.size = contents.bytes, .device = owner, .opener = device});
    call.scheduler.races.allocated(*call.scheduler.arena.find(memory));
    entry = opened.insert({memory, {contents.file.inode, device, 0}}).first;
  }
  ++entry->second.references;
  *address = reinterpret_cast<driver::Address>(entry->first);
}

void ipc_close(DriverCall& call, driver::Address address) {
  const int device = call.current_device();
  const void* memory = reinterpret_cast<const void*>(address);
  if (close_in_cluster(call, memory, device)) return;
  const auto entry = call.state.opened.find(memory);
  if (entry == call.state.opened.end() || entry->second.device != device)
    reject(driver::invalid_value, "closing what this context did not open");
  if (--entry->second.references > 0) return;
  call.state.opened.erase(entry);
  call.state.free(*call.scheduler.arena.find(memory), device, call.held);
}

void register_host(DriverCall& call, void* address, std::size_t bytes, unsigned /*flags*/) {
  const int device = call.working_device();
  call.state.streams.forbid_during_capture("pinning memory");
  if (address == nullptr || bytes == 0 || call.scheduler.arena.covers(address))
    reject(driver::invalid_value, "only the host's own memory can be pinned, and at least a byte of it");
  Arena& arena = call.scheduler.arena;
  if (call.host == nullptr)
    return arena.add_registered(static_cast<std::byte*>(address), bytes, device, false);
  // A cluster's processes see a shared file at one address.
  auto& used = call.state.used_in_cluster;
  const Allocation* known = arena.find(address);
  if (known == nullptr || known->begin != address || known->size != bytes ||
      used.contains({address, call.host->first_device})) {
    arena.add_registered(static_cast<std::byte*>(address), bytes, device, true);
    call.scheduler.races.allocated(*arena.find(address));
  }
  used.emplace(address, call.host->first_device);
}

void unregister_host(DriverCall& call, void* address) {
  call.current_device();
  const Allocation* allocation = call.scheduler.arena.find(address);
  if (allocation == nullptr || allocation->begin != address || call.scheduler.arena.covers(address))
    reject(driver::not_registered, "the memory was not registered");
  if (call.host == nullptr) return call.state.free(*allocation, allocation->device, call.held);
  if (!close_in_cluster(call, address, call.host->first_device))
    reject(driver::not_registered, "the memory was not registered");
  const auto other = call.state.used_in_cluster.lower_bound({address, 0});
  if (other == call.state.used_in_cluster.end() || other->first != address)
    call.scheduler.release(*allocation);
}

// The only one that can be set makes memory ready for a NIC, whose writes the checks do not see.
void set_pointer_attribute(DriverCall& call, const void* value, int attribute, driver::Address address) {
  const Allocation* allocation = call.scheduler.arena.find(pointer_at(address));
  if (attribute != driver::pointer_has_synchronous_copies || allocation == nullptr ||
      !allocation->holds(pointer_at(address), 1))
    reject(driver::invalid_value, "only CU_POINTER_ATTRIBUTE_SYNC_MEMOPS can be set, on allocated memory");
  if (given_as<int>(value) == 0 || allocation->is_exposed() || allocation->mapped != nullptr) return;
  call.scheduler.races.freed(*allocation);
  call.scheduler.races.allocated(*allocation, true);
}

void flush_rdma_writes(DriverCall& call, int target, int scope) {
  const int device = call.working_device();
  if (target != driver::rdma_target_context ||
      (scope != driver::rdma_scope_owner && scope != 2 * driver::rdma_scope_owner))
    reject(driver::invalid_value, "there is no target {} or no scope {} for a flush", target, scope);
  if (call.host != nullptr) call.host->flush_rdma_writes(device);
}

}  // namespace

void add_sharing_entries(driver::Table& table) {
  table.device_uuid = Entry<device_uuid>::call;
  table.ipc_handle = Entry<ipc_handle>::call;
  table.ipc_open = Entry<ipc_open>::call;
  table.ipc_close = Entry<ipc_close>::call;
  table.set_pointer_attribute = Entry<set_pointer_attribute>::call;
  table.flush_rdma_writes = Entry<flush_rdma_writes>::call;
  table.register_host = Entry<register_host>::call;
  table.unregister_host = Entry<unregister_host>::call;
}

}  // namespace lockstep::emulator
