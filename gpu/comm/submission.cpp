#include "comm/submission.h"

#include <algorithm>
#include <utility>

#include "comm/comm_state.h"

namespace lockstep {
namespace {

// A group's sends and receives that start without their partners. Those of all its communicators move at
// once, and during its collectives too, so the order in which it names its calls doesn't matter.
class P2pProgress final : public net::SideWork {
 public:
  void add(AbortState& abort, std::unique_ptr<P2pBatch> batch) {
    batches_.push_back({&abort, std::move(batch)});
  }
  net::SideWork* side_work() { return is_done() ? nullptr : this; }

  bool advance() override {
    bool moved = false;
    for (const Batch& batch : batches_)
      moved = (!batch.messages->is_done() && batch.messages->advance()) || moved;
    return moved;
  }

  // On the host, waits for them.
  void finish() {
    if (!is_done()) wait();
    for (const Batch& batch : std::exchange(batches_, {})) batch.messages->finish();
  }

 private:
  struct Batch {
    AbortState* abort;
    std::unique_ptr<P2pBatch> messages;
  };

  bool is_done() const {
    return std::ranges::all_of(batches_, [](const Batch& it) { return it.messages->is_done(); });
  }

  void wait() {
    AbortState* stopped = nullptr;
    net::StopWhen any_has_stopped([&](bool thorough) {
      for (const Batch& batch : batches_) {
        if (!batch.messages->is_done() && batch.abort->should_stop(thorough)) stopped = batch.abort;
      }
      return stopped != nullptr;
    });
    net::Wait all = batches_[0].abort->wait();
    all.stop = &any_has_stopped;
    for (const Batch& batch : batches_)
      all.timeout = std::min(all.timeout, net::bounded(batch.abort->timeout));
    const net::WaitResult result = all.until([&] {
      const bool moved = advance();
      return is_done() ? net::Poll::done : moved ? net::Poll::moved : net::Poll::idle;
    });
    if (result == net::WaitResult::done) return;
    // Half a message would put the channels of the other communicators out of step too.
    for (const Batch& batch : batches_) {
      if (batch.messages->is_done()) continue;
      batch.messages->note_waits();
      result == net::WaitResult::timed_out ? batch.abort->flags.note_timeout() : batch.abort->flags.stop();
      if (stopped == nullptr) stopped = batch.abort;
    }
    stopped->throw_verdict();  // NOLINT(clang-analyzer-core.CallAndMessage): some batch is not done.
  }

  std::vector<Batch> batches_;
};

bool is_collective(const Operation& operation) { return operation.kind == Operation::Kind::collective; }

bool either_writes_the_others_buffer(const Operation& one, const Operation& other) {
  return overlap(one.input, other.output) || overlap(one.output, other.output) ||
         overlap(one.output, other.input);
}

// A message that shares a buffer with a collective can't run beside it, or the result would depend on when
// their partners come.
bool messages_follow_collectives(std::span<const Operation> operations) {
  if (std::ranges::all_of(operations, is_collective)) return false;
  StackRoom<2048> room;
  std::pmr::vector<const Operation*> collectives(&room);
  for (const Operation& operation : operations) {
    if (is_collective(operation)) collectives.push_back(&operation);
  }
  bool follow = false;
  for (const Operation& message : operations) {
    if (is_collective(message)) continue;
    for (const Operation* collective : collectives) {
      if (!either_writes_the_others_buffer(message, *collective)) continue;
      if (collective > &message) {
        refuse(
            "rank {}: {} shares a buffer with a later collective of its group ({}), and one of them writes "
            "it; "
            "make the collective after the group",
            message.rank, message.describe(), collective->describe());
      }
      follow = true;
    }
  }
  return follow;
}

class Submitter {
 public:
  template <class Filter>
  Submitter(std::span<Operation> operations, Filter is_included)
      : platform_(operations[0].comm->runtime.platform), submission_(platform_, operations.size()) {
    for (Operation& operation : operations) {
      if (!is_included(operation)) continue;
      Share& share = share_of(operation);
      const bool meets = is_collective(operation) || operation.comm->is_one_launch_set();
      (meets ? share.queued : share.messages).push_back(&operation);
      if (meets) operation.submission = &submission_;
      submission_.open += meets ? 1 : 0;
    }
    submission_.spans_queues = shares_.size() > 1;
  }

  void run() {
    const bool has_queued = submission_.open > 0;
    try {
      start_messages(has_queued || shares_.front().comm != shares_.back().comm);
      if (has_queued) {
        post();
        await();
      }
    } catch (...) {
      submission_.failure = std::current_exception();
    }
    try {
      messages_.finish();
    } catch (...) {
      if (!submission_.failure) throw;
    }
    if (submission_.failure) std::rethrow_exception(submission_.failure);
  }

 private:
  // The operations for one launch set.
  struct Share {
    CommState* comm;
    CallQueue* queue;
    std::pmr::vector<Operation*> queued;
    std::pmr::vector<Operation*> messages;  // Those that start without their partners.
    bool has_stopped = false;
  };

  // Communicators come in the order in which the group first names them, on every GPU.
  Share& share_of(const Operation& operation) {
    CommState& comm = *operation.comm;
    CallQueue& queue = comm.queue_of(operation.rank);
    auto place = shares_.end();
    for (auto share = shares_.begin(); share != shares_.end(); ++share) {
      if (share->queue == &queue) return *share;
      if (share->comm == &comm) place = share + 1;
    }
    comm.abort().check();
    timeout_ = std::min(timeout_, comm.abort().timeout.load());
    return *shares_.insert(
        place, {&comm, &queue, std::pmr::vector<Operation*>(&room_), std::pmr::vector<Operation*>(&room_)});
  }

