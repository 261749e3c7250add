#include "engine/host/host_engine.h"

#include <algorithm>
#include <cstring>

#include "engine/p2p_work.h"
#include "executor/tiling.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// Tiles of at most 16 sweeps stay in a core's second-level cache.
constexpr std::uint64_t sweep_bytes = 8 << 10;
constexpr std::size_t default_scratch_bytes = 1 << 20;
constexpr std::size_t default_scratch_bytes_among_processes = 4 << 20;

// Threads that are launched together get new semaphores with each call, as many as it needs.
std::uint32_t standing_semaphores(const CommContext& comm) { return comm.is_one_launch_set() ? 0 : 128; }

// Sends and receives among the host backend's processes, over the channels of kernels/channels.h.
class HostP2pBatch final : public P2pBatch {
 public:
  HostP2pBatch(CommContext& comm, std::span<Operation* const> messages, const Windows& windows,
               HostSemaphores& semaphores)
      : comm_(comm),
        table_(messages, windows),
        arguments_{
            .memory = windows.view(comm.devices[0]).channels.data(), .ranks = comm.ranks(), .slices = 1},
        ring_(windows.channel_sizes().ring),
        is_synchronous_(windows.has_synchronous_sends()),
        semaphores_(semaphores) {
    for (std::size_t work = 0; work < table_.work.size(); ++work) open_.push_back({work, {}});
    for (const Operation* it : messages)
      comm.abort().departures.count_message(it->rank, it->peer, it->kind == Operation::Kind::send, false);
    comm.abort().check();
  }

  bool is_done() const override { return open_.empty(); }
  void finish() override { comm_.group->proxy.hand_over(); }

  bool advance() override {
    if (comm_.abort().flags.is_stopped()) return false;
    bool moved = false;
    for (Open& open : open_) moved = move_piece(open) || moved;
    std::erase_if(open_, [&](const Open& open) { return has_ended(open); });
    if (!moved) semaphores_.progress();
    return moved;
  }

  void note_waits() const override {
    for (const Open& open : open_)
      comm_.abort().flags.note_wait(table_.work[open.work].rank, table_.work[open.work].peer, 0);
  }

 private:
  struct Open {
    std::size_t work;
    kernels::Cursor cursor;
  };

  kernels::ChannelEnd end_of(const Open& open) const {
    return {arguments_, table_.work[open.work], 0, ring_};
  }

  bool has_ended(const Open& open) const {
    const kernels::ChannelEnd end = end_of(open);
    if (!end.done(open.cursor)) return false;
    if (!end.work.sends || !is_synchronous_) return true;
    const std::uint32_t sent = semaphores_.signals_sent(end.work.rank, end.work.peer, end.outgoing());
    return semaphores_.has_reached(end.work.rank, end.work.peer, end.incoming(), sent);
  }

  bool move_piece(Open& open) {
    const kernels::ChannelEnd end = end_of(open);
    if (end.done(open.cursor)) return false;
    const auto [rank, peer] = std::pair(end.work.rank, end.work.peer);
    const std::uint32_t count = semaphores_.signals_sent(rank, peer, end.outgoing());
    if (!semaphores_.has_reached(rank, peer, end.incoming(), end.wanted(count))) return false;

    const kernels::P2pMessage& message = end.message(open.cursor, table_.messages.data());
    auto* label = reinterpret_cast<kernels::Label*>(end.slot(count));
    std::byte* own = message.address + end.offset(open.cursor);
    const std::size_t bytes = end.length(open.cursor, message);
    const bool forwarded = end.work.path == kernels::Path::forwarded;
    if (end.work.sends) {
      *label = {message.bytes, message.type};
      std::copy_n(own, bytes, reinterpret_cast<std::byte*>(label + 1));
      if (forwarded)
        semaphores_.forward({end.slot(count), reinterpret_cast<std::uint64_t>(end.peer_slot(count)),
                             sizeof *label + bytes, peer});
    } else if (label->bytes == message.bytes && label->type == message.type) {
      std::copy_n(reinterpret_cast<const std::byte*>(label + 1), bytes, own);
    } else {
      comm_.abort().flags.note_wrong_message(
          rank, {label->bytes, message.bytes, static_cast<std::uint32_t>(label->type),
                 static_cast<std::uint32_t>(message.type), static_cast<std::uint32_t>(peer + 1)});
      return false;
    }
    semaphores_.signal(rank, peer, end.outgoing(), forwarded);
    open.cursor = end.next(open.cursor, table_.messages.data());
    return true;
  }

  CommContext& comm_;
  P2pTable table_;
  kernels::Arguments arguments_;
  kernels::SlotRing ring_;
  bool is_synchronous_;
  HostSemaphores& semaphores_;
  std::vector<Open> open_;
};

}  // namespace

