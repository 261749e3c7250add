// Sends and receives over standing channels (channels.h). A block serves any number of channels, always one
// that is ready, so a grid of any size will do, as long as it is resident together.
#include "kernels/channels.h"
#include "kernels/packets.h"
#include "kernels/proxy_post.h"

namespace lockstep::kernels {

class Exchanger {
 public:
  LOCKSTEP_DEVICE explicit Exchanger(const ExchangeParameters& parameters)
      : arguments_(parameters.arguments),
        ring_(parameters.ring),
        used_slices_(parameters.used_slices),
        is_synchronous_(parameters.is_synchronous),
        work_items_(reinterpret_cast<const P2pWork*>(
            parameters.staged_table != nullptr ? parameters.staged_table : parameters.inline_table)),
        messages_(reinterpret_cast<const P2pMessage*>(work_items_ + parameters.work_items)),
        channels_((parameters.work_items * used_slices_ + block_count() - 1 - block_index()) / block_count()),
        turn_(*static_cast<ExchangeTurn*>(shared_memory())),
        cursors_(reinterpret_cast<Cursor*>(&turn_ + 1)) {}

  LOCKSTEP_DEVICE void run() {
    name_rank(channel(0).work.rank);
    const bool leads = thread_index() == 0;
    bool going = true;
    for (std::uint32_t i = 0; leads && i < channels_; ++i) {
      // By field, here and below: the emulator does not see a struct that a call returns straight into
      // memory.
      const Cursor first = channel(i).first(messages_);
      cursors_[i].piece = first.piece;
      cursors_[i].message = first.message;
      going = going && !has_given_up(arguments_, channel(i).work.rank);
    }
    for (;;) {
      if (leads) {
        const ExchangeTurn chosen = going ? choose() : ExchangeTurn{-1, 0};
        turn_.channel = chosen.channel;
        turn_.count = chosen.count;
      }
      barrier();
      const ExchangeTurn turn = turn_;
      if (turn.channel < 0) break;
      const bool has_failed = barrier_any(!copy(turn));
      if (leads) going = !has_failed && pass_on(turn);
    }
    if (leads && is_synchronous_) await_receives();
    for (std::uint32_t i = 0; i < channels_; ++i) {
      if (channel(i).work.path == Path::forwarded) drain_proxy_fifo(arguments_, channel(i).work.rank);
    }
  }

 private:
  LOCKSTEP_DEVICE ChannelEnd channel(std::uint32_t index) const {
    const std::uint32_t number = index * block_count() + block_index();
    return {arguments_, work_items_[number / used_slices_], number % used_slices_, ring_};
  }

  LOCKSTEP_DEVICE static Semaphore semaphore(const ChannelEnd& end, std::uint32_t index) {
    return {end.work.rank, end.work.peer, index, end.work.path != Path::near};
  }

  // Waits for a channel that can move, starting after the last one so that all get their turn.
  LOCKSTEP_DEVICE ExchangeTurn choose() {
    std::uint32_t open = 0;
    while (open < channels_ && channel(open).done(cursors_[open])) ++open;
    if (open == channels_) return {-1, 0};
    Spin spin(arguments_, channel(open).work.rank, channel(open).work.peer, channel(open).work.sends);
    do {
      for (std::uint32_t tried = 0; tried < channels_; ++tried) {
        last_ = (last_ + 1) % channels_;
        const ChannelEnd end = channel(last_);
        if (end.done(cursors_[last_])) continue;
        const std::uint32_t count = load(signal_count(arguments_, semaphore(end, end.outgoing())));
        if (is_ready(end, count)) return {static_cast<std::int32_t>(last_), count};
      }
    } while (spin.again());
    for (std::uint32_t i = 0; i < channels_; ++i) note_giving_up(arguments_, channel(i).work.rank);
    return {-1, 0};
  }

