#include "native/host_queue.h"

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::python {

HostQueue::HostQueue(std::shared_ptr<Communicator> communicator, std::chrono::milliseconds timeout)
    : communicator_(std::move(communicator)), timeout_(timeout), timeout_in_force_(timeout) {}

void HostQueue::add(const Entry& entry, const Entry& reservation, bool is_awaited) {
  const std::lock_guard lock(mutex_);
  if (!communicator_) refuse("the process group was destroyed");
  entries_.insert(reservation ? std::ranges::find(entries_, reservation) : entries_.end(), entry);
  if (!is_awaited && can_run()) has_work_.notify_one();
}

void HostQueue::release(const Entry& reservation) {
  const std::lock_guard lock(mutex_);
  entries_.remove(reservation);
  finish(*reservation);
  if (can_run()) has_work_.notify_one();
}

void HostQueue::keep_behind(const Entry& reservation, const Entry& entry) {
  const std::lock_guard lock(mutex_);
  const auto place = std::ranges::find(entries_, reservation);
  const auto later = std::find(place, entries_.end(), entry);
  if (later == entries_.end()) return;
  entries_.splice(std::next(later), entries_, place);
  if (can_run()) has_work_.notify_one();
}

bool HostQueue::wait(const Entry& entry, std::optional<std::chrono::milliseconds> limit) {
  std::unique_lock lock(mutex_);
  if (limit && can_run()) has_work_.notify_one();
  if (limit) return has_finished_.wait_for(lock, *limit, [&] { return entry->is_done.load(); });
  while (!entry->is_done) {
    if (can_run()) {
      run_first(lock);
      continue;
    }
    const Entry first = entries_.empty() ? nullptr : entries_.front();
    const std::uint64_t started = started_;
    const std::chrono::milliseconds timeout = timeout_;
    if (has_finished_.wait_for(lock, timeout) == std::cv_status::no_timeout || started != started_) continue;
    if (entries_.empty() || entries_.front() != first || !first->is_reservation || first == entry) continue;
    lock.unlock();
    abort();
    fail(
        ErrorCode::timeout,
        "a future's callback has not returned within {} ms, and the group's later calls wait for it; it must "
        "not wait for a thread that is making one",
        timeout.count());
  }
  if (can_run()) has_work_.notify_one();
  return true;
}

void HostQueue::notify(const Entry& entry, std::uint64_t notice) {
  const std::lock_guard lock(mutex_);
  if (entry && !entry->is_done) {
    entry->notice = notice;
    return;
  }
  notices_.push_back(notice);
  has_notice_.notify_one();
}

std::optional<std::uint64_t> HostQueue::next_notice() {
  std::unique_lock lock(mutex_);
  has_notice_.wait(lock, [&] { return !notices_.empty() || !communicator_; });
  if (notices_.empty()) return std::nullopt;
  const std::uint64_t notice = notices_.front();
  notices_.pop_front();
  return notice;
}

void HostQueue::set_timeout(std::chrono::milliseconds timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
  if (is_running_ || !communicator_) return;
  communicator_->set_timeout(timeout_in_force_ = timeout);  // Messages go by it too.
}

void HostQueue::abort() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Communicator> communicator = communicator_;
  lock.unlock();
  if (communicator) communicator->abort();
  lock.lock();
  entries_.remove_if(
      [](const Entry& it) { return it->is_reservation; });  // What is behind them fails at once.
  has_work_.notify_one();
  has_finished_.notify_all();
}

bool HostQueue::is_idle() {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

void HostQueue::close() {
  std::unique_lock lock(mutex_);
  has_work_.notify_one();  // Ctrl-C may have come between `add` and `wait`.
  has_finished_.wait(lock, [&] { return entries_.empty(); });
  const std::shared_ptr<Communicator> last = std::exchange(communicator_, nullptr);
  lock.unlock();
  if (!last) return;
  has_work_.notify_all();
  has_notice_.notify_all();
  thread_.join();
}

void HostQueue::run_first(std::unique_lock<std::mutex>& lock) {
  const Entry entry = entries_.front();
  const auto put_in_force = [&](std::chrono::milliseconds timeout) {
    if (timeout != timeout_in_force_) communicator_->set_timeout(timeout_in_force_ = timeout);
  };
  is_running_ = true;
  if (!entry->steps.empty()) entry->number = ++started_;
  put_in_force(entry->timeout.value_or(timeout_));
  lock.unlock();
  bool was_refused = false;
  try {
    for (const auto& step : entry->steps) step(*communicator_);
  } catch (const Error& error) {
    was_refused = error.code() == ErrorCode::invalid_argument;
    entry->failure = std::current_exception();
  } catch (const std::exception&) {
    entry->failure = std::current_exception();
  }
  entry->steps.clear();
  lock.lock();
  if (was_refused) {
    entry->number = 0;
    --started_;
  }
  put_in_force(timeout_);
  is_running_ = false;
  entries_.pop_front();
  finish(*entry);
}

void HostQueue::finish(QueueEntry& entry) {
  entry.is_done = true;
  has_finished_.notify_all();
  if (!entry.notice) return;
  notices_.push_back(*entry.notice);
  has_notice_.notify_one();
}

void HostQueue::serve() {
  std::unique_lock lock(mutex_);
  while (communicator_) can_run() ? run_first(lock) : has_work_.wait(lock);
}

}  // namespace lockstep::python
