#include "emulator/checks/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>

#include "emulator/checks/failure.h"
#include "lockstep/device.h"
#include "lockstep/driver.h"
#include "lockstep/kernels/emulated.h"

namespace lockstep::emulator {
namespace {

constexpr auto guard = std::byte{0xfd};
constexpr std::size_t large_bytes = std::size_t{16} << 20;

// Device memory takes whole pages, since any of it may be shared later.
std::size_t round_up(std::size_t bytes, Allocation::Kind kind) {
  static const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t unit = kind == Allocation::Kind::device ? page : granule_bytes;
  return (bytes + unit - 1) & ~(unit - 1);
}

bool is_intact(const std::byte* begin, const std::byte* end) {
  return *begin == guard && std::memcmp(begin, begin + 1, end - begin - 1) == 0;
}

// Frees the whole pages inside, if they are many.
void give_back(void* begin, std::size_t bytes) {
  constexpr std::size_t page = std::size_t{64} << 10;
  if (bytes < large_bytes) return;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(begin) % page;
  madvise(static_cast<std::byte*>(begin) + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

// Address space and owners' tables that earlier machines had.
std::vector<std::pair<std::byte*, std::uint32_t*>>& spare_arenas() {
  static auto* const spare = new std::vector<std::pair<std::byte*, std::uint32_t*>>();
  return *spare;
}

}  // namespace

void* reserve(std::size_t bytes) {
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    reject(driver::out_of_memory, "the emulator can't reserve {} bytes of address space: {}", bytes,
           std::strerror(errno));
  madvise(memory, bytes, MADV_DONTDUMP);
  return memory;
}

std::string Allocation::describe(const void* address) const {
  const std::ptrdiff_t offset = static_cast<const std::byte*>(address) - begin;
  if (kind == Kind::shared) return fmt::format("byte {} of {} bytes of shared memory", offset, size);
  if (mapped != nullptr)
    return fmt::format("byte {} of a {}-byte {}mapping", offset, size,
                       mapped->is_multicast() ? "multicast " : "");
  return fmt::format("byte {} of a {}-byte allocation {}", offset, size,
                     is_managed             ? "in managed memory"
                     : kind == Kind::pinned ? "in pinned host memory"
                                            : fmt::format("on GPU {}", device));
}

Arena::Arena() {
  if (spare_arenas().empty()) {
    spare_arenas().emplace_back(
        static_cast<std::byte*>(reserve(arena_bytes)),
        static_cast<std::uint32_t*>(reserve(arena_bytes / granule_bytes * sizeof(std::uint32_t))));
  }
  std::tie(base_, owners_) = spare_arenas().back();
  spare_arenas().pop_back();
  emulated::memory_begin = begin();
  emulated::memory_size = arena_bytes;
}

// NOLINTNEXTLINE(bugprone-exception-escape): if shared pages cannot be unmapped, no later machine is sound.
Arena::~Arena() {
  while (!taken_.empty()) release(*find(base_ + taken_.begin()->first));
  spare_arenas().emplace_back(base_, owners_);
}

std::size_t Arena::extent(std::size_t bytes, Allocation::Kind kind) {
  return round_up(bytes + 2 * granule_bytes, kind);
}

// Freed addresses rest a while, so that a late access to one is caught, but not so long that memory grows.
std::size_t Arena::find_gap(std::size_t bytes, Allocation::Kind kind) {
  if (cursor_ > 2 * taken_bytes_ + large_bytes / 4) cursor_ = 0;
  std::size_t offset = cursor_;
  auto next = taken_.upper_bound(offset);
  if (next != taken_.begin()) offset = std::max(offset, std::prev(next)->second);
  for (offset = round_up(offset, kind); next != taken_.end() && next->first < offset + bytes; ++next)
    offset = round_up(next->second, kind);
  if (offset + bytes > arena_bytes)
    reject(driver::out_of_memory, "the emulator has no room for {} more bytes", bytes);
  cursor_ = offset + bytes;
  return offset;
}

std::uint32_t Arena::take_index() {
  if (free_indices_.empty()) {
    allocations_.emplace_back();
    return allocations_.size() - 1;
  }
  const std::uint32_t index = free_indices_.back();
  free_indices_.pop_back();
  return index;
}

std::byte* Arena::occupy(std::size_t offset, Allocation allocation) {
  const std::size_t total = extent(allocation.size, allocation.kind);
  taken_[offset] = offset + total;
  taken_bytes_ += total;
  allocation.begin = base_ + offset + granule_bytes;
  allocation.index = take_index();
  allocations_[allocation.index] = allocation;
  std::fill_n(owners_ + offset / granule_bytes, total / granule_bytes, allocation.index);
  if (allocation.kind != Allocation::Kind::shared) {
    ++live_allocations_;
    live_bytes_ += allocation.size;
  }
  return allocation.begin;
}

std::byte* Arena::allocate(std::size_t bytes, Allocation::Kind kind, int device) {
  if (bytes > arena_bytes || (bytes >= large_bytes && bytes > available_host_bytes())) {
    reject(driver::out_of_memory, "the host has no room for {} more bytes", bytes);
  }
  const std::size_t total = extent(bytes, kind);
  const std::size_t offset = find_gap(total, kind);
  std::byte* begin = occupy(offset, {.size = bytes, .kind = kind, .device = device});
  std::fill(base_ + offset, begin, guard);
  std::memset(begin, poison_byte, bytes);
  std::fill(begin + bytes, base_ + offset + total, guard);
  return begin;
}

std::string Arena::describe_unallocated(const void* address) const {
  const auto last = std::ranges::find_if(freed_, [&](const Allocation& it) { return it.holds(address, 1); });
  if (last != freed_.end()) return last->describe(address) + ", which has been freed";
  return "an address outside all device and pinned memory";
}

bool Arena::release(const Allocation& allocation) {
  if (!covers(allocation.begin)) {
    if (allocation.index != 0) free_indices_.push_back(allocation.index);
    shared_physical -= allocation.is_physical && allocation.exported ? 1 : 0;
    return registered_.erase(allocation.begin) + virtual_.erase(allocation.begin) != 0;
  }
  const std::size_t offset = offset_of(allocation.begin) - granule_bytes;
  const std::size_t total = extent(allocation.size, allocation.kind);
  const bool intact = is_intact(base_ + offset, allocation.begin) &&
                      is_intact(allocation.begin + allocation.size, base_ + offset + total);
  if (allocation.kind != Allocation::Kind::shared) {
    --live_allocations_;
    live_bytes_ -= allocation.size;
    constexpr std::size_t most_remembered = 1024;
    freed_.push_front(allocation);
    if (freed_.size() > most_remembered) freed_.pop_back();
  }
  free_indices_.push_back(owners_[offset / granule_bytes]);
  std::fill_n(owners_ + offset / granule_bytes, total / granule_bytes, 0);
  taken_.erase(offset);
  taken_bytes_ -= total;
  unshare(base_ + offset, total);
  give_back(base_ + offset, total);
  return intact;
}

}  // namespace lockstep::emulator
