#include "emulator/memory/virtual_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "lockstep/driver.h"
#include "lockstep/error.h"

namespace lockstep::emulator {
namespace {

constexpr std::uint64_t object_format = 0x316d656d756d65;
constexpr std::size_t description_bytes = sizeof(MemoryObject::Description);

}  // namespace

MemoryObject::MemoryObject(VirtualMemory& all, std::unique_ptr<MemoryFile> its_file)
    : file(std::move(its_file)),
      begin(file->map()),
      description(reinterpret_cast<Description*>(begin + file->name().bytes - description_bytes)),
      all_(all) {}

MemoryObject::~MemoryObject() { munmap(begin, file->name().bytes); }

std::span<MemoryObject::Binding> MemoryObject::bindings() const {
  return {description->bindings, std::min<std::size_t>(description->bindings_made, most_bindings)};
}

std::byte* MemoryObject::at(std::size_t offset, std::size_t copy) {
  if (!is_multicast()) return begin + offset;
  for (const Binding& binding : bindings()) {
    if (!binding.is_bound || binding.host_gpu + 1 != description->members[copy] ||
        offset - binding.offset >= binding.bytes)
      continue;
    std::shared_ptr<MemoryObject>& memory = bound_[&binding];
    if (!memory) memory = all_.open(binding.memory);
    return memory->begin + binding.memory_offset + (offset - binding.offset);
  }
  return nullptr;
}

bool MemoryObject::has_member(int host_gpu) const {
  return std::ranges::any_of(description->members, [&](int member) { return member == host_gpu + 1; });
}

void MemoryObject::add_member(int host_gpu) {
  if (has_member(host_gpu))
    reject(driver::invalid_value, "GPU {} is already a member of the multicast object", host_gpu);
  const std::uint32_t place = description->members_added++;
  if (place >= description->members_wanted)
    reject(driver::invalid_value, "the multicast object already has its {} GPUs",
           description->members_wanted);
  description->members[place] = host_gpu + 1;
}

void MemoryObject::bind(std::size_t offset, const std::shared_ptr<MemoryObject>& memory,
                        std::size_t memory_offset, std::size_t bytes) {
  const int host_gpu = memory->description->host_gpu;
  if (memory->is_multicast() || host_gpu < 0 || !has_member(host_gpu))
    reject(driver::invalid_value, "the memory is not on a GPU that was added to the multicast object");
  const auto fits = [&](std::size_t at, std::size_t size) {
    return (at | bytes) % mapping_granularity == 0 && at <= size && bytes <= size - at;
  };
  if (bytes == 0 || !fits(offset, description->bytes) || !fits(memory_offset, memory->description->bytes))
    reject(driver::invalid_value, "a binding must fit both objects, at multiples of {} bytes",
           mapping_granularity);
  for (const Binding& other : bindings()) {
    if (other.is_bound && other.host_gpu == host_gpu && other.offset < offset + bytes &&
        offset < other.offset + other.bytes)
      reject(driver::invalid_value, "GPU {} already has memory bound there", host_gpu);
  }
  const std::uint32_t place = description->bindings_made++;
  if (place >= most_bindings)
    reject(driver::not_supported, "an emulated multicast object takes at most {} bindings", most_bindings);
  Binding& binding = description->bindings[place];
  binding.host_gpu = host_gpu;
  binding.offset = offset;
  binding.bytes = bytes;
  binding.memory_offset = memory_offset;
  binding.memory = memory->file->own_name();
  bound_[&binding] = memory;
  if (is_shared_) memory->share();
  binding.is_bound = true;
}

void MemoryObject::unbind(int host_gpu, std::size_t offset, std::size_t bytes) {
  for (Binding& binding : bindings()) {
    if (binding.host_gpu != host_gpu || binding.offset - offset >= bytes) continue;
    binding.is_bound = false;
    bound_.erase(&binding);
  }
}

void MemoryObject::share() {
  if (std::exchange(is_shared_, true)) return;
  for (const auto& [binding, memory] : bound_) memory->share();
  if (is_multicast()) return;
  Allocation& allocation = all_.arena.edit(begin);
  allocation.exported = true;
  ++all_.arena.shared_physical;
  all_.races.allocated(allocation);
}

// It holds zeros and no poison, since NCCL counts on that for its flags.
std::shared_ptr<MemoryObject> VirtualMemory::create(const Request& request) try {
  if (request.bytes == 0 || request.bytes % mapping_granularity != 0)
    reject(driver::invalid_value, "the size is {}; it must be a multiple of {}", request.bytes,
           mapping_granularity);
  const std::size_t own_bytes = request.members > 0 ? 0 : std::min(request.bytes, SIZE_MAX / 2);
  const auto object =
      std::make_shared<MemoryObject>(*this, std::make_unique<MemoryFile>(own_bytes + description_bytes));
  MemoryObject::Description& description = *object->description;
  description.format = object_format;
  description.bytes = request.bytes;
  description.handle_types = request.handle_types;
  description.host_gpu = request.host_gpu;
  description.members_wanted = request.members;
  return add(object);
} catch (const Error& error) {
  reject(driver::out_of_memory, "{}", error.what());
}

std::shared_ptr<MemoryObject> VirtualMemory::open(const MemoryFile::Name& name) try {
  if (const auto known = objects.find(name.inode); known != objects.end()) return known->second;
  auto object = name.bytes < description_bytes || name.bytes % alignof(MemoryObject::Description) != 0
                    ? nullptr
                    : std::make_shared<MemoryObject>(*this, std::make_unique<MemoryFile>(name));
  if (!object || object->description->format != object_format)
    reject(driver::invalid_value, "the descriptor is not one that emulated GPUs exported");
  add(object)->share();
  return object;
} catch (const Error& error) {
  reject(driver::invalid_value, "{}", error.what());
}

int VirtualMemory::device_of(const MemoryObject& object) const {
  const auto seen = std::ranges::find(visible_, object.description->host_gpu);
  return seen == visible_.end() ? 0 : static_cast<int>(seen - visible_.begin());
}

std::shared_ptr<MemoryObject> VirtualMemory::add(const std::shared_ptr<MemoryObject>& object) {
  if (!object->is_multicast()) {
    const bool is_on_host = object->description->host_gpu < 0;
    arena.add_virtual({.begin = object->begin,
                       .size = object->description->bytes,
                       .kind = is_on_host ? Allocation::Kind::pinned : Allocation::Kind::device,
                       .device = device_of(*object),
                       .is_physical = true});
    races.allocated(*arena.find(object->begin));
  }
  return objects[object->file->name().inode] = object;
}

}  // namespace lockstep::emulator
