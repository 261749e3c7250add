// A machine, and the host's side of it. Nothing runs until a host thread waits, and then
// it runs on that thread: streams are as late as they may be, and one thread's run repeats exactly. A Runner
// takes over while others may be waiting for the machine.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "emulator/environment.h"
#include "emulator/memory/virtual_memory.h"
#include "emulator/runner.h"
#include "emulator/streams.h"

namespace lockstep::emulator {

inline constexpr int usual_shared_bytes = 48 << 10;  // In a block, unless its kernel is allowed more.

struct LoadedKernel {
  std::shared_ptr<const KernelCode> code;
  std::shared_ptr<const Module> module;
  std::optional<std::size_t> most_dynamic_bytes;
};

// For its life, the thread's calls go to the default machine even if a Machine is alive. The emulated
// libcuda.so.1 needs that, since programs keep its contexts for good.
class OnDefaultMachine {
 public:
  OnDefaultMachine();
  ~OnDefaultMachine();
  OnDefaultMachine(const OnDefaultMachine&) = delete;
  OnDefaultMachine& operator=(const OnDefaultMachine&) = delete;
};

struct State {
  explicit State(const Environment& environment);

  static std::unique_lock<std::mutex> lock();
  static bool lock_is_wanted();
  static void watch_forks();
  // Both need the lock.
  static State& get();  // The Machine if there is one; or else the default machine, made on first use.
  static State* default_machine();

  // Handles are numbers that no later machine gives out again, so a stale one is always refused.
  template <class Handle>
  static Handle new_handle() {
    return reinterpret_cast<Handle>(next_handle());
  }
  static std::uintptr_t next_handle();

  void wait_for(const Jobs& jobs, std::unique_lock<std::mutex>& held);
  // The same, where a real driver only may wait: the host learns nothing by it.
  void stall(const Jobs& jobs, std::unique_lock<std::mutex>& held, const char* in_order_to);
  bool poll(const Jobs& jobs);
  void synchronize_device(int device, std::unique_lock<std::mutex>& held);
  void free(Allocation allocation, int after_device, std::unique_lock<std::mutex>& held);
  void require_healthy();
  void add_device(int host_gpu);
  bool is_used_in_cluster(const void* memory) const;  // By a process that has not ended.

  int architecture() const { return scheduler.model != nullptr ? scheduler.model->architecture : 90; }
  bool orders_rdma_writes() const { return scheduler.model != nullptr && architecture() >= 90; }
  int most_shared_bytes() const {
    return scheduler.model != nullptr ? scheduler.model->most_shared_bytes() : usual_shared_bytes;
  }

  struct Opened {
    std::uint64_t inode;
    int device;
    int references;
  };

  struct HeldObject {
    std::weak_ptr<UserObject> object;
    std::vector<std::shared_ptr<UserObject>> references;  // The program's own.
  };

  const Config config;
  const bool loads_eagerly;
  std::vector<int> visible;  // The host's number for each device.
  Scheduler scheduler;
  Streams streams;
  Runner runner;
  std::map<const void*, Opened> opened;   // By IPC handle.
  std::vector<driver::Context> contexts;  // By device, ascending.
  // Memory that a cluster's process has opened by IPC for a device, or registered under its first.
  std::multiset<std::pair<const void*, int>> used_in_cluster;
  std::vector<int> context_references;
  std::map<const void*, Event> events;
  std::map<const void*, HeldObject> user_objects;
  Pools pools;
  VirtualMemory virtual_memory{scheduler.arena, scheduler.races, visible};
  std::map<const void*, std::shared_ptr<Module>> modules;
  std::map<const void*, LoadedKernel> functions;
  bool serves_libcuda = false;

 private:
  void run_until_done(const Jobs& jobs, std::unique_lock<std::mutex>& held, bool host_learns);
  void idle(std::chrono::steady_clock::time_point now);

  std::condition_variable moved_;
  std::list<const Jobs*> waits_;
  std::uint64_t seen_progress_ = UINT64_MAX;
  std::chrono::steady_clock::time_point idle_since_, last_idle_;
};

}  // namespace lockstep::emulator
