// Runs the machine on a thread of its own, in real time, for as long as anything outside it may be waiting
// for its work: while it shares memory, while a host function is due, once a program has left
// work alone for a second, or always if its Config says so.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "emulator/scheduler.h"

namespace lockstep::emulator {

// All of it needs the machine's lock.
class Runner {
 public:
  Runner(Scheduler& scheduler, const Config& config) : scheduler_(scheduler), config_(config) {}

  bool is_needed() const;
  void stir();                   // After anything that may have given it work, or made it needed or needless.
  void watch_for_absent_host();  // After each call of a program that knows nothing of the emulator.
  int idle_threads() const { return watching_ ? 1 : 0; }  // Which will never help a kernel.
  void await_news(std::unique_lock<std::mutex>& held);    // Until a job ends, or something else changes.
  void stop(std::unique_lock<std::mutex>& held);
  void after_fork();  // In the child, which has none of its threads.

  int hosts_waiting = 0;
  bool was_polled = false;  // A host thread has asked for work that is not done, since the last progress.
  bool has_returned_failure = false;
  bool is_in_cluster = false;  // Which runs the machine in its own time.

 private:
  void run();
  void call_host(Job& job);
  void tell_unheard_failure(std::unique_lock<std::mutex>& held);
  template <class Body>
  void spawn(Body body);

  Scheduler& scheduler_;
  const Config& config_;
  std::condition_variable work_;
  std::condition_variable news_;
  int threads_ = 0;
  int waiters_ = 0;
  std::uint64_t host_calls_ = 0;
  bool watching_ = false;
  bool is_left_alone_ = false;
  bool running_ = false;
  bool stopping_ = false;
};

}  // namespace lockstep::emulator
