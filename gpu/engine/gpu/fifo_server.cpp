#include "engine/gpu/fifo_server.h"

namespace lockstep {

FifoServer::FifoServer(CommContext& comm, const Windows& windows) : comm_(comm) {
  for (const int rank : comm.local_ranks())
    fifos_.try_emplace(rank, *windows.view(comm.devices[rank]).collectives[rank].fifo);
  comm.group->proxy.serve(Service::windows, {.poll = [this] { return serve(); }});
}

void FifoServer::await_ends(std::int64_t ends) {
  if (open_ends_.fetch_add(ends) == 0) comm_.group->job->engine->wake();
}

// One node stands for all of a capture's kernels, so that the later ones do not wait for the host.
void FifoServer::expect(const Gpu& gpu, const LaunchStreams& on, std::int64_t ends) {
  if (ends == 0) return;
  if (on.capture == 0) return await_ends(ends);
  const std::lock_guard lock(replays_mutex_);
  Replay& replay = replays_.try_emplace(on.capture, *this).first->second;
  has_replays_ = true;
  if (replay.ends.fetch_add(ends) != 0) return;
  const auto begin = [](void* it) {
    static_cast<Replay*>(it)->server.await_ends(static_cast<Replay*>(it)->ends);
  };
  gpu.check(gpu.api.launch_host(on.lead(), begin, &replay), "capturing the proxy's start");
}

// A signal travels with the bytes just before it.
void FifoServer::forward(int rank) {
  for (std::size_t i = 0; i < posted_.size(); ++i) {
    const int peer = posted_[i].peer;
    if (peer == rank) --open_ends_;
    if (peer == rank || comm_.abort().flags.has_ended(peer))
      continue;  // Such as word that its last message has been taken.
    Put put;
    if (const kernels::ProxyOp& data = posted_[i]; data.source != nullptr) {
      const auto place = NetworkMemory::Place::at(data.offset);
      put = {place.key, place.offset, {data.source, data.size}};
      if (i + 1 < posted_.size() && posted_[i + 1].peer == peer && posted_[i + 1].source == nullptr) ++i;
    }
    if (const kernels::ProxyOp& flag = posted_[i]; flag.source == nullptr) {
      const auto place = NetworkMemory::Place::at(flag.offset);
      put.signal = {place.key, place.offset, static_cast<std::uint32_t>(flag.size)};
    }
    comm_.group->proxy.put(comm_.process_of(peer), put);
  }
}

// A graph's branches may run in any order, so with any graph the FIFOs are still looked at now and then.
Activity FifoServer::serve() {
  bool moved = false;
  for (auto& [rank, fifo] : fifos_) {
    posted_.clear();
    moved = fifo.poll([&](auto /*ticket*/, const kernels::ProxyOp& op) { posted_.push_back(op); }) || moved;
    forward(rank);
  }
  const bool has_puts = comm_.group->proxy.has_pending_puts();
  bool is_idle = true;
  for (auto& [rank, fifo] : fifos_) {
    if (!has_puts) fifo.complete_all();
    is_idle = is_idle && fifo.is_idle();
  }
  if (moved) return Activity::moved;
  if (comm_.abort().flags.is_stopped()) return is_idle ? Activity::polled : Activity::waiting;
  if (!is_idle || open_ends_ != 0) return Activity::urgent;
  return has_replays_ ? Activity::polled : Activity::idle;
}

}  // namespace lockstep
