#include "engine/host/host_p2p_batch.h"

#include <algorithm>

namespace lockstep {
namespace {

HostConnections::End connection_of(const kernels::P2pWork& work) {
  return {work.rank, work.peer, UINT32_MAX};
}

}  // namespace

HostP2pBatch::HostP2pBatch(CommContext& comm, std::span<Operation* const> messages, const Windows& windows,
                           HostSemaphores& semaphores, HostConnections* connections)
    : comm_(comm),
      table_(messages, windows),
      arguments_{.memory = windows.view(comm.devices[0]).channels.data(), .ranks = comm.ranks(), .slices = 1},
      ring_(windows.channel_sizes().ring),
      is_synchronous_(windows.has_synchronous_sends()),
      semaphores_(semaphores),
      connections_(connections) {
  for (std::size_t work = 0; work < table_.work.size(); ++work) open_.push_back({work, {}});
  for (const Operation* it : messages)
    comm.abort().departures.count_message(it->rank, it->peer, it->kind == Operation::Kind::send, false);
  comm.abort().check();
}

HostP2pBatch::~HostP2pBatch() {
  for (const Open& open : open_) {
    if (open.piece) connections_->recall(open.piece);
  }
}

bool HostP2pBatch::advance() {
  if (comm_.abort().flags.is_stopped()) return false;
  bool moved = false;
  for (Open& open : open_) moved = move_piece(open) || moved;
  std::erase_if(open_, [&](const Open& open) { return has_ended(open); });
  return moved || (connections_ != nullptr && comm_.group->proxy.progress() && advance());
}

void HostP2pBatch::note_waits() const {
  for (const Open& open : open_)
    comm_.abort().flags.note_wait(table_.work[open.work].rank, table_.work[open.work].peer, 0);
}

bool HostP2pBatch::has_ended(const Open& open) const {
  const kernels::ChannelEnd end = end_of(open);
  if (!end.done(open.cursor) || open.piece.use_count() > 1) return false;
  if (!end.work.sends || !is_synchronous_) return true;
  if (end.work.path == kernels::Path::forwarded)
    return connections_->credit_in_use(connection_of(end.work)) == 0;
  const std::uint32_t sent = semaphores_.signals_sent(end.work.rank, end.work.peer, end.outgoing());
  return semaphores_.has_reached(end.work.rank, end.work.peer, end.incoming(), sent);
}

bool HostP2pBatch::move_piece(Open& open) {
  const kernels::ChannelEnd end = end_of(open);
  if (end.done(open.cursor)) return false;
  const kernels::P2pMessage& message = end.message(open.cursor, table_.messages.data());
  const std::span piece(message.address + end.offset(open.cursor), end.length(open.cursor, message));
  if (!(end.work.path == kernels::Path::forwarded ? pass_over_network(open, message, piece)
                                                  : pass_through_slot(end, message, piece)))
    return false;
  open.cursor = end.next(open.cursor, table_.messages.data());
  return true;
}

bool HostP2pBatch::pass_through_slot(const kernels::ChannelEnd& end, const kernels::P2pMessage& message,
                                     std::span<std::byte> piece) {
  const auto [rank, peer] = std::pair(end.work.rank, end.work.peer);
  const std::uint32_t count = semaphores_.signals_sent(rank, peer, end.outgoing());
  if (!semaphores_.has_reached(rank, peer, end.incoming(), end.wanted(count))) return false;
  auto* label = reinterpret_cast<kernels::Label*>(end.slot(count));
  auto* slot = reinterpret_cast<std::byte*>(label + 1);
  if (end.work.sends) {
    *label = {message.bytes, message.type};
    net::copy(piece, slot);
  } else if (is_expected(end.work, *label, message)) {
    net::copy({slot, piece.size()}, piece.data());
  } else {
    return false;
  }
  semaphores_.signal(rank, peer, end.outgoing());
  return true;
}

bool HostP2pBatch::pass_over_network(Open& open, const kernels::P2pMessage& message,
                                     std::span<std::byte> piece) {
  const kernels::P2pWork& work = table_.work[open.work];
  const HostConnections::Label label{message.bytes, static_cast<std::uint32_t>(message.type)};
  if (work.sends) {
    if (open.piece.use_count() > 1 || connections_->credit_in_use(connection_of(work)) >= ring_.depth)
      return false;
    connections_->send(connection_of(work), {label, open.piece = net::lend(piece)}, 1, 1);
    return true;
  }
  if (!open.piece) open.piece = net::lend(piece);
  const auto got = connections_->receive(connection_of(work), {label, open.piece});
  if (!got || !is_expected(work, {got->label.word, got->label.type}, message)) return false;
  if (got->data != open.piece) net::copy(got->data->bytes, piece.data());
  open.piece = nullptr;
  return true;
}

bool HostP2pBatch::is_expected(const kernels::P2pWork& work, const kernels::Label& sent,
                               const kernels::P2pMessage& message) const {
  if (sent.bytes == message.bytes && sent.type == message.type) return true;
  comm_.abort().flags.note_wrong_message(
      work.rank, {sent.bytes, message.bytes, static_cast<std::uint32_t>(sent.type),
                  static_cast<std::uint32_t>(message.type), static_cast<std::uint32_t>(work.peer + 1)});
  return false;
}

}  // namespace lockstep
