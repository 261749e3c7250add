// The TagMatcher's other half: moving the bytes, and waiting for that.
#include <algorithm>
#include <cstring>
#include <utility>

#include "tagged/tag_matcher.h"

namespace lockstep {
namespace {

// So that one slow sender can't take all of a receiver's slots.
constexpr std::size_t most_pieces_under_way = StagingSlots::receiving_slots / 2;

bool stream_has_caught_up(TaggedRequest& request) {
  if (request.earlier_work && request.earlier_work->has_passed()) request.earlier_work.reset();
  return !request.earlier_work;
}

}  // namespace

void TagMatcher::activate(TaggedRequest& request) {
  if (request.place != TaggedRequest::inactive) return;
  request.place = active_.size();
  active_.push_back(&request);
}

TagMatcher::Advance TagMatcher::advance() {
  Advance result{.moved = read_backlog()};
  // By index, since the list may grow on the way.
  for (std::size_t i = 0; i < active_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    TaggedRequest* request = active_[i];
    if (request == nullptr) continue;
    try {
      request->sends ? advance_send(*request, result) : advance_receive(*request, result);
    } catch (const Error& error) {
      give_up(*request, error);
    }
  }
  result.moved = read_backlog() || result.moved;
  std::erase(active_, nullptr);
  for (std::size_t i = 0; i < active_.size(); ++i) active_[i]->place = i;
  return result;
}

std::byte* TagMatcher::window_slot(const TaggedRequest& request, int owner, int number) const {
  const kernels::Path path = windows_.path(request.rank(), request.partner());
  const Windows::View& view = windows_.view(comm.devices[request.rank()]);
  const bool is_on_gpu =
      path == kernels::Path::near || (path == kernels::Path::forwarded && windows_.is_direct());
  return (is_on_gpu ? view.spare : view.far_spare)[owner] + number * (windows_.spare_bytes() / tagged_slots);
}

void TagMatcher::start_sending(const TaggedRequest& send, TaggedRequest::Piece& piece) {
  std::byte* target = piece.slot->memory;
  if (piece.receivers_slot >= 0) {
    target = windows_.path(send.rank(), send.partner()) == kernels::Path::forwarded
                 ? window_slot(send, send.rank(), piece.slot->number)
                 : window_slot(send, send.partner(), piece.receivers_slot);
  }
  staging_.at(send.rank()).copy(*piece.slot, target, send.data + piece.offset, piece.bytes);
  piece.copying = true;
}

void TagMatcher::send_piece(const TaggedRequest& send, const TaggedRequest::Piece& piece) {
  if (piece.receivers_slot < 0) {
    return transmit(PacketKind::piece, send, piece.offset, 0,
                    {send.on_gpu ? piece.slot->memory : send.data + piece.offset, piece.bytes});
  }
  if (windows_.path(send.rank(), send.partner()) == kernels::Path::forwarded) {
    const auto place =
        NetworkMemory::Place::at(device_address(window_slot(send, send.partner(), piece.receivers_slot)));
    piece.slot->put = comm.group->proxy.put(
        comm.process_of(send.partner()),
        {place.key, place.offset, {window_slot(send, send.rank(), piece.slot->number), piece.bytes}});
    if (comm.abort().flags.is_stopped()) return;  // The put may have been dropped.
  }
  transmit(PacketKind::placed, send, piece.offset);
}

void TagMatcher::advance_send(TaggedRequest& send, Advance& result) {
  if (send.earlier_work && stream_has_caught_up(send)) transmit(PacketKind::ready, send);
  StagingSlots& staging = staging_.at(send.rank());
  for (TaggedRequest::Piece& piece : send.pieces) {
    if (!send.on_gpu || piece.copying) continue;
    piece.slot = staging.take(true);
    if (piece.slot == nullptr) break;
    start_sending(send, piece);
  }
  for (; !send.pieces.empty(); send.pieces.pop_front()) {
    const TaggedRequest::Piece& piece = send.pieces.front();
    if (send.on_gpu && !(piece.copying && piece.slot->copied.has_passed())) break;
    send_piece(send, piece);
    if (send.on_gpu) staging.give_back(*piece.slot);
    send.moved_bytes += piece.bytes;
    result.moved = true;
  }
  if (send.earlier_work || !send.pieces.empty()) {
    result.busy = true;
  } else {
    active_[std::exchange(send.place, TaggedRequest::inactive)] = nullptr;
  }
}

void TagMatcher::advance_receive(TaggedRequest& receive, Advance& result) {
  if (!stream_has_caught_up(receive)) {
    result.busy = true;
    return;
  }
  const Offer& offer = offers_.at({receive.envelope.source, receive.number});
  if (!offer.ready) return;
  while (!receive.pieces.empty() && receive.pieces.front().copying &&
         receive.pieces.front().slot->copied.has_passed()) {
    retire_piece(receive);
    result.moved = true;
  }
  pull_pieces(receive, offer, result);
  result.busy = result.busy || (!receive.pieces.empty() && receive.pieces.front().copying);
  if (receive.moved_bytes < receive.envelope.bytes) return;
  transmit(PacketKind::received, receive);
  end(receive);
  result.moved = true;
}

void TagMatcher::pull_pieces(TaggedRequest& receive, const Offer& offer, Advance& result) {
  StagingSlots& staging = staging_.at(receive.rank());
  // In one process, buffers of one kind need nothing between them.
  const auto local = comm.is_local(offer.envelope.source) ? sends_.find(offer.number) : sends_.end();
  const TaggedRequest* twin =
      local != sends_.end() && local->second->on_gpu == receive.on_gpu ? local->second : nullptr;
  for (std::size_t turn = receive.pieces.size(); turn < most_pieces_under_way; ++turn) {
    const std::size_t offset = receive.pulled_bytes;
    const std::size_t left = receive.envelope.bytes - offset;
    StagingSlots::Slot* slot = left == 0 ? nullptr : staging.take(false);
    if (slot == nullptr) return;
    const bool between_gpus = twin != nullptr && receive.on_gpu;
    const bool names_slot = receive.on_gpu && !comm.is_local(offer.envelope.source) && offer.eager.empty();
    const std::size_t bytes = between_gpus ? left
                                           : std::min(left, names_slot ? windows_.spare_bytes() / tagged_slots
                                                                       : StagingSlots::slot_bytes);
    receive.pieces.push_back({offset, bytes, slot, between_gpus, names_slot ? slot->number : -1});
    receive.pulled_bytes += bytes;
    result.moved = true;
    if (between_gpus) {
      staging.copy(*slot, receive.data, twin->data, bytes);
    } else if (!offer.eager.empty()) {
      accept_piece(receive, offset, offer.eager);
    } else if (twin != nullptr) {
      accept_piece(receive, offset, net::Bytes(twin->data + offset, bytes));
    } else {
      transmit(PacketKind::pull, receive, offset,
               static_cast<std::uint64_t>(receive.pieces.back().receivers_slot + 1) << 32 | bytes);
    }
  }
}

void TagMatcher::accept_piece(TaggedRequest& receive, std::size_t offset, std::optional<net::Bytes> bytes) {
  const auto piece = std::ranges::find(receive.pieces, false, &TaggedRequest::Piece::copying);
  if (piece == receive.pieces.end() || piece->offset != offset ||
      (bytes ? piece->bytes != bytes->size() : piece->receivers_slot < 0))
    throw receive.error(ErrorCode::corrupt, "got a piece that it did not ask for");
  if (bytes)
    std::memmove(receive.on_gpu ? piece->slot->memory : receive.data + offset, bytes->data(), bytes->size());
  if (!receive.on_gpu) return retire_piece(receive);
  const std::byte* landed =
      bytes ? piece->slot->memory : window_slot(receive, receive.rank(), piece->receivers_slot);
  staging_.at(receive.rank()).copy(*piece->slot, receive.data + offset, landed, piece->bytes);
  piece->copying = true;
}

void TagMatcher::retire_piece(TaggedRequest& receive) {
  receive.moved_bytes += receive.pieces.front().bytes;
  staging_.at(receive.rank()).give_back(*receive.pieces.front().slot);
  receive.pieces.pop_front();
  if (!comm.is_local(receive.envelope.source)) return;
  const auto send = sends_.find(receive.number);  // So that its time-out sees the progress.
  if (send != sends_.end())
    send->second->moved_bytes = std::max(send->second->moved_bytes, receive.moved_bytes);
}

std::string TagMatcher::describe_stall(const TaggedRequest& request) const {
  if (request.earlier_work && request.number != 0) return "its stream has not finished its earlier work";
  if (request.moved_bytes > 0) return fmt::format("it stopped after {} bytes", request.moved_bytes);
  if (request.sends) return "the other rank has no receive for it, or its stream is still busy";
  if (request.number != 0) return "the send was made, but its stream or its process is held up";
  std::string text = "no such send was made";
  for (const auto& [key, offer] : offers_) {
    if (offer.receive != nullptr || offer.envelope.destination != request.rank()) continue;
    return text + fmt::format(", though one from rank {} with tag {} is waiting", offer.envelope.source,
                              offer.envelope.tag);
  }
  return text;
}

// A rank has no request left when it leaves, but its last messages may still be on their way. They are safe
// by the time that its whole process has left.
bool TagMatcher::has_lost_partner(TaggedRequest& request, bool waits_for_good) {
  const Departures& departures = comm.abort().departures;
  if (!departures.any()) return false;
  std::unique_lock lock(mutex_);
  const int partner = request.partner();
  lock.unlock();
  bool is_safe = true;
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    if (partner == any_source ? rank == request.rank() : rank != partner) continue;
    if (!departures.has_left(rank) || (partner == any_source && !waits_for_good)) return false;
    const auto control_lock = comm.group->job->engine->lock_control();
    is_safe = is_safe && (comm.is_local(rank) || comm.abort().has_closed(comm.process_of(rank)));
  }
  const net::Time now = comm.runtime.platform.now();
  if (!request.partner_left) request.partner_left = now;
  if (!is_safe && now - *request.partner_left < std::chrono::seconds(1)) return false;
  const auto data_lock = comm.group->job->engine->lock_data();
  return !comm.group->proxy.progress() || now - *request.partner_left > std::chrono::seconds(1);
}

