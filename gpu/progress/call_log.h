// How ranks that don't meet on the host notice that they disagree, with nobody waiting for it.
//
// Each process numbers its collectives and writes a running hash of them into a ring. Processes of one host
// read each other's rings. Over a network the new hashes go with any data or signal, and soon to the next
// process in any case. So by the time that a rank has data from another, it can see whether the two made the
// same calls.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/call.h"
#include "net/platform.h"
#include "net/this_process.h"

namespace lockstep {

// All that ranks must agree on for one call.
struct CallDescriptor {
  explicit CallDescriptor(Call with_chosen_algorithm);

  Call call;
  std::uint64_t hash = 0;
};
using SharedDescriptor = std::shared_ptr<const CallDescriptor>;

// Ranks of this process whose parts of a call are launched together, each set ascending.
using LaunchSets = std::vector<std::vector<int>>;

// Any thread may call any method after set-up, but only one at a time may post for a launch set.
class CallLog {
 public:
  struct Entry {
    std::uint64_t number = 0;  // From 1.
    std::uint64_t hash = 0;    // Of all calls so far.
  };

  CallLog(int processes, const LaunchSets& sets);

  std::string share(net::Platform& platform);  // Before the first call. Returns the name for `map`.
  void map(net::Platform& platform, int process, const std::string& name);

  // The first launch set to reach a call writes it into the ring. Any other that differs throws a mismatch.
  Entry post(int set, const SharedDescriptor& descriptor) {
    Cursor& cursor = cursors_[set];
    const Entry entry{cursor.calls.load(std::memory_order_relaxed) + 1,
                      cursor.hash = mix(cursor.hash, descriptor->hash)};
    if (cursors_.size() > 1 || descriptor.get() != latest_) {
      post_under_lock(set, descriptor, entry);
    } else {
      append(entry);
    }
    cursor.calls.store(entry.number, std::memory_order_release);
    return entry;
  }

  std::uint64_t calls() const { return ring().calls.load(std::memory_order_acquire); }  // Of the leading set.
  std::uint64_t calls(int set) const { return cursors_[set].calls.load(std::memory_order_acquire); }
  bool has_any_made(std::uint64_t number) const;            // Here, or in a process whose log is mapped.
  SharedDescriptor descriptor(std::uint64_t number) const;  // Null if it is yet to come, or long past.

  // These three are for one thread at a time.
  bool has_news_for(int process) const { return others_[process].sent < calls(); }
  // Gives the hashes that a process has yet to be sent, and returns the number of the last.
  std::uint64_t news_for(int process, std::vector<std::uint64_t>& hashes);
  void receive(int process, std::uint64_t last, net::Bytes hashes);

  // The number of the first call that is known to differ from this process's.
  std::optional<std::uint64_t> audit(int process) const;
  std::optional<std::uint64_t> audit_mapped() const;
  std::optional<std::uint64_t> audit_all() const;

  void note_stop() const { ring().has_stopped = true; }
  bool has_another_stopped() const;  // Of the processes whose logs are mapped.

  // One-to-one in either argument, so two logs that differ in one call differ from then on.
  static std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return (hash ^ hash >> 29) + 1;
  }

 private:
  static constexpr std::uint64_t capacity = 2048;

  // One writer releases a hash and then the count. A reader that has seen the count reads the hash and then
  // the count again, and trusts the hash only if the writer was still half a ring from its place.
  struct Ring {
    alignas(64) std::atomic<std::uint64_t> calls;
    std::atomic<bool> has_stopped;
    alignas(64) std::atomic<std::uint64_t> hashes[capacity];
  };
  struct Other {
    std::shared_ptr<std::byte> mapped;
    std::unique_ptr<Ring> mirrored;
    std::atomic<Ring*> ring = nullptr;
    int listed_before = -1;
    std::uint64_t sent = 0;
  };
  struct alignas(64) Cursor {
    std::atomic<std::uint64_t> calls = 0;
    std::uint64_t hash = 0;
  };
  // A descriptor is kept once for a run of equal calls, so a repeated call takes no lock.
  struct Run {
    std::uint64_t first = 0;
    SharedDescriptor descriptor;
    int set = 0;
  };

  Ring& ring() const { return *ring_.load(std::memory_order_acquire); }
  void append(const Entry& entry) {
    ring().hashes[entry.number % capacity].store(entry.hash, std::memory_order_release);
    ring().calls.store(entry.number, std::memory_order_release);
  }
  void post_under_lock(int set, const SharedDescriptor& descriptor, const Entry& entry);
  void set_ring(int process, Ring* theirs);
  const Run* run_of(std::uint64_t number) const;
  static std::optional<std::uint64_t> hash_at(const Ring& ring, std::uint64_t number);

  const LaunchSets& sets_;
  std::unique_ptr<Ring> private_ring_ = std::make_unique<Ring>();
  std::unique_ptr<net::SharedFile> file_;
  std::shared_ptr<std::byte> shared_ring_;
  std::atomic<Ring*> ring_ = private_ring_.get();
  std::vector<Cursor> cursors_;
  std::vector<Other> others_;
  std::atomic<int> last_listed_ = -1;
  std::vector<int> mapped_;

  mutable net::Mutex mutex_;
  const CallDescriptor* latest_ = nullptr;
  std::vector<Run> runs_;
  std::uint64_t run_count_ = 0;
};

}  // namespace lockstep
