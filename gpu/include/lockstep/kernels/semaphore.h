// Waiting for other ranks from inside a kernel.
#pragma once

#include "lockstep/kernels/arguments.h"
#include "lockstep/kernels/intrinsics.h"

namespace lockstep::kernels {

// The rank that this block of a native kernel works for, and its number among that rank's blocks.
LOCKSTEP_DEVICE int block_rank(const Arguments& arguments) {
  const std::uint32_t local = block_index() / arguments.slices;
  const int rank =
      arguments.local_rank_count == arguments.ranks ? static_cast<int>(local) : arguments.local_ranks[local];
  name_rank(rank);
  return rank;
}
LOCKSTEP_DEVICE std::uint32_t block_slice(const Arguments& arguments) {
  return block_index() % arguments.slices;
}

// A rank that has left a call unfinished is out of step, so a peer that has yet to hear of the abort would
// take its later signals and data for that call's. So it sends no more. The load goes beside that of a count.
LOCKSTEP_DEVICE bool has_given_up(const Arguments& arguments, int rank) {
  return load_relaxed(arguments.memory[rank].tickets + 2, Scope::device) != 0;
}

LOCKSTEP_DEVICE void note_giving_up(const Arguments& arguments, int rank) {
  store_relaxed(arguments.memory[rank].tickets + 2, 1, Scope::device);
}

// Paces one spin loop, and ends it at an abort, the deadline, or the end of either rank.
class Spin {
 public:
  LOCKSTEP_DEVICE Spin(const Arguments& arguments, int rank, int peer, bool in_send = false)
      : arguments_(arguments), rank_(rank), peer_(peer), in_send_(in_send) {}

  // Call after each failed poll. False: stop, and return from the kernel.
  LOCKSTEP_DEVICE bool again() {
    if (!pause(spins_++, peer_)) return true;
    Status* status = arguments_.status;
    if (load_relaxed(&status->aborted, Scope::system) != 0) return give_up();
    // The peer may have signalled between the last poll and its end, so there is one more poll after that.
    const bool is_in_vain = has_either_ended_;
    has_either_ended_ = has_ended(peer_) || has_ended(rank_);
    const std::uint64_t now = clock_ns();
    if (deadline_ns_ == 0) deadline_ns_ = now + arguments_.timeout_ns;
    if (now < deadline_ns_ && !is_in_vain) return true;
    give_up();
    if (!has_either_ended_) store_relaxed(&status->timed_out, 1, Scope::system);
    store_release(&status->aborted, 1, Scope::system);
    return false;
  }

 private:
  LOCKSTEP_DEVICE bool has_ended(int rank) const {
    return load_relaxed(&arguments_.awaited[rank].has_ended, Scope::system) != 0;
  }

  // Later calls on the stream stop too, and must not hide the one that was stuck.
  LOCKSTEP_DEVICE bool give_up() const {
    note_giving_up(arguments_, rank_);
    Awaited& awaited = arguments_.awaited[rank_];
    if (load_relaxed(&awaited.peer, Scope::system) == 0) {
      store_relaxed(&awaited.call, arguments_.call, Scope::system);
      store_relaxed(&awaited.in_send, in_send_ ? 1 : 0, Scope::system);
      store_release(&awaited.peer, peer_ + 1, Scope::system);
    }
    return false;
  }

  const Arguments& arguments_;
  int rank_;
  int peer_;
  bool in_send_;
  bool has_either_ended_ = false;
  std::uint32_t spins_ = 0;
  std::uint64_t deadline_ns_ = 0;
};

// One end of a semaphore between two ranks, for one thread at a time. Its counts live in device memory and
// run on across calls and graph replays, so a call must wait exactly as often as the peer signals.
struct Semaphore {
  int rank;
  int peer;
  std::uint32_t index;  // Below Arguments::semaphores.
  bool far = false;
};

LOCKSTEP_DEVICE Scope scope_between(const Arguments& arguments, int rank, int peer) {
  return arguments.memory[rank].domain == arguments.memory[peer].domain ? Scope::device : Scope::system;
}

LOCKSTEP_DEVICE std::uint32_t* flag_of(const Arguments& arguments, int owner, int writer,
                                       const Semaphore& end) {
  const RankMemory& memory = arguments.memory[owner];
  return (end.far ? memory.far : memory.near).flags + std::size_t{arguments.semaphores} * writer + end.index;
}

LOCKSTEP_DEVICE std::uint32_t* signal_count(const Arguments& arguments, const Semaphore& end) {
  return arguments.memory[end.rank].counts + std::size_t{arguments.semaphores} * end.peer + end.index;
}

LOCKSTEP_DEVICE std::uint32_t* wait_count(const Arguments& arguments, const Semaphore& end) {
  return signal_count(arguments, end) + std::size_t{arguments.semaphores} * arguments.ranks;
}

// The counts wrap, so only their difference means anything.
LOCKSTEP_DEVICE bool has_reached(std::uint32_t flag, std::uint32_t wanted) {
  return static_cast<std::int32_t>(flag - wanted) >= 0;
}

LOCKSTEP_DEVICE std::uint32_t count_one(std::uint32_t* count) {
  const std::uint32_t next = load(count) + 1;
  store(count, next);
  return next;
}

// Releases this thread's earlier work, and the block's up to its last barrier.
LOCKSTEP_DEVICE void signal(const Arguments& arguments, const Semaphore& end) {
  const Scope scope = scope_between(arguments, end.rank, end.peer);
  if (has_given_up(arguments, end.rank)) return;
  store_release(flag_of(arguments, end.peer, end.rank, end), count_one(signal_count(arguments, end)), scope);
}

// Acquires, unless the signal has yet to come.
LOCKSTEP_DEVICE bool try_wait(const Arguments& arguments, const Semaphore& end) {
  std::uint32_t* const count = wait_count(arguments, end);
  const std::uint32_t wanted = load(count) + 1;
  const Scope scope = scope_between(arguments, end.rank, end.peer);
  if (!has_reached(load_acquire(flag_of(arguments, end.rank, end.peer, end), scope), wanted)) return false;
  store(count, wanted);
  return true;
}

// Acquires. False if the communicator was aborted or the time ran out.
LOCKSTEP_DEVICE bool wait(const Arguments& arguments, const Semaphore& end) {
  const Scope scope = scope_between(arguments, end.rank, end.peer);
  const std::uint32_t* flag = flag_of(arguments, end.rank, end.peer, end);
  const std::uint32_t wanted = count_one(wait_count(arguments, end));
  if (has_given_up(arguments, end.rank)) return false;
  Spin spin(arguments, end.rank, end.peer);
  while (!has_reached(load_acquire(flag, scope), wanted)) {
    if (!spin.again()) return false;
  }
  return true;
}

// Meets the same block of every rank on another GPU. Ranks in this launch need no meeting for their buffers:
// the launch starts after all their earlier work, and their later work starts after it.
LOCKSTEP_DEVICE bool meet_other_gpus(const Arguments& arguments) {
  if (arguments.local_rank_count == arguments.ranks) return true;
  const int rank = block_rank(arguments);
  const auto each_remote = [&](auto action) {
    for (int peer = thread_index(); peer < arguments.ranks; peer += thread_count()) {
      if (scope_between(arguments, rank, peer) == Scope::system)
        action(Semaphore{rank, peer, block_slice(arguments)});
    }
  };
  bool failed = false;
  barrier();
  each_remote([&](const Semaphore& end) { signal(arguments, end); });
  each_remote([&](const Semaphore& end) { failed = failed || !wait(arguments, end); });
  return !barrier_any(failed);
}

}  // namespace lockstep::kernels