bool TagMatcher::await(TaggedRequest& request, std::optional<std::chrono::milliseconds> duration) {
  constexpr std::chrono::microseconds nap_for_a_gpu(50), nap_for_a_partner(1000);
  AbortState& abort = comm.abort();
  net::Wait wait = abort.wait(nullptr, &some_ended_);
  if (duration) wait.timeout = net::bounded(*duration);
  std::size_t moved_bytes = 0;
  const net::WaitResult result = wait.until([&] {
    const bool is_alone = has_lost_partner(request, !duration);
    const bool heard = comm.group->proxy.progress();
    const std::lock_guard lock(mutex_);
    const Advance step = request.ended ? Advance{} : advance();
    if (!request.ended && is_alone && !step.moved && !abort.flags.is_stopped())
      give_up(request, request.error(ErrorCode::network, "has no partner that still has the communicator"));
    if (request.ended) return net::Poll::done;
    if (!duration && std::exchange(moved_bytes, request.moved_bytes) != request.moved_bytes)
      return net::Poll::moved;
    wait.longest_sleep = step.busy ? nap_for_a_gpu : nap_for_a_partner;
    return heard || step.moved ? net::Poll::busy : net::Poll::idle;
  });
  if (result == net::WaitResult::done) {
    comm.group->proxy.hand_over();  // The partner may need a last packet, and this process may exit now.
    return true;
  }
  std::optional<Error> verdict;
  try {
    abort.check();
  } catch (const Error& error) {
    verdict = error;
  }
  const std::lock_guard lock(mutex_);
  if (request.ended || (duration && !verdict)) return request.ended;
  give_up(request,
          verdict ? *verdict
                  : make_error(ErrorCode::timeout, "the time-out of {} ms ran out: rank {} waits in {}; {}",
                               abort.timeout.load().count(), request.rank(), request.describe(),
                               describe_stall(request)));
  return true;
}

}  // namespace lockstep
