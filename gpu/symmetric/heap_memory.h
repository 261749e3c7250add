// Where a heap lives, and how each GPU of this process reaches each rank's copy.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "comm/comm_state.h"
#include "device/memory.h"
#include "device/shareable.h"
#include "engine/network_memory.h"
#include "lockstep/symmetric/areas.h"
#include "lockstep/symmetric/heap.h"

namespace lockstep::symmetric {

// One GPU of this process.
struct Site {
  explicit Site(const Device& its_device) : device(its_device), stream(its_device) {}

  Device device;
  Stream stream;  // For setting things up.
  std::vector<RankEntry> entries;
  std::optional<Memory> tables;
  Context context{};
};

class HeapMemory {
 public:
  // All processes make it together.
  HeapMemory(CommState& comm, std::size_t bytes, const HeapOptions& options);

  bool on_host() const { return atomics_ == Atomics::proxy; }
  bool has_proxy() const { return on_host() || atomics_ == Atomics::owner; }
  bool is_direct() const { return !keys_.empty(); }  // Whether NICs read and write it.
  MemoryKey key_of(int rank) const { return keys_.at(rank); }
  std::size_t first_byte() const { return first_byte_; }
  std::size_t end_byte() const { return end_byte_; }
  const std::vector<int>& mapped_ranks() const { return mapped_ranks_; }

  void close_mappings() { mappings_.clear(); }  // Of other processes' heaps. No kernel may run afterwards.

  // The rest takes local ranks.
  const Site& site_of(int rank) const { return sites_.at(comm_.devices[rank].index()); }
  Gpu& gpu_of(int rank) const { return *site_of(rank).device.gpu(); }
  const RankEntry& entry(int rank, int peer) const { return site_of(rank).entries[peer]; }
  Context context(int rank) const;
  std::uint64_t fault(int rank) const;

  // Done on return. The memory must be idle.
  void fill(int rank, std::size_t offset, std::size_t words, std::uint32_t value) const;
  void clear_area(int rank, int slot) const;
  void label_area(int rank, int slot, std::uint32_t serial) const;

 private:
  TransportKind route_to(int rank) const;
  void choose_place(HeapPlace wanted);
  using Tickets = std::map<int, std::string>;  // By rank.
  Tickets allocate();
  void map(std::span<const Tickets> by_process);
  void give_to_network();
  void publish(Site& site);

  CommState& comm_;
  std::size_t first_byte_;
  std::size_t end_byte_;
  Atomics atomics_ = Atomics::native;
  std::vector<int> mapped_ranks_;
  std::optional<PinnedMemory> faults_;
  std::map<int, SharedMemory> own_;  // By rank.
  std::map<int, SharedMemory> fifos_;
  std::list<NetworkMemory> in_network_;
  std::map<int, MemoryKey> keys_;
  std::vector<SharedMemory> mappings_;
  std::map<int, Site> sites_;  // By the device's index.
};

}  // namespace lockstep::symmetric
