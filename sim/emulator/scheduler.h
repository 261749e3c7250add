// Runs jobs and their threads, in an order that the seed decides.
#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "emulator/checks/failure.h"
#include "emulator/checks/memory.h"
#include "emulator/counts/meter.h"
#include "emulator/device_state.h"
#include "emulator/gpu_model.h"
#include "emulator/random.h"
#include "emulator/threads.h"
#include "lockstep/emulator.h"

namespace lockstep::emulator {

// Of the host compiler's kernels. Those of PTX always have 32.
inline int warp_threads(const Shape& shape) { return std::clamp(shape.threads_per_block / 4, 1, 32); }

class Scheduler {
 public:
  static constexpr int no_queue = -1;
  static constexpr std::size_t poller_buckets = 1024;

  Scheduler(const Config& config, FindingPolicy policy);

  std::shared_ptr<Job> submit(Task task, const Jobs& before, int queue = no_queue);
  int hardware_queues() const { return hardware_queues_; }
  void host_has_seen(const Job& job) { host_learns(job.clock); }
  Jobs unfinished_jobs(int device) const;
  Jobs running_kernels(int device) const;
  void host_has_seen_all(int device) { host_learns(devices_[device].finished); }
  std::size_t jobs_in_hand() const { return unfinished_.size(); }
  bool has_ready_jobs() const { return !ready_[0].empty() || !ready_[1].empty(); }
  void end_host_job(Job& job);

  bool step();                                // False if nothing can move.
  void pass_time(std::uint64_t duration_ns);  // Wakes the threads that watch the clock, or may.
  // Whether time, a host thread or another process could let something move. The library's kernels have
  // deadlines of their own; a program's may never give up.
  bool awaits_outside(bool trusts_foreign_kernels) const;
  void declare_deadlock();  // Unless a thread that seemed to spin gets on after all.
  void fail(Failure why);   // Everything stops, for good.

  std::byte* allocate(std::size_t bytes, Allocation::Kind kind, int device);
  std::byte* allocate_zeroed(std::size_t bytes, Allocation::Kind kind, int device);
  void release(const Allocation& allocation);
  bool may_reach(int device, int owner) const {
    const std::vector<bool>& peers = devices_[device].peers;
    return device == owner || (owner < peers.size() && peers[owner]);
  }
  void enable_peer(int device, int owner);
  void add_device();
  DeviceState& device(int number) { return devices_[number]; }
  void halt(int device) { devices_[device].is_halted = true; }
  bool is_halted(int device) const { return devices_[device].is_halted; }
  std::uint64_t next_wake_ns() const { return next_wake_ns_; }
  Failure deadlock() const;

  // Each gives a thread its next state. The one that is running must then return from Thread::resume.
  void make_runnable(Thread& thread);
  void linger(Thread& thread);  // Lets all others go first.
  void park(Thread& thread);    // Until one of its polls has news.
  void sleep(Thread& thread, std::uint64_t duration_ns);

  void wake_pollers(const void* address);
  void count_weak(const Touch& touch) {
    const std::size_t bytes = touch.size * (touch.readers != 0 ? std::popcount(touch.readers) : touch.count);
    (touch.writes ? counters.stored_bytes : counters.loaded_bytes) += bytes;
    if (touch.size == 16) counters.vector_bytes += bytes;
    if (touch.writes) ++progress;
  }

  Random random;
  const GpuModel* const model;  // Null: a small shape.
  const Shape shape;
  Findings findings;
  Arena arena;
  Ordering ordering;
  RaceDetector races;
  Counters counters;
  std::shared_ptr<Meter> meter;  // While work is counted.
  std::optional<Failure> failure;
  bool records_failure = false;  // In the log of `lockstep emulate`.
  bool is_failure_news = false;  // No other process had it first.
  // By their declarations, each with what keeps that alive.
  std::map<const void*, std::pair<std::byte*, std::shared_ptr<const void>>> managed_variables;
  std::vector<HalfStore> half_stores;
  bool free_running = false;  // A Runner drives it and its clock, and the outside takes part in ordering.
  std::size_t host_jobs = 0;
  std::vector<Job*> due_host_jobs;
  std::shared_ptr<Job> full_queues_head;  // What the host must wait for, after it has filled a queue.
  std::uint64_t now_ns = 0;
  std::uint64_t progress = 0;    // Counts what could let another thread go on.
  std::uint32_t split_odds = 0;  // That lanes of a warp part when their turn ends.

 private:
  struct Poller {
    std::uintptr_t line;
    std::shared_ptr<Thread*> thread;
  };

  void host_learns(const Clock& clock);
  void forget_polls(const Allocation& allocation);
  void make_ready(Job& job);
  void start(Job& job);
  Accessor accessor_of(const Job& job, std::string_view operation);
  void check_transfer(Accessor& who, const std::byte* address, std::size_t bytes, bool writes,
                      bool sets_flag = false);
  void transfer(Job& job);
  void allocate_or_free(Job& job);
  bool write_or_await_value(Job& job);  // False if it must go on waiting.
  bool end_value_waits();
  bool take_turn();
  void take_earliest_turn();
  void admit_blocks(DeviceState& device);
  void start_block(Job& job, std::uint32_t multiprocessor);
  void run(Thread& thread);
  void end_block(Block& block);
  void finish(Job& job);
  void wake_sleepers();
  bool wake_stale_pollers();
  bool wake_spinners(std::uint32_t rounds, std::uint32_t least_each);
  template <class Wanted>
  std::vector<Thread*> parked_threads(Wanted wanted) const;
  template <class T>
  T* take_any(std::vector<T*>& list);

  // The seed's taste in schedules.
  std::uint32_t longest_turn_;
  std::uint32_t slow_block_odds_;
  std::uint32_t slow_thread_odds_;
  std::uint32_t slow_device_odds_;
  int hardware_queues_;
  std::chrono::milliseconds timeout_;

  std::vector<DeviceState> devices_;
  std::unordered_map<Job*, std::shared_ptr<Job>> unfinished_;
  std::array<std::vector<Job*>, 2> ready_;        // Fast, then slow.
  std::array<std::vector<Thread*>, 2> runnable_;  // Likewise.
  std::vector<Job*> value_waits_;
  std::vector<Thread*> sleepers_;
  std::uint64_t next_wake_ns_ = UINT64_MAX;
  std::array<std::vector<Poller>, poller_buckets> pollers_;  // By address, hashed.
  std::list<std::unique_ptr<Block>> blocks_;
  Clock host_clock_;
};

}  // namespace lockstep::emulator
