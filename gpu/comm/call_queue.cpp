#include "comm/call_queue.h"

#include <algorithm>
#include <utility>

#include "comm/comm_state.h"
#include "engine/gpu/gpu_domain.h"

namespace lockstep {

std::exception_ptr failure_in(const CommContext& comm) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    const Error error(ErrorCode::out_of_memory, fmt::format("{} had no host memory left for a call",
                                                            describe_ranks(comm.local_ranks())));
    if (!comm.is_one_launch_set()) comm.abort().fail(error);
    return std::make_exception_ptr(error);
  } catch (...) {
    return std::current_exception();
  }
}

CallQueue::CallQueue(CommState& comm, std::unique_ptr<Engine> engine)
    : comm_(comm), engine_(std::move(engine)), launcher_(comm, *engine_) {
  for (const int rank : engine_->ranks()) collectives_.try_emplace(rank);
}

// Threads run their tasks in the order in which they got them, and wait for each other in each. So
// submissions that another queue may also be settling are locked together, which gives any two tasks one
// order in all. The operations must be out of the queue: their threads may return once the locks are gone.
void CallQueue::settle(std::span<Operation* const> operations, const std::exception_ptr& failure,
                       HostTask* task) {
  if (task != nullptr) task->users.store(operations.size(), std::memory_order_relaxed);
  settling_.clear();
  for (Operation* operation : operations)
    settling_.emplace_back(std::exchange(operation->submission, nullptr), operation);
  std::ranges::sort(settling_, {},
                    [](const auto& it) { return std::tuple(it.first->thread, it.first, it.second); });
  std::size_t held = 0;
  for (std::size_t i = 0; i < settling_.size();) {
    Submission& submission = *settling_[i].first;
    submission.mutex.lock();
    for (; i < settling_.size() && settling_[i].first == &submission; ++i, --submission.open) {
      settling_[i].second->task = task;
      if (task != nullptr) submission.due.push_back(settling_[i].second);
    }
    if (failure && !submission.failure) submission.failure = copy_for_thread(failure);
    if (task != nullptr || submission.open == 0) {
      submission.has_news = true;
      submission.bell.ring();
    }
    submission.spans_queues ? void(settling_[held++].first = &submission) : submission.mutex.unlock();
  }
  while (held > 0) settling_[--held].first->mutex.unlock();
}

template <class Launch>
void CallQueue::launch_and_settle(std::span<Operation* const> operations, Launch launch) {
  HostTask* task = nullptr;
  std::exception_ptr failure;
  try {
    if (comm_.abort().flags.is_stopped()) comm_.abort().throw_verdict();
    task = launch();
  } catch (...) {
    failure = failure_in(comm_);
  }
  const std::exception_ptr from_user = launcher_.take_users_exception();
  settle(operations, failure ? failure : from_user, task);
}

// The calls are settled together, once all are on their streams.
void CallQueue::launch_sharing(std::span<Operation* const> matched) {
  std::vector<Operation*> held;
  for (std::size_t first = 0; first < matched.size(); first += collectives_.size()) {
    const auto by_rank = matched.subspan(first, collectives_.size());
    try {
      if (comm_.abort().flags.is_stopped()) comm_.abort().throw_verdict();
      launcher_.launch_collective(by_rank, true);
      held.insert(held.end(), by_rank.begin(), by_rank.end());
    } catch (...) {
      settle(by_rank, failure_in(comm_));
    }
  }
  if (held.empty()) return;
  launch_and_settle(held, [&] {
    engine_->flush();
    return nullptr;
  });
}

void CallQueue::match_collectives() {
  std::size_t calls = SIZE_MAX;
  for (const auto& [rank, queue] : collectives_) {
    calls = std::min(calls, queue.size());
    if (calls == 0) return;
  }
  matched_.clear();
  for (std::size_t call = 0; call < calls; ++call) {
    for (const auto& [rank, queue] : collectives_) matched_.push_back(queue[call]);
  }
  for (auto& [rank, queue] : collectives_) queue.erase(queue.begin(), queue.begin() + calls);
  // The observer times each call on its own.
  if (calls > 1 && engine_->shares_launches() && !comm_.observer.is_on()) return launch_sharing(matched_);
  for (std::size_t call = 0; call < calls; ++call) {
    const auto by_rank = std::span(matched_).subspan(call * collectives_.size(), collectives_.size());
    launch_and_settle(by_rank, [&] { return launcher_.launch_collective(by_rank, false); });
  }
}

void CallQueue::drop_empty_pairs() {
  std::erase_if(messages_, [](const auto& entry) {
    return entry.second.sends.empty() && entry.second.receives.empty();
  });
}

void CallQueue::match_messages() {
  std::vector<Operation*> pairs;
  for (auto& [message, waiting] : messages_) {
    while (!waiting.sends.empty() && !waiting.receives.empty()) {
      Operation* const pair[] = {waiting.sends.front(), waiting.receives.front()};
      waiting.sends.pop_front();
      waiting.receives.pop_front();
      try {
        require_same_call(pair);
        pair[0]->call.count == 0 ? settle(pair, nullptr) : void(pairs.insert(pairs.end(), pair, pair + 2));
      } catch (const Error&) {
        settle(pair, std::current_exception());
      }
    }
  }
  drop_empty_pairs();
  for (std::size_t first = 0; first < pairs.size(); first += 2 * max_batch_messages) {
    const auto batch =
        std::span(pairs).subspan(first, std::min(pairs.size() - first, 2 * max_batch_messages));
    launch_and_settle(batch, [&] { return launcher_.launch_messages(batch); });
  }
}

