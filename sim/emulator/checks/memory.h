// Device, pinned and shared memory, all in one reserved range so that any address is quick to classify.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "files/memory_file.h"

namespace lockstep::emulator {

inline constexpr std::size_t granule_bytes = 256;
inline constexpr int poison_byte = 0xcd;  // In fresh memory.
inline constexpr std::size_t arena_bytes = std::size_t{64} << 30;

// Zeroed address space that takes memory only where it is touched. Kept for the life of the process.
void* reserve(std::size_t bytes);

// Who may touch a pool's memory or a mapping, by GPU. The values are those of CUmemAccess_flags.
enum class Protection : std::uint8_t { none = 0, read = 1, read_write = 3 };
using Protections = std::map<int, Protection>;

// What a range of virtual memory is mapped to. A byte has a copy for each member of a multicast object, or
// one.
class MappedMemory {
 public:
  virtual ~MappedMemory() = default;
  virtual bool is_multicast() const = 0;
  virtual std::size_t copies() const = 0;
  virtual std::byte* at(std::size_t offset, std::size_t copy) = 0;  // Null if nothing is bound there.
};

struct Allocation {
  enum class Kind : std::uint8_t { device, pinned, shared };

  bool holds(const void* address, std::size_t bytes) const {
    const std::size_t offset = static_cast<const std::byte*>(address) - begin;
    return offset <= size && bytes <= size - offset;
  }
  std::string describe(const void* address) const;  // "byte 12 of a 64-byte allocation on GPU 1"

  // Whether a host thread or another process may use it without the emulator seeing.
  bool is_exposed() const { return kind == Kind::pinned || exported || opener >= 0; }

  std::byte* begin = nullptr;
  std::size_t size = 0;
  Kind kind = Kind::device;
  int device = 0;
  int opener = -1;  // If it is another process's: the one GPU here that reaches it.
  bool exported = false;
  bool is_constant = false;
  bool is_managed = false;
  bool is_on_heap = false;   // From a kernel's malloc.
  bool is_freed = false;     // On a stream, or is yet to be allocated there.
  bool is_physical = false;  // What mappings stand for. Checks know its bytes by these addresses alone.
  const Protections* protections = nullptr;  // In place of peer access.
  MappedMemory* mapped = nullptr;
  std::size_t mapped_offset = 0;
  std::uint32_t index = 0;  // Among the arena's; 0 for memory whose races are not looked for.
};

class Arena {
 public:
  Arena();
  ~Arena();  // NOLINT(bugprone-exception-escape)
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Poisoned, between two guards.
  std::byte* allocate(std::size_t bytes, Allocation::Kind kind, int device);
  // False if a guard was overwritten.
  bool release(const Allocation& allocation);

  MemoryFile::Name share(const Allocation& allocation);
  std::byte* adopt(const MemoryFile::Name& name, Allocation allocation);  // What another process shared.
  // Found too, but not covered. Races are looked for only if no kernel of another machine can reach it.
  void add_registered(std::byte* begin, std::size_t bytes, int device, bool is_checked);
  bool is_open_elsewhere(const Allocation& allocation) const;
  void add_virtual(Allocation allocation);  // Physical memory, or a mapping of it. Found too.
  Allocation& edit(const void* address) { return const_cast<Allocation&>(*find(address)); }
  bool is_shared() const { return !files_.empty() || !registered_.empty() || shared_physical > 0; }
  bool has_virtual() const { return !virtual_.empty(); }

  // Calls `action(allocation, address, bytes)` for each part of a range, which may run through several
  // mappings. False if some of it is not allocated.
  template <class Action>
  bool for_each_part(const std::byte* address, std::size_t bytes, Action action) const {
    while (bytes > 0) {
      const Allocation* allocation = find(address);
      if (allocation == nullptr || !allocation->holds(address, allocation->mapped != nullptr ? 1 : bytes))
        return false;
      if (allocation->mapped == nullptr) return action(*allocation, address, bytes), true;
      if (allocation->mapped->is_multicast()) return false;
      const std::size_t offset = address - allocation->begin,
                        part = std::min(bytes, allocation->size - offset);
      const std::byte* physical = allocation->mapped->at(allocation->mapped_offset + offset, 0);
      action(*find(physical), physical, part);
      address += part;
      bytes -= part;
    }
    return true;
  }

  int shared_physical = 0;  // How much of that is exported or imported.

  std::uintptr_t begin() const { return reinterpret_cast<std::uintptr_t>(base_); }
  bool covers(const void* address) const { return offset_of(address) < arena_bytes; }
  std::size_t offset_of(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - begin();
  }

  // The allocation that holds the address, or whose guard does.
  const Allocation* find(const void* address) const {
    if (!covers(address)) return find_outside(address);
    const std::uint32_t owner = owners_[offset_of(address) / granule_bytes];
    return owner == 0 ? nullptr : &allocations_[owner];
  }

  std::string describe_unallocated(const void* address) const;

  std::size_t allocations() const { return live_allocations_; }  // Shared memory is not counted.
  std::size_t allocated_bytes() const { return live_bytes_; }

 private:
  static std::size_t extent(std::size_t bytes, Allocation::Kind kind);  // With the guards.
  std::size_t find_gap(std::size_t bytes, Allocation::Kind kind);
  std::uint32_t take_index();
  std::byte* occupy(std::size_t offset, Allocation allocation);
  void unshare(std::byte* pages, std::size_t bytes);
  const Allocation* find_outside(const void* address) const;

  std::byte* base_;
  std::uint32_t* owners_;  // By granule: an index into allocations_, or 0.
  std::vector<Allocation> allocations_{1};
  std::vector<std::uint32_t> free_indices_;
  std::map<std::size_t, std::size_t> taken_;                       // Offset to end, with the guards.
  std::map<const std::byte*, std::unique_ptr<MemoryFile>> files_;  // By first page. Null: another's.
  std::map<const std::byte*, Allocation> registered_, virtual_;
  std::deque<Allocation> freed_;  // The latest, latest first.
  std::size_t taken_bytes_ = 0;
  std::size_t cursor_ = 0;
  std::size_t live_allocations_ = 0;
  std::size_t live_bytes_ = 0;
};

}  // namespace lockstep::emulator
