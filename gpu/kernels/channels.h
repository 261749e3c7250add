// Sends and receives among several processes. The two ends can't meet on the host and may group their calls
// differently, so each ordered pair of ranks has standing channels: `slices` of them, each with some slots in
// the receiver's memory and a semaphore each way. Piece k of a message goes by channel k mod slices.
//
// A window holds the incoming slots by [sender][slice][depth], and then, for senders that need a proxy, the
// outgoing ones by [receiver][slice][depth]. Arguments::memory lists the windows, and ::slices the channels.
//
// Between GPUs that reach each other, a pair's first channel also has slots for packets, in the inbox, by
// [sender][depth]. A message that fits one goes there, with no fence. That channel's labels are always
// packets, and stand in for its signals to the receiver.
#pragma once

#include "lockstep/kernels/arguments.h"

namespace lockstep::kernels {

// A channel's slots. Their number is a power of two, since the counts that pick one wrap.
struct SlotRing {
  std::uint32_t depth;
  std::uint32_t piece_bytes;
  std::uint32_t packet_bytes = 0;  // The longest message that goes as packets.
};

// Opens every slot, so that the receiver sees whether it was sent what it expects.
struct alignas(16) Label {
  std::uint64_t bytes;
  std::uint64_t type;
};

struct P2pMessage {
  std::byte* address;
  std::uint64_t bytes;
  std::uint64_t type;
};

enum class Path : std::uint8_t { near, far, forwarded };

// All that one rank sends to one peer in a group, or receives from it, in order.
struct alignas(8) P2pWork {
  std::int32_t rank;
  std::int32_t peer;
  std::uint32_t first_message;
  std::uint32_t messages;
  bool sends;
  Path path;
  bool is_direct;  // A proxy carries what is forwarded between the GPUs' own windows.
};

// How far one channel has come with a work item.
struct Cursor {
  std::uint64_t piece;
  std::uint32_t message;
};

// One rank's end of a channel.
class ChannelEnd {
 public:
  LOCKSTEP_DEVICE ChannelEnd(const Arguments& arguments, const P2pWork& task, std::uint32_t number,
                             SlotRing ring)
      : work(task), slice(number), arguments_(arguments), ring_(ring) {}

  // The semaphore that this end signals, and that which it waits on.
  LOCKSTEP_DEVICE std::uint32_t outgoing() const { return 2 * slice + (work.sends ? 0 : 1); }
  LOCKSTEP_DEVICE std::uint32_t incoming() const { return outgoing() ^ 1; }

  // What the incoming flag must reach for the next piece, when this end has signalled `count` times.
  LOCKSTEP_DEVICE std::uint32_t wanted(std::uint32_t count) const {
    return work.sends ? count + 1 - ring_.depth : count + 1;
  }

  // Where this end finds or leaves that piece, and where it ends up.
  LOCKSTEP_DEVICE std::byte* slot(std::uint32_t count) const {
    if (!work.sends) return slot_in(work.rank, work.peer, count);
    if (work.path == Path::forwarded) return slot_in(work.rank, arguments_.ranks + work.peer, count);
    return peer_slot(count);
  }
  LOCKSTEP_DEVICE std::byte* peer_slot(std::uint32_t count) const {
    return slot_in(work.peer, work.rank, count);
  }

  LOCKSTEP_DEVICE bool has_packets() const {
    return slice == 0 && work.path == Path::near && ring_.packet_bytes > 0;
  }

  // The label's two packets, and then two rows of the message's.
  LOCKSTEP_DEVICE std::byte* packet_slot(std::uint32_t count) const {
    const std::uint64_t sender = work.sends ? work.rank : work.peer;
    return arguments_.memory[work.sends ? work.peer : work.rank].inbox +
           (sender * ring_.depth + (count & (ring_.depth - 1))) * (sizeof(Label) + 2 * ring_.packet_bytes);
  }

  // Moves the cursor to this channel's first piece at or after it. An empty message has one piece.
  LOCKSTEP_DEVICE Cursor settled(Cursor cursor, const P2pMessage* messages) const {
    while (!done(cursor) && cursor.piece > 0 && offset(cursor) >= message(cursor, messages).bytes)
      cursor = {slice, cursor.message + 1};
    return cursor;
  }
  LOCKSTEP_DEVICE Cursor first(const P2pMessage* messages) const { return settled({slice, 0}, messages); }
  LOCKSTEP_DEVICE Cursor next(const Cursor& cursor, const P2pMessage* messages) const {
    return settled({cursor.piece + arguments_.slices, cursor.message}, messages);
  }
  LOCKSTEP_DEVICE bool done(const Cursor& cursor) const { return cursor.message == work.messages; }

  LOCKSTEP_DEVICE const P2pMessage& message(const Cursor& cursor, const P2pMessage* messages) const {
    return messages[work.first_message + cursor.message];
  }
  LOCKSTEP_DEVICE std::uint64_t offset(const Cursor& cursor) const {
    return cursor.piece * ring_.piece_bytes;
  }
  LOCKSTEP_DEVICE std::uint64_t length(const Cursor& cursor, const P2pMessage& whole) const {
    const std::uint64_t left = whole.bytes - offset(cursor);
    return left < ring_.piece_bytes ? left : ring_.piece_bytes;
  }

  P2pWork work;
  std::uint32_t slice;

 private:
  LOCKSTEP_DEVICE std::byte* slot_in(int owner, std::uint64_t row, std::uint32_t count) const {
    const RankMemory& memory = arguments_.memory[owner];
    const bool is_on_gpu = work.path == Path::near || (work.path == Path::forwarded && work.is_direct);
    return (is_on_gpu ? memory.near : memory.far).scratch +
           ((row * arguments_.slices + slice) * ring_.depth + (count & (ring_.depth - 1))) *
               (sizeof(Label) + ring_.piece_bytes);
  }

  const Arguments& arguments_;
  SlotRing ring_;
};

struct ExchangeParameters {
  static constexpr std::size_t inline_bytes = 2048;

  Arguments arguments;
  std::uint32_t work_items;
  std::uint32_t used_slices;  // Of each one's channels: the longest message has no piece for the others.
  SlotRing ring;
  bool is_synchronous;            // Sends end only once they have been received.
  const std::byte* staged_table;  // The work items, then the messages. Null if they fit below.
  alignas(16) std::byte inline_table[inline_bytes];
};

// The kernel's shared memory: this, then a cursor for each of the block's channels.
struct alignas(8) ExchangeTurn {
  std::int32_t channel;  // Negative: stop.
  std::uint32_t count;
};

}  // namespace lockstep::kernels
