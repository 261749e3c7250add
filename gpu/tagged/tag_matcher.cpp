// The packets that senders and receivers exchange, and matching.
#include "tagged/tag_matcher.h"

#include <algorithm>
#include <utility>

#include "vocabulary/fail.h"

namespace lockstep {
namespace {

constexpr std::size_t most_eager_bytes = 4096;

Error too_long(const Envelope& message, std::size_t capacity) {
  return make_error(ErrorCode::mismatch,
                    "the message from rank {} to rank {} with tag {} would be truncated: it has {} bytes, "
                    "and its receive has room for {}",
                    message.source, message.destination, message.tag, message.bytes, capacity);
}

Error partner_gave_up(const TaggedRequest& request) {
  return request.error(ErrorCode::aborted, "was given up by the other side");
}

}  // namespace

std::string TaggedRequest::describe() const {
  const std::string whom = !sends && partner() == any_source ? "any rank" : fmt::format("rank {}", partner());
  if (sends) return fmt::format("a send of {} bytes to {} with tag {}", envelope.bytes, whom, envelope.tag);
  return fmt::format("a receive from {} with tag {}", whom, envelope.tag);
}

// The callbacks never wait for the matcher's lock, whose holder may be sending. A communicator within one
// process needs none, since the threads that wait move all messages.
TagMatcher::TagMatcher(CommState& served) : comm(served), some_ended_(served.runtime.platform) {
  if (comm.group->processes() == 1) return;
  const auto receive = [this](int /*process*/, const MessageHeader& header, const Payload& payload) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return add_to_backlog(header, payload.bytes);
    read_backlog();
    read(header, payload.bytes);
    advance();
  };
  comm.group->proxy.serve(Service::tagged, {receive, [this] {
                                              const std::unique_lock lock(mutex_, std::try_to_lock);
                                              if (!lock) return Activity::waiting;
                                              const Advance result = advance();
                                              if (result.moved || result.busy) return Activity::moved;
                                              return sends_.empty() && offers_.empty() && unmatched_.empty()
                                                         ? Activity::idle
                                                         : Activity::waiting;
                                            }});
}

TagMatcher::~TagMatcher() { comm.group->proxy.end(Service::tagged); }

void TagMatcher::open_for(int rank) {
  const std::lock_guard lock(mutex_);
  staging_.try_emplace(rank, comm.devices[rank]);
}

void TagMatcher::transmit(PacketKind kind, const TaggedRequest& about, std::uint64_t first,
                          std::uint64_t second, net::Bytes payload) {
  const auto ranks = static_cast<std::uint64_t>(about.envelope.source) << 32 | about.envelope.destination;
  const MessageHeader header{0, static_cast<std::uint32_t>(kind), {ranks, about.number, first, second}};
  if (comm.is_local(about.partner())) return add_to_backlog(header, payload);
  comm.group->proxy.send(comm.process_of(about.partner()), Service::tagged, header, payload);
}

void TagMatcher::add_to_backlog(const MessageHeader& header, net::Bytes payload) {
  const std::lock_guard lock(backlog_mutex_);
  backlog_.push_back({header, {payload.begin(), payload.end()}});
}

bool TagMatcher::read_backlog() {
  for (bool any = false;; any = true) {
    std::unique_lock lock(backlog_mutex_);
    if (backlog_.empty()) return any;
    const Packet held = std::move(backlog_.front());
    backlog_.pop_front();
    lock.unlock();
    read(held.header, held.payload);
  }
}

// A packet about a message that this side has given up is dropped.
void TagMatcher::read(const MessageHeader& header, net::Bytes payload) {
  const auto kind = static_cast<PacketKind>(header.kind);
  const auto [ranks, number, first, second] = header.words;
  const std::pair key(static_cast<int>(ranks >> 32), number);
  if (kind == PacketKind::offer || kind == PacketKind::ready_offer) {
    const Envelope envelope{key.first, static_cast<int>(ranks & 0xffffffff), first, second};
    Offer& offer =
        offers_[key] = {envelope, number, kind == PacketKind::ready_offer, {payload.begin(), payload.end()}};
    unmatched_[{envelope.destination, envelope.tag}].offers.push_back(&offer);
    return match(envelope.destination, envelope.tag);
  }
  if (kind != PacketKind::ready && kind != PacketKind::piece && kind != PacketKind::placed &&
      kind != PacketKind::withdrawn) {
    if (const auto send = sends_.find(number); send != sends_.end()) read_as_sender(*send->second, header);
    return;
  }
  const auto entry = offers_.find(key);
  if (entry == offers_.end()) return kind == PacketKind::withdrawn ? take_back_slots(key) : void();
  Offer& offer = entry->second;
  if (kind == PacketKind::ready) {
    offer.ready = true;
  } else if (offer.receive == nullptr) {
    forget(offer);
  } else if (kind == PacketKind::withdrawn) {
    end(*offer.receive, partner_gave_up(*offer.receive));
    take_back_slots(key);
  } else {
    try {
      accept_piece(*offer.receive, first, kind == PacketKind::piece ? std::optional(payload) : std::nullopt);
    } catch (const Error& error) {
      transmit(PacketKind::refused, *offer.receive);
      end(*offer.receive, error);
    }
  }
}

void TagMatcher::read_as_sender(TaggedRequest& send, const MessageHeader& header) {
  switch (static_cast<PacketKind>(header.kind)) {
    case PacketKind::pull:
      send.pieces.push_back({header.words[2], header.words[3] & UINT32_MAX});
      if (send.on_gpu) send.pieces.back().receivers_slot = static_cast<int>(header.words[3] >> 32) - 1;
      return activate(send);
    case PacketKind::received:
      return end(send);
    case PacketKind::too_long:
      return end(send, too_long(send.envelope, header.words[2]));
    default:
      return give_up(send, partner_gave_up(send));
  }
}

