// The calls of one host communicator, run in order by whichever thread is free. Nothing here needs the GIL.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "lockstep/communicator.h"

namespace lockstep::python {

// A call, or else a reservation, which holds back all that is behind it until it is released.
struct QueueEntry {
  std::vector<std::function<void(Communicator&)>> steps;
  std::optional<std::chrono::milliseconds> timeout;
  bool is_reservation = false;

  std::atomic<std::uint64_t> number = 0;  // From 1, once started. None if it is refused, or has no steps.
  std::atomic<bool> is_done = false;
  std::exception_ptr failure;
  std::optional<std::uint64_t> notice;
};

class HostQueue {
 public:
  using Entry = std::shared_ptr<QueueEntry>;

  HostQueue(std::shared_ptr<Communicator> communicator, std::chrono::milliseconds timeout);
  HostQueue(const HostQueue&) = delete;
  HostQueue& operator=(const HostQueue&) = delete;
  ~HostQueue() { close(); }

  // At the end, or just ahead of a reservation. If `is_awaited`, the caller goes on to `wait`.
  void add(const Entry& entry, const Entry& reservation, bool is_awaited);
  void release(const Entry& reservation);
  void keep_behind(const Entry& reservation, const Entry& entry);

  // With no limit, the caller runs calls itself, which saves two switches of thread.
  bool wait(const Entry& entry, std::optional<std::chrono::milliseconds> limit);

  // `next_notice` gives the number once the entry, if there is one, is done. It gives none once closed.
  void notify(const Entry& entry, std::uint64_t notice);
  std::optional<std::uint64_t> next_notice();

  void set_timeout(std::chrono::milliseconds timeout);
  void abort();
  bool is_idle();
  void close();  // After all that has been added.

 private:
  bool can_run() const { return !is_running_ && !entries_.empty() && !entries_.front()->is_reservation; }
  void run_first(std::unique_lock<std::mutex>& lock);
  void finish(QueueEntry& entry);
  void serve();

  std::mutex mutex_;
  std::shared_ptr<Communicator> communicator_;  // None once closed.
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds timeout_in_force_;
  std::list<Entry> entries_;
  std::deque<std::uint64_t> notices_;
  std::uint64_t started_ = 0;
  bool is_running_ = false;
  std::condition_variable has_work_, has_finished_, has_notice_;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace lockstep::python