  // The block's own receives are done, so no peer is kept waiting meanwhile.
  LOCKSTEP_DEVICE void await_receives() const {
    for (std::uint32_t i = 0; i < channels_; ++i) {
      const ChannelEnd end = channel(i);
      const int rank = end.work.rank;
      const int peer = end.work.peer;
      if (!end.work.sends || has_given_up(arguments_, rank)) continue;
      const std::uint32_t sent = load(signal_count(arguments_, semaphore(end, end.outgoing())));
      const std::uint32_t* taken = flag_of(arguments_, rank, peer, semaphore(end, end.incoming()));
      Spin spin(arguments_, rank, peer, true);
      while (!has_reached(load_acquire(taken, scope_between(arguments_, rank, peer)), sent) && spin.again())
        continue;
    }
  }

  LOCKSTEP_DEVICE bool goes_as_packets(const ChannelEnd& end, const P2pMessage& message) const {
    return end.has_packets() && message.bytes <= ring_.packet_bytes;
  }

  // If so, a sender has written the slot's label, unless that is its signal, and a receiver has checked it.
  LOCKSTEP_DEVICE bool is_ready(const ChannelEnd& end, std::uint32_t count) const {
    const P2pMessage& message = end.message(cursors_[last_], messages_);
    const Scope scope = scope_between(arguments_, end.work.rank, end.work.peer);
    if (end.has_packets() && !end.work.sends) {
      const auto* packets = reinterpret_cast<const std::uint64_t*>(end.packet_slot(count));
      const std::uint64_t low = load_relaxed(packets, Scope::system),
                          high = load_relaxed(packets + 1, Scope::system);
      if (low >> 32 != count + 1 || high >> 32 != count + 1) return false;
      if (!goes_as_packets(end, message)) fence(scope);
      const std::uint64_t both = high << 32 | (low & UINT32_MAX);
      return is_expected(end, {both >> 8, both & 0xff}, message);
    }
    const std::uint32_t* flag =
        flag_of(arguments_, end.work.rank, end.work.peer, semaphore(end, end.incoming()));
    if (!has_reached(load_acquire(flag, scope), end.wanted(count))) return false;
    auto* slot = reinterpret_cast<Label*>(end.slot(count));
    if (!end.work.sends) return is_expected(end, {load(&slot->bytes), load(&slot->type)}, message);
    if (goes_as_packets(end, message)) send_label(end, count, message);
    if (end.has_packets()) return true;
    store(&slot->bytes, message.bytes);
    store(&slot->type, message.type);
    return true;
  }

  LOCKSTEP_DEVICE void send_label(const ChannelEnd& end, std::uint32_t count,
                                  const P2pMessage& message) const {
    auto* packets = reinterpret_cast<std::uint64_t*>(end.packet_slot(count));
    const std::uint64_t flag = std::uint64_t{count + 1} << 32, both = message.bytes << 8 | message.type;
    store_relaxed(packets, flag | (both & UINT32_MAX), Scope::system);
    store_relaxed(packets + 1, flag | both >> 32, Scope::system);
  }

  LOCKSTEP_DEVICE bool is_expected(const ChannelEnd& end, const Label& sent,
                                   const P2pMessage& message) const {
    if (sent.bytes == message.bytes && sent.type == message.type) return true;
    if (end.slice == 0) report(end.work, sent, message);  // Every message has a piece on that channel.
    return false;
  }

  LOCKSTEP_DEVICE void report(const P2pWork& work, const Label& sent, const P2pMessage& expected) const {
    if (fetch_add_acq_rel(arguments_.memory[work.rank].tickets + 1, 1, Scope::device) != 0) return;
    WrongMessage& wrong = arguments_.wrong_messages[work.rank];
    store(&wrong.sent_bytes, sent.bytes);
    store(&wrong.expected_bytes, expected.bytes);
    store(&wrong.sent_type, static_cast<std::uint32_t>(sent.type));
    store(&wrong.expected_type, static_cast<std::uint32_t>(expected.type));
    store_release(&wrong.sender, work.peer + 1, Scope::system);
    store_release(&arguments_.status->aborted, 1, Scope::system);
  }