  void start_messages(bool beside) {
    for (const Share& share : shares_) {
      if (!share.messages.empty())
        messages_.add(share.comm->abort(), share.queue->start_messages(share.messages, beside));
    }
  }

  // A call whose buffers are offered has a turn to itself, and this thread offers for all its ranks before it
  // waits for any. Returns the length of the turn that begins at `done`.
  static std::size_t offer_or_limit(std::span<const Share> shares, std::size_t done, std::size_t longest) {
    RegisteredRegions& regions = shares[0].comm->regions;
    if (!regions.offers.has_any()) return longest;
    const auto all_offer = [&](std::size_t call) {
      return std::ranges::all_of(shares, [&](const Share& it) {
        return call < it.queued.size() && regions.needs_offer(it.queued[call]);
      });
    };
    for (std::size_t turn = 0; turn < longest && done + turn < shares[0].queued.size(); ++turn) {
      if (!all_offer(done + turn)) continue;
      if (turn > 0) return turn;
      for (const Share& share : shares) regions.offers.offer(*share.queued[done]);
      return 1;
    }
    return longest;
  }

  // Launch sets take turns, or one GPU's queue could fill with kernels that wait for another's.
  void post() {
    constexpr std::size_t calls_in_a_turn = 32;
    for (auto first = shares_.begin(); first != shares_.end();) {
      const auto last =
          std::find_if(first, shares_.end(), [&](const Share& it) { return it.comm != first->comm; });
      for (std::size_t done = 0, posted = 1, turn = 0; posted > 0; done += turn) {
        turn = offer_or_limit({first, last}, done, last - first > 1 ? calls_in_a_turn : INT32_MAX);
        posted = 0;
        for (const Share& share : std::span(first, last)) {
          if (done >= share.queued.size()) continue;
          const auto some = std::span(share.queued).subspan(done, std::min(turn, share.queued.size() - done));
          share.queue->post(some);
          ++posted;
        }
      }
      first = last;
    }
  }

  // Another rank, a kernel or a departure may stop a communicator while its ranks wait here.
  void fail_those_stopped() {
    for (Share& share : shares_) {
      try {
        if (!share.has_stopped) share.comm->abort().check();
      } catch (const Error& error) {
        share.has_stopped = true;
        share.queue->fail_all(error);
      }
    }
  }

  void await() {
    net::StopWhen any_has_stopped([&](bool thorough) {
      return std::ranges::any_of(shares_, [&](const Share& share) {
        if (thorough && share.comm->abort().departures.any()) share.queue->check_partners(share.queued);
        return !share.has_stopped && share.comm->abort().should_stop(thorough);
      });
    });
    while (run_due_tasks()) {
      net::SideWork* side_work = messages_.side_work();
      const net::Wait wait{platform_, net::bounded(timeout_), &any_has_stopped,
                           side_work ? nullptr : &submission_.bell, side_work};
      const net::WaitResult result = wait.until([&] { return submission_.has_news.load(); });
      if (result == net::WaitResult::stopped) fail_those_stopped();
      if (result != net::WaitResult::timed_out) continue;
      for (const Share& share : shares_) share.queue->time_out(share.queued, timeout_);
    }
    // A job of one process has no thread to notice that these kernels need a rank that has left.
    for (const Share& share : shares_) {
      if (share.comm->abort().departures.any()) share.comm->abort().should_stop(true);
    }
  }

  // Returns whether any operation still waits in a queue.
  bool run_due_tasks() {
    std::unique_lock lock(submission_.mutex);
    while (next_due_ < submission_.due.size()) {
      const Operation& first = *submission_.due[next_due_];
      ranks_.clear();
      for (; next_due_ < submission_.due.size() && submission_.due[next_due_]->task == first.task;
           ++next_due_)
        ranks_.push_back(submission_.due[next_due_]->rank);
      lock.unlock();
      const std::size_t users = ranks_.size();
      std::ranges::sort(ranks_);
      ranks_.erase(std::unique(ranks_.begin(), ranks_.end()), ranks_.end());
      std::exception_ptr failure;
      try {
        first.task->run(ranks_, messages_.side_work());
      } catch (...) {
        failure = failure_in(*first.comm);
      }
      first.task->users.fetch_sub(users, std::memory_order_release);
      lock.lock();
      if (!submission_.failure) submission_.failure = failure;
    }
    submission_.has_news = false;
    return submission_.open > 0;
  }

  net::Platform& platform_;
  Submission submission_;
  StackRoom<4096> room_;
  std::pmr::vector<Share> shares_{&room_};
  std::pmr::vector<int> ranks_{&room_};
  std::size_t next_due_ = 0;
  std::chrono::milliseconds timeout_ = std::chrono::milliseconds::max();
  P2pProgress messages_;
};

}  // namespace

void submit_operations(std::span<Operation> operations) {
  if (operations.empty()) return;
  if (!messages_follow_collectives(operations))
    return Submitter(operations, [](const Operation&) { return true; }).run();
  Submitter(operations, is_collective).run();
  Submitter(operations, std::not_fn(is_collective)).run();
}

}  // namespace lockstep
