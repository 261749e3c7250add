// Registered memory: allocated or named by all ranks together, and mapped by the other processes, or given to
// a network that takes GPU memory.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "comm/buffer_offers.h"
#include "device/shareable.h"
#include "engine/network_memory.h"
#include "engine/operation.h"
#include "net/this_process.h"

namespace lockstep {

struct RegisteredRegion {
  ~RegisteredRegion();

  int number;
  std::size_t bytes;
  std::map<int, SharedMemory> own;  // By rank.
  std::vector<SharedMemory> mapped;
  std::map<int, std::vector<std::byte*>>
      starts;  // By local device and rank. Empty if calls gain nothing by it.
  std::list<NetworkMemory> in_network;
};

// A call whose buffers are in registered memory, and so at the same places on every rank; or were offered by
// all.
struct RegisteredCall {
  struct Place {
    std::shared_ptr<const RegisteredRegion> region;
    std::size_t offset;  // In place, that of the longer buffer.
    bool operator==(const Place&) const = default;
  };

  std::string describe() const;
  std::vector<Operation> operations_seen_by(const Operation& own) const;  // Those of all ranks.
  bool operator==(const RegisteredCall&) const = default;

  Place input, output;
  Placement placement;
  std::vector<BufferAddresses> offered;  // By rank. If there are any, the places have no region.
};

// One rank's part in making a region.
struct Registration {
  int rank;
  std::size_t bytes;
  std::byte* own;                     // Null: allocate it.
  std::shared_ptr<std::byte> memory;  // The result.
};

class RegisteredRegions {
 public:
  void add(CommState& comm, std::span<Registration* const> local);

  // Nothing if the call must go through scratch, or has no need to. After an offer, it waits for the outcome.
  std::optional<RegisteredCall> find(std::span<Operation* const> by_rank);

  // Whether the call could skip scratch by an offer, and in no other way.
  bool needs_offer(Operation* operation) {
    return offers.can_offer(*operation) && !find_in_regions({&operation, 1});
  }

  BufferOffers offers;

 private:
  std::optional<RegisteredCall> find_in_regions(std::span<Operation* const> by_rank);
  std::optional<RegisteredCall::Place> find(const Operation& operation, std::span<const std::byte> buffer);

  net::Mutex mutex_;
  std::atomic<bool> has_any_ = false;
  int allocations_ = 0;
  std::vector<std::weak_ptr<const RegisteredRegion>> regions_;
};

}  // namespace lockstep
