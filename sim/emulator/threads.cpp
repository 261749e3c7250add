// The scheduler's other half: blocks and threads, and the ways in which they wait.
#include "emulator/threads.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "emulator/accesses.h"
#include "emulator/scheduler.h"

namespace lockstep::emulator {
namespace {

// Rounds for all that seem to spin, each time that the clock moves, and before they are called deadlocked.
constexpr std::uint32_t rounds_in_a_while = 2048;
constexpr std::uint32_t last_rounds = 1 << 19;

bool has_news(const Thread& thread) {
  if (thread.forgot_polls && thread.polling_since != thread.block->scheduler.progress) return true;
  return std::any_of(thread.polls.begin(), thread.polls.end(), [](const Thread::Poll& poll) {
    decltype(poll.value) now;
    load_words(static_cast<const std::byte*>(poll.address), now.data(), poll.size);
    return std::memcmp(now.data(), poll.value.data(), poll.size) != 0;
  });
}

std::uintptr_t line_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address) / 16; }
std::size_t bucket_of(const void* address) {
  return (line_of(address) * 0x9e3779b97f4a7c15 >> 32) % Scheduler::poller_buckets;
}

}  // namespace

Block::Block(Scheduler& its_scheduler, Job& its_job, std::uint32_t index)
    : scheduler(its_scheduler), job(its_job), running(job.task.block.volume()) {
  const Task& task = job.task;
  knowledge.agent = {job.agent.chain, job.agent.sequence, index};
  knowledge.device = task.device;
  knowledge.clock = job.clock;
  knowledge.threads.resize(running);
  knowledge.idioms.of_launch = job.implied;
  knowledge.actor = scheduler.races.number_of({task.kernel, task.device, -1, task.grid, task.block});
  if (task.shared_bytes > 0)
    shared = scheduler.allocate(task.shared_bytes, Allocation::Kind::shared, task.device);
}

void Block::name_rank(int rank) {
  if (scheduler.races.actor(knowledge.actor).rank != rank)
    knowledge.actor =
        scheduler.races.number_of({job.task.kernel, knowledge.device, rank, job.task.grid, job.task.block});
}

Party Block::party(std::uint32_t thread, const void* site, std::string action) const {
  Party who = scheduler.races.party(knowledge.actor, knowledge.agent.block, thread, site);
  who.action = std::move(action);
  return who;
}

bool Block::leans_on_idioms() const {
  return scheduler.findings.accepts_idioms && job.task.kernel->is_foreign;
}

void Scheduler::make_runnable(Thread& thread) {
  if (thread.parking) *std::exchange(thread.parking, nullptr) = nullptr;
  thread.state = Thread::State::runnable;
  runnable_[thread.slow ? 1 : 0].push_back(&thread);
}

void Scheduler::linger(Thread& thread) {
  thread.state = Thread::State::runnable;
  runnable_[1].push_back(&thread);
}

void Scheduler::start_block(Job& job, std::uint32_t multiprocessor) {
  const Task& task = job.task;
  const auto index = static_cast<std::uint32_t>(job.reversed ? task.grid.volume() - 1 - job.blocks_started
                                                             : job.blocks_started);
  ++job.blocks_started;
  Block& block = *blocks_.emplace_back(task.kernel->make_block(*this, job, index));
  block.self = std::prev(blocks_.end());
  block.multiprocessor = multiprocessor;
  const bool slow = devices_[task.device].slow || random.one_in(slow_block_odds_);
  for (Thread* thread : block.threads) {
    thread->slow = slow || random.one_in(slow_thread_odds_);
    make_runnable(*thread);
  }
}

void Scheduler::run(Thread& thread) {
  Block& block = *thread.block;
  if (is_halted(block.knowledge.device)) {
    thread.state = Thread::State::ended;
    return;
  }
  thread.accesses_left = random.below(longest_turn_) + 1;
  thread.resume();
  if (block.running == 0) end_block(block);
}

void Scheduler::end_block(Block& block) {
  Job& job = block.job;
  Ordering::pass_barrier(block.knowledge);
  job.learned.join(block.knowledge.clock);
  if (block.shared != nullptr) release(*arena.find(block.shared));
  DeviceState& device = devices_[job.task.device];
  device.vacate(block.multiprocessor, job.task);
  blocks_.erase(block.self);
  if (++job.blocks_ended == job.task.grid.volume()) finish(job);
  admit_blocks(device);
}