void TagMatcher::take_back_slots(const std::pair<int, std::uint64_t>& message) {
  while (const auto promise = promised_.extract(message))
    staging_.at(promise.mapped().first).give_back(*promise.mapped().second);
}

void TagMatcher::post(TaggedRequest& request) {
  const std::lock_guard lock(mutex_);
  const Envelope& envelope = request.envelope;
  if (comm.observer.is_on()) {
    request.observed = RankRecord::Entry{{.rank = request.rank(),
                                          .name = request.sends ? "tagged_send" : "tagged_receive",
                                          .description = request.describe(),
                                          .bytes = envelope.bytes},
                                         true};
    comm.observer.record_of(request.rank()).begin(*request.observed);
  }
  if (request.sends) {
    request.number = ++last_number_;
    const bool ready = !request.earlier_work;
    const bool is_eager = ready && !request.on_gpu && envelope.bytes <= most_eager_bytes;
    transmit(ready ? PacketKind::ready_offer : PacketKind::offer, request, envelope.tag, envelope.bytes,
             {request.data, is_eager ? envelope.bytes : 0});
    sends_[request.number] = &request;
    if (!ready) activate(request);
  } else {
    read_backlog();
    unmatched_[{envelope.destination, envelope.tag}].receives.push_back(&request);
    match(envelope.destination, envelope.tag);
  }
  advance();
  comm.group->job->engine->expect_data();
}

// One offer or one receive has just come, so at most one pair fits.
void TagMatcher::match(int destination, Tag tag) {
  const auto entry = unmatched_.find({destination, tag});
  auto& [offers, receives] = entry->second;
  if (offers.empty() || receives.empty()) return;
  const auto fits = [](const Offer* offer, const TaggedRequest* receive) {
    return receive->envelope.source == any_source || receive->envelope.source == offer->envelope.source;
  };
  auto offer = offers.end() - 1;
  auto taker = std::ranges::find_if(receives, [&](const TaggedRequest* it) { return fits(*offer, it); });
  if (taker == receives.end()) --taker;
  offer = std::ranges::find_if(offers, [&](const Offer* it) { return fits(it, *taker); });
  if (offer == offers.end()) return;

  TaggedRequest& receive = **taker;
  const std::size_t capacity = receive.envelope.bytes;
  (*offer)->receive = &receive;
  receive.envelope = (*offer)->envelope;
  receive.number = (*offer)->number;
  offers.erase(offer);
  receives.erase(taker);
  if (offers.empty() && receives.empty()) unmatched_.erase(entry);
  if (receive.envelope.bytes <= capacity) return activate(receive);
  transmit(PacketKind::too_long, receive, capacity);
  end(receive, too_long(receive.envelope, capacity));
}

void TagMatcher::forget(Offer& offer) {
  if (offer.receive == nullptr) {
    const auto entry = unmatched_.find({offer.envelope.destination, offer.envelope.tag});
    std::erase(entry->second.offers, &offer);
    if (entry->second.offers.empty() && entry->second.receives.empty()) unmatched_.erase(entry);
  }
  offers_.erase({offer.envelope.source, offer.number});
}

// Afterwards nothing refers to the request, or touches its buffer.
void TagMatcher::end(TaggedRequest& request, std::optional<Error> failure) {
  StagingSlots& staging = staging_.at(request.rank());
  if (request.on_gpu && !request.pieces.empty()) staging.drain();
  for (const TaggedRequest::Piece& piece : std::exchange(request.pieces, {})) {
    if (!request.sends && piece.receivers_slot >= 0 && !piece.copying) {
      promised_.insert({{request.envelope.source, request.number}, {request.rank(), piece.slot}});
    } else if (piece.slot != nullptr) {
      staging.give_back(*piece.slot);
    }
  }
  if (request.sends) {
    sends_.erase(request.number);
  } else if (request.number != 0) {
    forget(offers_.at({request.envelope.source, request.number}));
  } else {
    const auto entry = unmatched_.find({request.envelope.destination, request.envelope.tag});
    std::erase(entry->second.receives, &request);
    if (entry->second.offers.empty() && entry->second.receives.empty()) unmatched_.erase(entry);
  }
  if (request.place != TaggedRequest::inactive)
    active_[std::exchange(request.place, TaggedRequest::inactive)] = nullptr;
  if (request.observed) {
    CallRecord& record = request.observed->record;
    record.description = request.describe();
    record.bytes = request.envelope.bytes;
    if (failure) record.failure = failure->what();
    comm.observer.record_of(request.rank()).end(std::move(*request.observed));
  }
  request.ended = true;
  request.failure = std::move(failure);
  some_ended_.ring();
}

// The partner hears of it once this side's copies are over. A local one must do so at once, since it may be
// copying from this buffer.
void TagMatcher::give_up(TaggedRequest& request, const Error& why) {
  end(request, why);
  if (request.number != 0) transmit(request.sends ? PacketKind::withdrawn : PacketKind::refused, request);
  read_backlog();
}

bool TagMatcher::cancel(TaggedRequest& request) {
  const std::lock_guard lock(mutex_);
  if (!request.ended) read_backlog();
  if (request.ended) return false;
  give_up(request, request.error(ErrorCode::aborted, "was cancelled"));
  return true;
}

Envelope TagMatcher::outcome(const TaggedRequest& request) {
  const std::lock_guard lock(mutex_);
  if (!request.ended)
    refuse("rank {}: {} has not ended, so it has no status yet", request.rank(), request.describe());
  if (request.failure) throw Error(*request.failure);
  return request.envelope;
}

}  // namespace lockstep
