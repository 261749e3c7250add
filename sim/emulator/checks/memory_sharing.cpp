// The arena's other half: memory that other processes, or the host's own code, have a share in.
#include <sys/mman.h>

#include <cassert>
#include <cstring>

#include "emulator/checks/failure.h"
#include "emulator/checks/memory.h"
#include "lockstep/driver.h"
#include "lockstep/error.h"

namespace lockstep::emulator {

// A device allocation has its pages to itself, so they can move into a file without disturbing a neighbour.
MemoryFile::Name Arena::share(const Allocation& allocation) try {
  std::byte* pages = allocation.begin - granule_bytes;
  if (const auto known = files_.find(pages); known != files_.end()) return known->second->name();
  const std::size_t total = extent(allocation.size, allocation.kind);
  auto file = std::make_unique<MemoryFile>(total);
  std::byte* copy = file->map();
  std::memcpy(copy, pages, total);
  munmap(copy, total);
  file->map(pages);
  allocations_[allocation.index].exported = true;
  return (files_[pages] = std::move(file))->name();
} catch (const Error& error) {
  reject(driver::out_of_memory, "{}", error.what());
}

std::byte* Arena::adopt(const MemoryFile::Name& name, Allocation allocation) try {
  if (allocation.size > arena_bytes || extent(allocation.size, allocation.kind) != name.bytes)
    reject(driver::invalid_value, "the IPC handle is damaged");
  const MemoryFile file(name);
  const std::size_t offset = find_gap(name.bytes, allocation.kind);
  file.map(base_ + offset);
  files_[base_ + offset] = nullptr;
  return occupy(offset, allocation);
} catch (const Error& error) {
  reject(error.code() == ErrorCode::out_of_memory ? driver::out_of_memory : driver::invalid_handle, "{}",
         error.what());
}

bool Arena::is_open_elsewhere(const Allocation& allocation) const {
  return allocation.exported && files_.at(allocation.begin - granule_bytes)->is_open_elsewhere();
}

void Arena::unshare(std::byte* pages, std::size_t bytes) {
  if (files_.erase(pages) == 0) return;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  [[maybe_unused]] const void* fresh = mmap(pages, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  assert(fresh == pages);  // It takes the place of a whole mapping, so no limit is in its way.
  madvise(pages, bytes, MADV_DONTDUMP);
}

void Arena::add_registered(std::byte* begin, std::size_t bytes, int device, bool is_checked) {
  const auto next = registered_.lower_bound(begin);
  if (find(begin) != nullptr || (next != registered_.end() && next->first < begin + bytes))
    reject(driver::already_registered, "some of the memory is already pinned");
  registered_[begin] = {begin, bytes, Allocation::Kind::pinned, device};
  if (is_checked) registered_[begin].index = take_index();
}

void Arena::add_virtual(Allocation allocation) {
  if (allocation.is_physical) allocation.index = take_index();
  virtual_[allocation.begin] = allocation;
}

const Allocation* Arena::find_outside(const void* address) const {
  for (const auto* list : {&virtual_, &registered_}) {
    auto next = list->upper_bound(static_cast<const std::byte*>(address));
    if (next != list->begin() && (--next)->second.holds(address, 1)) return &next->second;
  }
  return nullptr;
}

}  // namespace lockstep::emulator