void Scheduler::park(Thread& thread) {
  if (thread.polls.empty() || has_news(thread)) return make_runnable(thread);
  thread.state = Thread::State::parked;
  thread.parking = std::make_shared<Thread*>(&thread);
  std::uintptr_t last_line = 0;
  for (const Thread::Poll& poll : thread.polls) {
    if (std::exchange(last_line, line_of(poll.address)) == line_of(poll.address)) continue;
    std::vector<Poller>& bucket = pollers_[bucket_of(poll.address)];
    if (bucket.size() == bucket.capacity()) {
      std::erase_if(bucket, [](const Poller& it) { return *it.thread == nullptr; });
      bucket.reserve(2 * bucket.size());
    }
    bucket.push_back({last_line, thread.parking});
  }
}

// Only threads with news are woken, in the order in which they parked, so the schedule does not depend on
// addresses.
void Scheduler::wake_pollers(const void* address) {
  std::erase_if(pollers_[bucket_of(address)], [&](const Poller& poller) {
    if (*poller.thread == nullptr) return true;
    if (poller.line != line_of(address) || !has_news(**poller.thread)) return false;
    make_runnable(**poller.thread);
    return true;
  });
}

template <class Wanted>
std::vector<Thread*> Scheduler::parked_threads(Wanted wanted) const {
  std::vector<Thread*> found;
  for (const auto& block : blocks_) {
    for (Thread* thread : block->threads) {
      if (thread->state == Thread::State::parked && wanted(*thread)) found.push_back(thread);
    }
  }
  return found;
}

// The host, copies and weak stores write without waking anyone.
bool Scheduler::wake_stale_pollers() {
  const std::vector<Thread*> stale = parked_threads(has_news);
  for (Thread* thread : stale) make_runnable(*thread);
  return !stale.empty();
}

// Registered memory may be unmapped next, so nothing may look at it again.
void Scheduler::forget_polls(const Allocation& allocation) {
  for (const auto& block : blocks_) {
    for (Thread* thread : block->threads) {
      const std::size_t forgotten = std::erase_if(
          thread->polls, [&](const Thread::Poll& poll) { return allocation.holds(poll.address, 1); });
      if (forgotten != 0 && thread->state == Thread::State::parked) make_runnable(*thread);
    }
  }
}

bool Scheduler::awaits_outside(bool trusts_foreign_kernels) const {
  if (!sleepers_.empty() || host_jobs > 0 || (trusts_foreign_kernels && !value_waits_.empty())) return true;
  const auto polls_exposed = [&](const Thread& thread) {
    return std::any_of(thread.polls.begin(), thread.polls.end(), [&](const Thread::Poll& poll) {
      const Allocation* allocation = arena.find(poll.address);
      return allocation != nullptr && allocation->is_exposed();
    });
  };
  return !parked_threads([&](const Thread& thread) {
            return (trusts_foreign_kernels || !thread.block->job.task.kernel->is_foreign) &&
                   (thread.has_polled_outside || polls_exposed(thread));
          }).empty();
}

void Scheduler::sleep(Thread& thread, std::uint64_t duration_ns) {
  thread.state = Thread::State::sleeping;
  thread.wake_ns = now_ns + duration_ns;
  next_wake_ns_ = std::min(next_wake_ns_, thread.wake_ns);
  sleepers_.push_back(&thread);
}

void Scheduler::wake_sleepers() {
  next_wake_ns_ = UINT64_MAX;
  std::erase_if(sleepers_, [&](Thread* thread) {
    if (thread->wake_ns > now_ns) {
      next_wake_ns_ = std::min(next_wake_ns_, thread->wake_ns);
      return false;
    }
    make_runnable(*thread);
    return true;
  });
}

bool Scheduler::wake_spinners(std::uint32_t rounds, std::uint32_t least_each) {
  const std::vector<Thread*> spinners =
      parked_threads([](const Thread& thread) { return thread.seems_to_spin; });
  for (Thread* thread : spinners) {
    thread->rounds_to_spend = std::max<std::uint32_t>(least_each, rounds / spinners.size());
    make_runnable(*thread);
  }
  return !spinners.empty();
}

