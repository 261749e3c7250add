// What cuMemCreate and cuMulticastCreate make. Each is a file in memory, so that it can be mapped many times,
// and sent to another process as a descriptor.
#pragma once

#include <atomic>
#include <optional>

#include "emulator/checks/races.h"

namespace lockstep::emulator {

inline constexpr std::size_t mapping_granularity = 2 << 20;

class VirtualMemory;

class MemoryObject : public MappedMemory {
 public:
  static constexpr int most_members = 64, most_bindings = 1024;

  struct Binding {
    std::atomic<bool> is_bound;
    std::int32_t host_gpu;
    std::uint64_t offset, bytes, memory_offset;
    MemoryFile::Name memory;
  };
  // It ends the file, for all processes to see.
  struct Description {
    std::uint64_t format, bytes, handle_types;
    std::int32_t host_gpu;         // Or -1, for the host's memory.
    std::uint32_t members_wanted;  // Of a multicast object, which has no memory of its own.
    std::atomic<std::uint32_t> members_added, bindings_made;
    std::atomic<std::int32_t> members[most_members];  // One more than the host's number for the GPU.
    Binding bindings[most_bindings];
  };

  MemoryObject(VirtualMemory& all, std::unique_ptr<MemoryFile> its_file);
  ~MemoryObject() override;
  MemoryObject(const MemoryObject&) = delete;
  MemoryObject& operator=(const MemoryObject&) = delete;

  bool is_multicast() const override { return description->members_wanted > 0; }
  std::size_t copies() const override { return is_multicast() ? description->members_wanted : 1; }
  std::byte* at(std::size_t offset, std::size_t copy) override;

  void add_member(int host_gpu);
  void bind(std::size_t offset, const std::shared_ptr<MemoryObject>& memory, std::size_t memory_offset,
            std::size_t bytes);
  void unbind(int host_gpu, std::size_t offset, std::size_t bytes);
  void share();  // From now on another process may have it.

  const std::unique_ptr<MemoryFile> file;
  std::byte* const begin;
  Description* const description;
  int references = 0;  // By its handle.

 private:
  std::span<Binding> bindings() const;
  bool has_member(int host_gpu) const;

  VirtualMemory& all_;
  bool is_shared_ = false;
  std::map<const Binding*, std::shared_ptr<MemoryObject>> bound_;
};

class VirtualMemory {
 public:
  struct Request {
    std::size_t bytes;
    std::uint64_t handle_types;
    int host_gpu = -1;
    std::uint32_t members = 0;
  };
  struct Mapping {
    std::shared_ptr<MemoryObject> object;
    Protections protections;
  };

  VirtualMemory(Arena& its_arena, RaceDetector& its_races, const std::vector<int>& visible)
      : arena(its_arena), races(its_races), visible_(visible) {}

  std::shared_ptr<MemoryObject> create(const Request& request);
  std::shared_ptr<MemoryObject> open(
      const MemoryFile::Name& name);                // The same object, if this process has it.
  int device_of(const MemoryObject& object) const;  // 0 if this process can't see its GPU.

  Arena& arena;
  RaceDetector& races;
  std::map<std::uint64_t, std::shared_ptr<MemoryObject>> objects;  // By handle, which is the file's inode.
  std::map<std::byte*, std::size_t> reservations;
  std::map<std::byte*, Mapping> mappings;

 private:
  std::shared_ptr<MemoryObject> add(const std::shared_ptr<MemoryObject>& object);

  const std::vector<int>& visible_;
};

}  // namespace lockstep::emulator