void CallQueue::post(std::span<Operation* const> operations) {
  const std::lock_guard lock(mutex_);
  for (Operation* operation : operations) {
    if (operation->kind == Operation::Kind::collective) {
      collectives_.at(operation->rank).push_back(operation);
    } else if (operation->kind == Operation::Kind::send) {
      messages_[{operation->rank, operation->peer}].sends.push_back(operation);
    } else {
      messages_[{operation->peer, operation->rank}].receives.push_back(operation);
    }
  }
  match_collectives();
  match_messages();
  fail_if_stuck();
}

std::unique_ptr<P2pBatch> CallQueue::start_messages(std::span<Operation* const> messages, bool beside) {
  const std::lock_guard lock(mutex_);
  return engine_->start_messages(messages, beside);
}

std::vector<Operation*> CallQueue::all_waiting() const {
  std::vector<Operation*> all;
  for (const auto& [rank, queue] : collectives_) all.insert(all.end(), queue.begin(), queue.end());
  for (const auto& [message, waiting] : messages_) {
    for (const auto* queue : {&waiting.sends, &waiting.receives})
      all.insert(all.end(), queue->begin(), queue->end());
  }
  return all;
}

std::vector<int> CallQueue::awaited_by(const Operation& operation) const {
  if (operation.kind != Operation::Kind::collective) return {operation.peer};
  std::vector<int> missing;
  for (const auto& [rank, queue] : collectives_) {
    if (queue.empty()) missing.push_back(rank);
  }
  return missing;
}

std::string CallQueue::describe_wait(const Operation& operation) const {
  return fmt::format("rank {} waits for {} in {}", operation.rank, describe_ranks(awaited_by(operation)),
                     operation.describe());
}

void CallQueue::fail_waiting(std::vector<Operation*> operations, const Error& error) {
  std::ranges::sort(operations);
  const auto is_failed = [&](Operation* it) { return std::ranges::binary_search(operations, it); };
  for (auto& [rank, queue] : collectives_) std::erase_if(queue, is_failed);
  for (auto& [message, waiting] : messages_) {
    std::erase_if(waiting.sends, is_failed);
    std::erase_if(waiting.receives, is_failed);
  }
  drop_empty_pairs();
  settle(operations, std::make_exception_ptr(error));
}

// When every rank is waiting and nothing matches, no one is left to post what they wait for.
void CallQueue::fail_if_stuck() {
  if (messages_.empty()) return;
  const std::vector<Operation*> all = all_waiting();
  std::map<int, const Operation*> first_of_rank;
  for (const Operation* operation : all) first_of_rank.emplace(operation->rank, operation);
  if (std::ssize(first_of_rank) < comm_.ranks()) return;
  std::vector<std::string> lines;
  for (const auto& [rank, operation] : first_of_rank) {
    if (lines.size() < 16) lines.push_back(describe_wait(*operation));
  }
  fail_waiting(all, Error(ErrorCode::mismatch, "ranks disagree on the order of calls: " + join(lines, "; ")));
}

// The others in the same collective fail with it, or they would go on to blame a rank that had come.
void CallQueue::time_out(std::span<Operation* const> operations, std::chrono::milliseconds timeout) {
  const std::lock_guard lock(mutex_);
  for (Operation* operation : operations) {
    if (operation->submission == nullptr) continue;
    const Error error(ErrorCode::timeout,
                      fmt::format("the time-out of {} ms ran out: {}. (A thread that drives several "
                                  "ranks must call them in one group.)",
                                  timeout.count(), describe_wait(*operation)));
    if (!comm_.is_one_launch_set()) comm_.abort().fail(error);
    std::vector<Operation*> together{operation};
    for (const auto& [rank, queue] : collectives_) {
      if (operation->kind == Operation::Kind::collective && rank != operation->rank && !queue.empty())
        together.push_back(queue.front());
    }
    fail_waiting(together, error);
  }
}

void CallQueue::check_partners(std::span<Operation* const> operations) {
  const std::lock_guard lock(mutex_);
  for (const Operation* operation : operations) {
    if (operation->submission == nullptr) continue;
    for (const int rank : awaited_by(*operation)) {
      if (comm_.abort().departures.has_left(rank))
        return comm_.abort().fail(comm_.departure_of(rank, operation->describe()));
    }
  }
}

void CallQueue::fail_all(const Error& error) {
  const std::lock_guard lock(mutex_);
  fail_waiting(all_waiting(), error);
}

Decision CallQueue::decide(const Call& call) {
  const std::lock_guard lock(mutex_);
  return launcher_.decide(call);
}

Prepared CallQueue::prepare_repeats(const Call& call) {
  const std::lock_guard lock(mutex_);
  return launcher_.prepare_repeats(call);
}

}  // namespace lockstep