void Scheduler::pass_time(std::uint64_t duration_ns) {
  now_ns += duration_ns;
  wake_spinners(rounds_in_a_while, 8);
  for (Thread* thread : parked_threads([](const Thread& it) { return it.reads_clock; }))
    make_runnable(*thread);
}

// A program's loop that does more than poll may end by itself, so it runs for as long as a wait may take.
void Scheduler::declare_deadlock() {
  using WallClock = std::chrono::steady_clock;
  const auto digest = [&] {
    std::size_t sum = 0;
    for (const Thread* thread :
         parked_threads([](const Thread& it) { return it.block->job.task.kernel->is_foreign; }))
      sum += thread->state_digest();
    return sum;
  };
  const std::uint64_t before = progress;
  const WallClock::time_point deadline = WallClock::now() + timeout_;
  bool is_computing = true;
  for (WallClock::time_point start = WallClock::now(); is_computing && start < deadline;) {
    const std::size_t earlier = digest();
    if (wake_spinners(last_rounds, rounds_in_a_while)) {
      while (progress == before && step()) continue;
    }
    if (progress != before || failure) return;
    is_computing = digest() != earlier;
    const WallClock::time_point now = WallClock::now();
    now_ns += is_computing ? std::chrono::nanoseconds(now - std::exchange(start, now)).count() : 0;
  }
  Failure found = deadlock();
  if (is_computing)
    found.message +=
        "\n  a loop still counts or computes as it polls; if it would end by itself, raise --timeout";
  fail(found);
}

Failure Scheduler::deadlock() const {
  constexpr std::size_t most_lines = 16;
  Failure found{driver::launch_timeout, "deadlock: no thread can move", FindingKind::deadlock};
  const auto awaited_by = [&](const Thread& thread) -> std::string {
    if (thread.state == Thread::State::at_barrier) return "others at a barrier";
    if (thread.state == Thread::State::at_warp_barrier) return "the rest of its warp";
    if (thread.state == Thread::State::looping)
      return "ever, in a loop that loads nothing (is its flag volatile?)";
    const void* polled = thread.polls.back().address;
    return thread.awaited_rank >= 0 || arena.find(polled) == nullptr
               ? fmt::format("rank {}", thread.awaited_rank)
               : arena.find(polled)->describe(polled);
  };
  // One line for each GPU and source line. Where ranks are known, it is for each and the rank that it awaits.
  std::set<std::tuple<int, int, int, const void*>> seen;
  std::set<std::pair<int, std::string>> told;
  const auto tell = [&](const Thread& thread) {
    const Block& block = *thread.block;
    const int device = block.knowledge.device, rank = races.actor(block.knowledge.actor).rank;
    if (found.parties.size() == most_lines ||
        !seen.emplace(device, rank, thread.awaited_rank, rank < 0 ? thread.site : nullptr).second)
      return;
    const Party who = block.party(thread.index, thread.site, "wait");
    if (rank < 0 && !told.emplace(device, who.source).second) return;
    found.message += fmt::format("\n  {} waits for {}, at {}", who.who(), awaited_by(thread), who.source);
    found.parties.push_back(who);
  };
  for (const Thread::State state : {Thread::State::parked, Thread::State::looping,
                                    Thread::State::at_warp_barrier, Thread::State::at_barrier}) {
    const bool is_explained = !found.parties.empty();  // Then the library's own barriers say nothing more.
    for (const auto& block : blocks_) {
      if (is_explained && !block->job.task.kernel->is_foreign) continue;
      for (const Thread* thread : block->threads) {
        if (thread->state == state && thread->site != nullptr) tell(*thread);
      }
    }
  }
  for (const Job* job : value_waits_) {
    const Allocation* allocation = arena.find(job->task.destination);
    found.message += fmt::format("\n  a stream of GPU {} waits for a value or another process's event, at {}",
                                 job->task.device, allocation->describe(job->task.destination));
  }
  for (const DeviceState& device : devices_) found.message += device.describe_waiting();
  return found;
}

}  // namespace lockstep::emulator
