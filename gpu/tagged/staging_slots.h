// The few slots through which one rank's tagged messages pass, piece by piece. On a GPU each has pinned
// memory, for a partner whose buffer is the host's, and a place in the rank's windows, for a GPU of another
// process.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "device/memory.h"
#include "engine/windows.h"
#include "lockstep/gpu.h"

namespace lockstep {

class StagingSlots {
 public:
  static constexpr std::size_t slot_bytes = 128 << 10;
  static constexpr int receiving_slots = 16;
  static constexpr int sending_slots = tagged_slots - receiving_slots;

  struct Slot {
    std::byte* memory;
    Marker copied;
    bool sends;
    int number;
    PendingPut put = {};  // That reads it.
  };

  explicit StagingSlots(const Device& device) : stream_(device) {
    constexpr int slots = receiving_slots + sending_slots;
    if (device.gpu() != nullptr) pinned_.emplace(device, slots * slot_bytes);
    for (int i = 0; i < slots; ++i) {
      std::byte* memory = pinned_ ? pinned_->data() + i * slot_bytes : nullptr;
      give_back(slots_.emplace_back(Slot{memory, Marker(device), i < sending_slots, i}));
    }
  }

  Slot* take(bool sends) {  // Null if none is free.
    std::vector<Slot*>& free = free_[sends ? 1 : 0];
    const auto unread =
        std::find_if(free.rbegin(), free.rend(), [](const Slot* it) { return it->put.expired(); });
    if (unread == free.rend()) return nullptr;
    Slot* slot = *unread;
    free.erase(std::next(unread).base());
    return slot;
  }
  void give_back(Slot& slot) { free_[slot.sends ? 1 : 0].push_back(&slot); }

  void copy(Slot& slot, void* to, const void* from, std::size_t bytes) const {  // Then `copied` passes.
    stream_.device().copy(to, from, bytes, stream_);
    slot.copied.record(stream_);
  }

  void drain() const noexcept {  // Waits for all copies.
    if (const Gpu* gpu = stream_.device().gpu()) gpu->quietly([&] { gpu->api.synchronize_stream(stream_); });
  }

 private:
  Stream stream_;
  std::optional<PinnedMemory> pinned_;
  std::deque<Slot> slots_;
  std::vector<Slot*> free_[2];
};

}  // namespace lockstep
