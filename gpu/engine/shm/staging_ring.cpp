#include "engine/shm/staging_ring.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "trace/log.h"

namespace lockstep {
namespace {

constexpr std::size_t largest_tile_bytes = 512 << 10;
constexpr std::size_t cached_tile_bytes = 64 << 10;  // The ring then stays in a second-level cache.
constexpr std::size_t shortest_lap_bytes = 64 << 10;
constexpr int spins_before_looking = 64;
constexpr int spins_before_yielding = 400;

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

int count_cores_of_all(ProcessGroup& group) {
  std::set<int> all;
  for (const std::vector<int>& cores : group.all_or_none([&] { return group.platform().cores(); })) {
    all.insert(cores.begin(), cores.end());
  }
  return static_cast<int>(all.size());
}

struct ReadProbe {
  int process_id;
  std::uintptr_t address;
  std::uint64_t nonce;  // What is at that address.
  LOCKSTEP_FIELDS(process_id, address, nonce)
};

}  // namespace

// A tile has a line for each rank, at least.
std::size_t StagingRing::tile_bytes_for(int ranks, std::size_t scratch_bytes) {
  return std::clamp(std::bit_floor(scratch_bytes / 2 / tiles_in_ring), std::bit_ceil(ranks * line_bytes),
                    largest_tile_bytes);
}

std::size_t StagingRing::bytes_for(int ranks, std::size_t scratch_bytes) {
  return sizeof(Segment) + tiles_in_ring * tile_bytes_for(ranks, scratch_bytes);
}

StagingRing::StagingRing(CommContext& comm, std::span<std::byte* const> memory, std::size_t scratch_bytes)
    : comm_(comm), rank_(comm.local_ranks()[0]) {
  const int ranks = static_cast<int>(memory.size());
  for (std::byte* segment : memory) segments_.push_back(reinterpret_cast<Segment*>(segment));
  parameters_.crowded = ranks > count_cores_of_all(*comm.group);
  parameters_.can_read_buffers = probe_buffers();
  // Where each step costs every rank a turn on a core, there had better be few.
  parameters_.tile_bytes = tile_bytes_for(ranks, scratch_bytes);
  if (!parameters_.crowded)
    parameters_.tile_bytes =
        std::min(parameters_.tile_bytes, cached_tile_bytes * std::bit_ceil(memory.size() / 4 + 1));
  ring_bytes_ = tiles_in_ring * parameters_.tile_bytes;
  touch_pages();
}

// A page's first use costs each process more than ten small calls do, and those take hundreds of steps to go
// round. Larger ones are round in four. A read maps a page of shared memory for writing too.
void StagingRing::touch_pages() const {
  constexpr std::size_t page_bytes = 4096;
  for (const Segment* segment : segments_) {
    const auto* const bytes = reinterpret_cast<const volatile char*>(segment);
    const std::size_t used = sizeof(Segment) + std::min(ring_bytes_, shortest_lap_bytes);
    for (std::size_t at = 0; at < used + page_bytes; at += page_bytes)
      static_cast<void>(bytes[std::min(at, used - 1)]);
  }
  comm_.group->all_or_none([] {});  // Nobody writes there meanwhile.
}

// Containers and Yama may forbid it. The nonce shows that a process id means the same to both sides.
bool StagingRing::probe_buffers() {
  ProcessGroup& group = *comm_.group;
  const std::uint64_t nonce = group.platform().random();
  const std::vector<ReadProbe> probes = group.all_or_none([&] {
    return ReadProbe{group.platform().process_id(), reinterpret_cast<std::uintptr_t>(&nonce), nonce};
  });
  const std::vector<int> errors = group.all_or_none([&] {
    int first = 0;
    for (const int process : group.ranks.process_of) {
      const ReadProbe& probe = probes[process];
      process_ids_.push_back(probe.process_id);
      std::uint64_t found = 0;
      if (first == 0)
        first = group.platform().read_process(probe.process_id, probe.address,
                                              std::as_writable_bytes(std::span(&found, 1)));
      if (first == 0 && found != probe.nonce) first = ESRCH;
    }
    return first;
  });
  const int error = *std::ranges::max_element(errors);
  if (error != 0)
    log_at(LogLevel::info,
           "processes can't read each other's buffers ({}), so all data goes through shared memory",
           std::strerror(error));
  return error == 0;
}

[[gnu::noinline]] void StagingRing::give_up(int peer) {
  segments_[rank_]->gave_up = true;
  AbortState& abort = comm_.abort();
  abort.flags.note_wait(rank_, peer, call_.number);
  if (!abort.flags.is_stopped()) abort.flags.note_timeout();
  abort.throw_verdict();
}

[[gnu::noinline]] void StagingRing::fail_for(const Error& reason) {
  comm_.abort().fail(reason);
  give_up(rank_);
}

[[gnu::noinline]] void StagingRing::fail_to_agree(int peer) {
  comm_.abort().fail_to_agree(rank_, peer, call_.number);
  give_up(peer);
}

// Whether a rank that has yet to arrive is waiting for this one's core.
template <class Condition>
bool StagingRing::holds_up_others(Condition has_arrived) {
  const int core = comm_.group->platform().core();
  if (segments_[rank_]->core.load(std::memory_order_relaxed) != core) segments_[rank_]->core = core;
  for (int peer = 0; peer < std::ssize(segments_); ++peer) {
    if (peer != rank_ && segments_[peer]->core.load(std::memory_order_relaxed) == core && !has_arrived(peer))
      return true;
  }
  return false;
}

template <class Condition>
void StagingRing::wait_for(int peer, Condition has_arrived) {
  const auto spin = [&](int times) {
    for (; times > 0 && !has_arrived(peer); --times) relax_core();
    return times > 0;
  };
  // Even with a core for each, two ranks may find themselves on one.
  if (spin(parameters_.crowded ? 1 : spins_before_looking)) return;
  const auto has_come = [&] {
    return has_arrived(peer) || (!holds_up_others(has_arrived) && spin(spins_before_yielding));
  };
  if (comm_.abort().wait(side_work_).until(has_come) != net::WaitResult::done) give_up(peer);
}

// Short laps keep small calls within the caches and few pages.
void StagingRing::begin_call(const CallLog::Entry& entry, std::size_t open_bytes, net::SideWork* side_work) {
  call_ = entry;
  side_work_ = side_work;
  lap_bytes_ = std::min(ring_bytes_, std::max(shortest_lap_bytes, tiles_in_ring * open_bytes));
}

StagingRing::Step StagingRing::next_step(std::size_t bytes) {
  ++latest_.number;
  latest_.bytes = bytes <= cell_data_bytes ? 0 : (bytes + line_bytes - 1) / line_bytes * line_bytes;
  const std::size_t used = latest_.end & (ring_bytes_ - 1);
  if (latest_.bytes > 0 && used > 0 && used + latest_.bytes > lap_bytes_) latest_.end += ring_bytes_ - used;
  latest_.end += latest_.bytes;
  return latest_;
}

// Cells are taken out of order, or a reader's prefetcher would take the next ones from their writer.
StagingRing::Cell& StagingRing::cell(int rank, std::uint64_t step) const {
  return segments_[rank]->cells[step * 77 % cell_count];
}

std::byte* StagingRing::data(int segment, const Step& step) const {
  if (step.bytes == 0) return cell(segment, step.number).data;
  return reinterpret_cast<std::byte*>(segments_[segment] + 1) + ((step.end - step.bytes) & (ring_bytes_ - 1));
}

[[gnu::noinline]] void StagingRing::await_readers(std::uint64_t step, std::uint64_t end) {
  const auto closed_by = [&](int peer) {
    return Step{segments_[peer]->closed_step.load(std::memory_order_acquire),
                segments_[peer]->closed_end.load(std::memory_order_acquire)};
  };
  Step least{UINT64_MAX, UINT64_MAX};
  for (int peer = 0; peer < std::ssize(segments_); ++peer) {
    if (peer == rank_) continue;
    wait_for(peer, [&](int other) { return closed_by(other).number >= step && closed_by(other).end >= end; });
    const Step closed = closed_by(peer);
    least = {std::min(least.number, closed.number), std::min(least.end, closed.end)};
  }
  closed_by_all_ = least;
}

// A rank that has used up the ring waits for a good part of it, or it would take from its readers the very
// lines that they are using. Nothing lies between what it has closed and its open steps.
void StagingRing::await_room(const Step& step) {
  if (step.number > closed_by_all_.number + cell_count * 7 / 8)
    await_readers(step.number - cell_count * 5 / 8, 0);
  if (step.end > closed_by_all_.end + ring_bytes_ && closed_.end > closed_by_all_.end) {
    const std::size_t slack = step.bytes <= lap_bytes_ / 16 ? lap_bytes_ / 4 : 0;
    await_readers(0, std::min(closed_.end, step.end - ring_bytes_ + slack));
  }
}

void StagingRing::post(const Step& step, std::uint64_t scalar_bits) {
  Cell& own = cell(rank_, step.number);
  own.hash = call_.hash;
  own.scalar_bits = scalar_bits;
  own.step.store(step.number, std::memory_order_release);
  prefetch_for_writing(&cell(rank_, step.number + 4));
}

std::uint64_t StagingRing::await(int peer, const Step& step) {
  wait_for(peer, [&](int other) {
    return cell(other, step.number).step.load(std::memory_order_acquire) == step.number;
  });
  const Cell& theirs = cell(peer, step.number);
  if (theirs.hash != call_.hash) fail_to_agree(peer);
  return theirs.scalar_bits;
}

void StagingRing::close(const Step& step) {
  closed_ = step;
  segments_[rank_]->closed_end.store(step.end, std::memory_order_release);
  segments_[rank_]->closed_step.store(step.number, std::memory_order_release);
}

void StagingRing::await_closing(const Step& step) { await_readers(step.number, 0); }

[[gnu::noinline]] void StagingRing::read_buffer(int peer, std::uintptr_t address, std::byte* into,
                                                std::size_t bytes) {
  const int error = comm_.group->platform().read_process(process_ids_[peer], address, {into, bytes});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // The AbortState will have a better reason.
  if (error == ESRCH || segments_[peer]->gave_up || comm_.abort().flags.is_stopped())
    wait_for(peer, [](int /*peer*/) { return false; });
  if (error != 0) {
    fail_for(make_error(ErrorCode::network,
                        "rank {} could not copy {} bytes from rank {}'s input at {:#x}: {}", rank_, bytes,
                        peer, address, std::strerror(error)));
  }
}

}  // namespace lockstep