std::size_t HostEngine::scratch_bytes_for(const CommContext& comm) {
  if (comm.settings.scratch_bytes != 0) return comm.settings.scratch_bytes / 16 * 16;
  if (comm.is_one_launch_set()) return default_scratch_bytes;
  return std::max(default_scratch_bytes_among_processes, 4096 * comm.devices.size());
}

HostEngine::HostEngine(CommContext& its_comm, std::size_t spare_bytes)
    : Engine(its_comm, 0),
      scratch_bytes_(scratch_bytes_for(comm)),
      windows_(comm, {scratch_bytes_, 0, standing_semaphores(comm)}, spare_bytes),
      semaphores_(comm, windows_, view().collectives, standing_semaphores(comm)),
      channel_semaphores_(comm, windows_, view().channels, channel_semaphores) {}

Target HostEngine::target() const {
  const auto forwards = [this](int from, int to) {
    return windows_.path(from, to) == kernels::Path::forwarded;
  };
  return {comm.routes.domain, std::not_fn(forwards), forwards};
}

PeerAccess HostEngine::access(bool buffers_reach_peers) const {
  if (comm.routes.uses_network) return PeerAccess::messages;
  return buffers_reach_peers ? PeerAccess::buffers : PeerAccess::scratch;
}

std::string HostEngine::obstacle(const Code& code, Type /*type*/) {
  if (!comm.is_one_launch_set() && code.program->pair_semaphores > standing_semaphores(comm)) {
    return fmt::format("it needs {} semaphores between two ranks, and has {}", code.program->pair_semaphores,
                       standing_semaphores(comm));
  }
  return scratch_obstacle(*code.program, scratch_bytes_);
}

// A series of calls that is repeated gets the same tasks, whose memory then fits.
HostEngine::Task& HostEngine::free_task() {
  constexpr std::size_t most_kept = 64;
  const auto is_free = [&](std::size_t at) { return tasks_[at]->users.load(std::memory_order_acquire) == 0; };
  if (!tasks_.empty() && is_free(0)) next_task_ = 0;
  while (next_task_ == 0 && tasks_.size() > most_kept && is_free(tasks_.size() - 1)) tasks_.pop_back();
  while (next_task_ < tasks_.size() && !is_free(next_task_)) ++next_task_;
  if (next_task_ == tasks_.size()) tasks_.push_back(std::make_unique<Task>(comm));
  return *tasks_[next_task_++];
}

Launched HostEngine::launch(Work work) {
  Task& task = free_task();
  task.entry = announce(work);
  task.kernel = work.code.host_kernel;
  task.kernels_operation = work.operations[0];
  if (task.kernel) return {{1, 1}, task.kernel->rounds, &task};
  const auto element_bytes = static_cast<std::uint32_t>(size_of(work.type));
  const Program& program = *work.code.program;
  const kernels::Arguments arguments{
      .memory = view().collectives.data(),
      .element_bytes = element_bytes,
      .reduction = work.reduction,
      .tiling = choose_tiling(program, {work.count, element_bytes, work.code.even_pieces, scratch_bytes_, 1,
                                        sweep_bytes})
                    .tiling};
  task.plan.prepare(work.code.program, work.type, arguments, work.extents_on(comm.devices[0]),
                    comm.is_one_launch_set() ? nullptr : &semaphores_);
  return {{static_cast<int>(program.most_lanes), 1}, arguments.tiling.tiles, &task};
}

void HostEngine::Task::run(std::span<const int> ranks, net::SideWork* side_work) {
  AbortState& abort = comm.abort();
  if (kernel) {
    if (abort.flags.is_stopped()) abort.throw_verdict();  // An earlier call may have left off in mid-step.
    const Operation& own = *kernels_operation;
    HostKernel::Operands operands{own.input.data(), own.output.data(), own.scalar_bits};
    if (own.device_scalar != nullptr)
      std::memcpy(&operands.scalar_bits, own.device_scalar, size_of(own.call.type));
    return kernel->run(operands, entry, side_work);
  }
  const std::vector<HostRun::Stall> stalls = plan.run(ranks, abort.wait(side_work));
  for (const auto [rank, peer] : stalls) abort.flags.note_wait(rank, peer, entry.number);
  if (!stalls.empty() && !abort.flags.is_stopped()) abort.flags.note_timeout();
  comm.group->proxy.hand_over();
  if (!stalls.empty() || !comm.is_one_launch_set()) abort.check();
}

std::unique_ptr<P2pBatch> HostEngine::start_messages(std::span<Operation* const> messages, bool /*beside*/) {
  return std::make_unique<HostP2pBatch>(comm, messages, windows_, channel_semaphores_);
}

}  // namespace lockstep
