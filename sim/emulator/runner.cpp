#include "emulator/runner.h"

#include <algorithm>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "emulator/host_thread.h"
#include "emulator/state.h"
#include "emulator/verdict.h"

namespace lockstep::emulator {
namespace {

constexpr int steps_in_a_turn = 1024;  // Before other host threads get the lock.

// Nothing announces a store from outside, so the runner looks for one, less often the longer it has waited.
constexpr std::chrono::nanoseconds shortest_nap = std::chrono::microseconds(20);
constexpr std::chrono::nanoseconds longest_nap = std::chrono::milliseconds(1);
constexpr std::chrono::nanoseconds clock_watchers_wake_every = std::chrono::milliseconds(10);
constexpr std::chrono::nanoseconds longest_absence = std::chrono::seconds(1);

}  // namespace

bool Runner::is_needed() const {
  if (is_in_cluster) return false;
  return config_.free_running || scheduler_.arena.is_shared() || scheduler_.host_jobs > 0 ||
         (is_left_alone_ && scheduler_.jobs_in_hand() > 0);
}

// The threads are detached, and counted. The last thing that each touches is the lock, which is never
// destroyed.
template <class Body>
void Runner::spawn(Body body) {
  try {
    std::thread([this, body] {
      body();
      const auto held = State::lock();
      --threads_;
      news_.notify_all();
    }).detach();
    ++threads_;
  } catch (const std::system_error& error) {
    scheduler_.fail(
        {driver::out_of_memory, fmt::format("the emulator can't start a thread: {}", error.what())});
  }
}

void Runner::stir() {
  if (is_in_cluster) return;
  scheduler_.free_running = is_needed();
  if (scheduler_.failure) news_.notify_all();
  if (running_) {
    if (!scheduler_.free_running || scheduler_.has_ready_jobs()) work_.notify_one();
  } else if (scheduler_.free_running && !scheduler_.failure && !stopping_) {
    State::watch_forks();
    running_ = true;
    spawn([this] { run(); });
  }
}

// The host may be polling pinned memory, or waiting for another process, and then nothing else would run it.
void Runner::watch_for_absent_host() {
  ++host_calls_;
  if (scheduler_.jobs_in_hand() == 0) is_left_alone_ = false;
  if (watching_ || stopping_ || scheduler_.jobs_in_hand() == 0 || is_needed()) return;
  State::watch_forks();
  watching_ = true;
  spawn([this] {
    auto held = State::lock();
    while (!stopping_ && !scheduler_.failure && !is_needed() && scheduler_.jobs_in_hand() > 0) {
      const std::uint64_t calls = host_calls_, progress = scheduler_.progress;
      news_.wait_for(held, longest_absence, [&] { return stopping_; });
      is_left_alone_ = calls == host_calls_ && progress == scheduler_.progress && hosts_waiting == 0;
    }
    watching_ = false;
    stir();
  });
}

void Runner::await_news(std::unique_lock<std::mutex>& held) {
  stir();
  ++waiters_;
  if (!scheduler_.failure) news_.wait(held);
  --waiters_;
}

void Runner::stop(std::unique_lock<std::mutex>& held) {
  stopping_ = true;
  work_.notify_one();
  news_.notify_all();
  news_.wait(held, [&] { return threads_ == 0; });
}

void Runner::after_fork() {
  std::construct_at(&work_);  // The old ones count waiters that don't exist here.
  std::construct_at(&news_);
  threads_ = waiters_ = hosts_waiting = 0;
  running_ = watching_ = is_left_alone_ = false;
  if (is_needed())
    scheduler_.fail({driver::not_initialized, "the process was forked while its GPUs were in use"});
}

// On a thread of its own, so that a function that blocks holds up only what comes after it.
void Runner::call_host(Job& job) {
  scheduler_.host_has_seen(job);
  spawn([this, &job] {
    HostThread::current().runs_host_function = true;
    job.task.host_function(job.task.host_argument);
    const auto held = State::lock();
    scheduler_.end_host_job(job);
    stir();
  });
}

// The program may be waiting for the failed kernel's flag, or for another process, and would never ask.
void Runner::tell_unheard_failure(std::unique_lock<std::mutex>& held) {
  if (news_.wait_for(held, longest_absence, [&] { return stopping_ || has_returned_failure; })) return;
  const Failure failure = *scheduler_.failure;
  held.unlock();
  tell_failure(nullptr, failure);
}

void Runner::run() {
  auto held = State::lock();
  auto last = std::chrono::steady_clock::now();
  auto idle_since = last, last_wake = last;
  while (!stopping_ && !scheduler_.failure && is_needed()) {
    const auto now = std::chrono::steady_clock::now();
    scheduler_.now_ns += std::chrono::nanoseconds(now - std::exchange(last, now)).count();
    if (now - last_wake >= clock_watchers_wake_every) {
      last_wake = now;
      scheduler_.pass_time(0);
    }

    const std::uint64_t progress = scheduler_.progress;
    const std::size_t jobs = scheduler_.jobs_in_hand();
    int steps = 0;
    while (steps < steps_in_a_turn && scheduler_.step()) ++steps;
    for (Job* job : std::exchange(scheduler_.due_host_jobs, {})) call_host(*job);
    if (scheduler_.progress != progress) {
      idle_since = now;
      was_polled = false;
    }
    const bool has_news = waiters_ > 0 && scheduler_.jobs_in_hand() != jobs;
    if (has_news) news_.notify_all();

    if (scheduler_.failure) break;
    if (steps == steps_in_a_turn) {
      if (has_news || State::lock_is_wanted()) work_.wait_for(held, shortest_nap);
    } else if (scheduler_.jobs_in_hand() == 0) {
      work_.wait(held);
    } else if (now - idle_since > config_.timeout &&
               !scheduler_.awaits_outside(!scheduler_.records_failure ||
                                          (hosts_waiting == 0 && !was_polled))) {
      scheduler_.declare_deadlock();
    } else {
      work_.wait_for(held, std::clamp((now - idle_since) / 8, shortest_nap, longest_nap));
    }
  }
  running_ = false;
  news_.notify_all();
  if (scheduler_.failure && scheduler_.records_failure && exits_on_failure()) tell_unheard_failure(held);
}

}  // namespace lockstep::emulator
