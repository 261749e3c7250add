// One rank's share of a communicator that is up, with what it takes to give it NCCL's rules for streams,
// overlapping buffers and aborting.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "device/stream_order.h"
#include "lockstep/local_registration.h"
#include "lockstep/registered_memory.h"
#include "nccl/real_comm.h"
#include "nccl/strictness.h"
#include "net/this_process.h"

namespace lockstep::nccl {

// Registered buffers by their handles.
class Registrations {
 public:
  struct Entry {
    const void* allocation = nullptr;
    std::optional<LocalRegistration> local;
    std::optional<RegisteredMemory> window;  // If it is a symmetric one among processes.
  };

  void add(const void* handle, Entry entry);
  bool remove(const void* handle);  // Whether it was there.
  // It is being freed, and another may get its address. The handles stay valid.
  void forget(const void* allocation);

 private:
  net::Mutex mutex_;
  std::map<const void*, Entry> entries_;
};

class RankState {
 public:
  // Marks a scope in which the rank may wait for others on the host.
  class Busy {
   public:
    explicit Busy(RankState& state) : state_(state) { ++state_.busy_; }
    ~Busy() { --state_.busy_; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;

   private:
    RankState& state_;
  };

  RankState(Communicator ours, const NcclSettings& settings);

  bool hands_over(const CallInfo& info) const { return real && real->takes(info); }

  // A group's calls run on one stream, after all the streams that they name; those then wait for it.
  StreamHandle merge(std::span<const StreamHandle> streams);
  void branch(StreamHandle merged, std::span<const StreamHandle> streams);

  // Room for copies of inputs that the group overwrites. Good until the next group.
  std::byte* staging(std::size_t bytes, StreamHandle stream);

  // Refuses further calls and ends unfinished ones. Any thread may call it.
  void stop();
  void leave();        // Stops for good, and spares the others if this rank is done.
  void drain() const;  // Waits for the calls made so far.
  void check() const;

  Registrations registrations;  // First, so that they outlast the kernels that the communicator waits for.
  Communicator communicator;
  const std::unique_ptr<Strictness> strictness;  // Null without LOCKSTEP_NCCL_STRICT.
  const std::unique_ptr<RealComm> real;          // Null unless calls are handed over.

 private:
  Gpu& gpu() const { return *communicator.device().gpu(); }

  Stream own_stream_;
  Event link_;
  Marker done_;                  // After the last call outside a capture.
  std::vector<Memory> staging_;  // Outgrown ones stay, since streams and graphs may still use them.
  StreamOrder staging_order_;
  bool is_staging_ = false;  // In the group at hand.
  std::atomic<int> busy_ = 0;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> captured_ = false;  // Then a graph may be running its kernels at any time.
};

bool is_per_thread(StreamHandle stream);

}  // namespace lockstep::nccl