  // False if the rank has to give up.
  LOCKSTEP_DEVICE bool copy(const ExchangeTurn& turn) const {
    const ChannelEnd end = channel(turn.channel);
    const Cursor cursor{cursors_[turn.channel].piece, cursors_[turn.channel].message};
    const P2pMessage& message = end.message(cursor, messages_);
    std::byte* own = message.address + end.offset(cursor);
    if (goes_as_packets(end, message)) return copy_as_packets(end, turn.count, message);
    std::byte* slot = end.slot(turn.count) + sizeof(Label);
    const Endpoint endpoints[] = {{end.work.sends ? own : slot}, {end.work.sends ? slot : own}};
    copy_packs({endpoints, 1, 1, end.length(cursor, message), false}, {thread_index(), thread_count()});
    return true;
  }

  LOCKSTEP_DEVICE bool copy_as_packets(const ChannelEnd& end, std::uint32_t count,
                                       const P2pMessage& message) const {
    const Endpoint own{message.address};
    const Endpoint slot{.address = end.packet_slot(count) + sizeof(Label),
                        .scalar_bits = static_cast<std::uint64_t>(end.work.peer) << 32 | (count + 1),
                        .medium = Medium::packets};
    PacketAccess access(arguments_, end.work.rank, static_cast<std::uint32_t>(message.bytes));
    access.set_bytes(message.bytes);
    LOCKSTEP_ROLLED
    for (std::uint32_t pack = thread_index(); pack < access.packs(); pack += thread_count()) {
      const PacketAccess::Place place = access.place(pack);
      const Pack value = end.work.sends ? access.get(own, place) : access.get(slot, place);
      if (access.has_failed()) return false;
      end.work.sends ? access.put(slot, place, value) : access.put(own, place, value);
    }
    return true;
  }

  // A packet that lay untouched for 2^32 pieces would look fresh, so each use of a slot renews one pair.
  LOCKSTEP_DEVICE void renew_packets(const ChannelEnd& end, std::uint32_t count) const {
    const std::uint32_t pair = count / ring_.depth % (2 * ring_.packet_bytes / pack_bytes);
    store_pair(end.packet_slot(count) + sizeof(Label) + std::size_t{pair} * pack_bytes,
               {{0, count, 0, count}});
  }

  LOCKSTEP_DEVICE bool pass_on(const ExchangeTurn& turn) const {
    const ChannelEnd end = channel(turn.channel);
    Cursor& cursor = cursors_[turn.channel];
    const P2pMessage& message = end.message(cursor, messages_);
    const std::uint64_t bytes = sizeof(Label) + end.length(cursor, message);
    cursor = end.next(cursor, messages_);
    if (end.has_packets() && end.work.sends) {
      if (has_given_up(arguments_, end.work.rank)) return false;
      count_one(signal_count(arguments_, semaphore(end, end.outgoing())));
      if (goes_as_packets(end, message)) return true;
      fence(scope_between(arguments_, end.work.rank, end.work.peer));
      send_label(end, turn.count, message);
      return true;
    }
    if (end.has_packets()) renew_packets(end, turn.count);
    if (end.work.path != Path::forwarded) {
      signal(arguments_, semaphore(end, end.outgoing()));
      return true;
    }
    const ProxyOp data{end.slot(turn.count), reinterpret_cast<std::uint64_t>(end.peer_slot(turn.count)),
                       bytes, end.work.peer};
    return (!end.work.sends || post(arguments_, end.work.rank, data)) &&
           post_signal(arguments_, semaphore(end, end.outgoing()));
  }

  const Arguments& arguments_;
  SlotRing ring_;
  std::uint32_t used_slices_;
  bool is_synchronous_;
  const P2pWork* work_items_;
  const P2pMessage* messages_;
  std::uint32_t channels_;
  ExchangeTurn& turn_;
  Cursor* cursors_;
  std::uint32_t last_ = 0;
};

LOCKSTEP_KERNEL(exchange, ExchangeParameters, parameters) { Exchanger(parameters).run(); }

}  // namespace lockstep::kernels
