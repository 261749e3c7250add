// A program is the plans of some ranks in the form that the GPU and host executors run: loops unrolled,
// connections turned into scratch slots and semaphores, and every guard written out.
#pragma once

#include "kernels/proxy_op.h"
#include "lockstep/kernels/arguments.h"

namespace lockstep::kernels {

// The last three are RankMemory's.
enum class Area : std::uint8_t { input, output, scratch, far_scratch, inbox, switched, multicast };

// Scratch is measured in units of one tile of the element type.
struct ProgramOperand {
  Area memory;
  bool wide;
  std::uint16_t chunk_units;  // Of one scratch chunk.
  std::uint32_t owner;        // The extent's index, or the scratch's rank.
  std::uint32_t sender;       // Of packets.
  std::uint32_t first;        // The chunk, or the unit.
  // A connection's messages take its slots in turn. For plain scratch, slot_units is 0.
  std::uint32_t slot_units;
  std::uint32_t message;
  std::uint32_t messages_per_round;
  // For a message that a proxy carries on from the sender's own slot: the receiver + 1, and its first unit.
  std::uint32_t receiver;
  std::uint32_t receiver_first;
};

enum class When : std::uint8_t { within_margins, first_round, last_round };

enum class SyncKind : std::uint8_t {
  ordered,
  relaxed,  // A credit for packets, which need no ordering.
  permit,   // A wait until the peer has room: in this half of its inbox, or for another of the host's
            // messages.
  message,  // The host's, over a network. It brings the bytes of its step's next operand in far scratch.
};

struct ProgramSync {
  std::int32_t peer;
  std::uint32_t semaphore;   // Among those from the signalling rank to the waiting one.
  std::uint32_t serial;      // Among all of the program's.
  std::uint32_t skip_first;  // Rounds.
  std::uint32_t skip_last;
  When when;
  SyncKind kind;
  bool far;
  bool forwarded;  // A signal that a proxy carries.
};

// Waits, then `width` times `moves` moves, then signals.
struct ProgramStep {
  static constexpr std::uint16_t no_packets = 0xffff;

  std::uint32_t first_sync;
  std::uint32_t waits;
  std::uint32_t signals;
  std::uint32_t first_operand;
  std::uint16_t sources;  // Of each move, like the next two.
  std::uint16_t destinations;
  std::uint16_t measure;  // The operand that gives the length: the first input or output, if there is one.
  std::uint16_t moves;    // They run side by side. Several are plain copies, each with its own operands.
  std::uint16_t packets;  // An operand that is packets.
  bool finishes;
  bool computes;       // False for a plain copy of the element type; premul_sum may still scale it.
  bool forwards;       // Whether a proxy carries any destination on.
  bool only_forwards;  // Each move is the proxy's, from its source to its destination in the receiver's
                       // memory.
  When when;           // Unless it is within_margins, the step has nothing to do in any other round.
  std::uint32_t width;
};

struct ProgramLane {
  std::int32_t rank;
  std::uint32_t first_step;
  std::uint32_t steps;
  std::uint32_t rank_lanes;  // This one and its fellows.
  bool posts;                // To the proxy's FIFO.
};

inline constexpr int program_alignment = 128;  // A program is padded to this.

// The lanes, steps, syncs and operands follow, at these byte offsets.
struct ProgramHeader {
  std::uint32_t lanes, steps, syncs, operands;
  std::uint32_t pieces;
  std::uint32_t depth;
  std::uint32_t laps;  // With packets, how often a round may use one slot. Otherwise 0.
  bool uses_switch;
};

class ProgramView {
 public:
  ProgramView() = default;
  LOCKSTEP_DEVICE explicit ProgramView(const std::byte* bytes) : bytes_(bytes) {}

  LOCKSTEP_DEVICE const ProgramHeader& header() const { return at<ProgramHeader>(0, 0); }
  LOCKSTEP_DEVICE const ProgramLane& lane(std::uint32_t i) const {
    return at<ProgramLane>(header().lanes, i);
  }
  LOCKSTEP_DEVICE const ProgramStep& step(std::uint32_t i) const {
    return at<ProgramStep>(header().steps, i);
  }
  LOCKSTEP_DEVICE const ProgramSync& sync(std::uint32_t i) const {
    return at<ProgramSync>(header().syncs, i);
  }
  LOCKSTEP_DEVICE const ProgramOperand& operand(std::uint32_t i) const {
    return at<ProgramOperand>(header().operands, i);
  }

 private:
  template <class T>
  LOCKSTEP_DEVICE const T& at(std::uint32_t offset, std::uint32_t index) const {
    return reinterpret_cast<const T*>(bytes_ + offset)[index];
  }
  const std::byte* bytes_;
};

// A slice runs the whole program once for each of its tiles: slice, slice + slices, and so on.
struct Round {
  std::uint32_t slice;
  std::uint64_t number;
  std::uint64_t count;
};

LOCKSTEP_DEVICE Round first_round(const Arguments& arguments, std::uint32_t slice) {
  return {slice, 0, (arguments.tiling.tiles + arguments.slices - 1 - slice) / arguments.slices};
}

LOCKSTEP_DEVICE bool is_due(When when, const Round& round) {
  return when == When::within_margins || round.number + 1 == (when == When::first_round ? 1 : round.count);
}

LOCKSTEP_DEVICE bool is_due(const ProgramSync& sync, const Round& round) {
  return is_due(sync.when, round) && round.number >= sync.skip_first &&
         round.number + sync.skip_last < round.count;
}

enum class Medium : std::uint8_t { memory, packets, multicast };

// An operand as one move sees it.
struct Endpoint {
  std::byte* address;
  std::uint64_t scalar_bits;  // For packets, their flag, and above it their sender.
  std::uint32_t length;       // Elements that it has in this tile.
  bool wide;
  bool is_input;
  Medium medium;
};

LOCKSTEP_DEVICE std::uint64_t overlap(std::uint64_t begin, std::uint64_t length, std::uint64_t limit) {
  if (begin >= limit) return 0;
  return limit - begin < length ? limit - begin : length;
}

// The words in a row of RankMemory::permits: whole sectors, since one row is written while the other is read.
LOCKSTEP_DEVICE std::uint32_t permit_row(int ranks) { return (ranks + 7) / 8 * 8; }

// Calls with packets take the two halves of an inbox in turn.
LOCKSTEP_DEVICE std::uint64_t inbox_half_bytes(const Arguments& arguments) {
  return arguments.packet_bytes / 32 * 16;
}

LOCKSTEP_DEVICE std::uint64_t tile_start(const Arguments& arguments, const Round& round) {
  return (round.number * arguments.slices + round.slice) * arguments.tiling.tile_length;
}

// The elements of a full chunk in this round.
LOCKSTEP_DEVICE std::uint32_t tile_length(const Arguments& arguments, const Round& round) {
  const Tiling& tiling = arguments.tiling;
  return static_cast<std::uint32_t>(
      overlap(tile_start(arguments, round), tiling.tile_length, tiling.chunk_length));
}

// `part` counts through the step's width.
LOCKSTEP_DEVICE Endpoint locate(const Arguments& arguments, const ProgramHeader& header,
                                const ProgramOperand& operand, const Round& round, std::uint32_t part,
                                std::uint32_t epoch = 0) {
  const Tiling& tiling = arguments.tiling;
  const std::uint32_t full = tile_length(arguments, round);
  if (operand.memory <= Area::output) {
    const Extent& buffer = extent(arguments, operand.owner);
    const std::uint32_t chunk = operand.first + part;
    const std::uint64_t start = chunk % header.pieces * tiling.chunk_length + tile_start(arguments, round);
    const auto length = static_cast<std::uint32_t>(overlap(start, full, buffer.count));
    const std::uint64_t offset = length == 0 ? 0 : chunk / header.pieces * buffer.count + start;
    return {buffer.address + offset * arguments.element_bytes, 0, length, false,
            operand.memory == Area::input};
  }
  const RankMemory& memory = arguments.memory[operand.owner];
  const auto turn = static_cast<std::uint32_t>(round.number % header.depth);
  const std::uint32_t slot =
      (turn * (operand.messages_per_round % header.depth) + operand.message) % header.depth;
  const std::uint64_t unit = operand.first + slot * operand.slot_units + part * operand.chunk_units;
  const std::uint64_t offset = unit * tiling.tile_length * arguments.element_bytes;
  if (operand.memory <= Area::far_scratch) {
    std::byte* scratch = (operand.memory == Area::far_scratch ? memory.far : memory.near).scratch;
    return {scratch + round.slice * tiling.slice_bytes + offset, 0, full, operand.wide, false};
  }
  const std::uint64_t in_slots = round.slice * tiling.slice_slot_bytes + offset;
  if (operand.memory == Area::switched) return {memory.switched + in_slots, 0, full, operand.wide};
  if (operand.memory == Area::multicast)
    return {memory.multicast + in_slots, 0, full, false, false, Medium::multicast};
  const std::uint32_t flag =
      epoch + 1 + static_cast<std::uint32_t>(round.number) * header.laps + operand.message / header.depth;
  return {memory.inbox + epoch % 2 * inbox_half_bytes(arguments) + 2 * in_slots,
          std::uint64_t{operand.sender} << 32 | flag,
          full,
          operand.wide,
          false,
          Medium::packets};
}

// What carries `length` elements of a forwarded operand to its receiver.
LOCKSTEP_DEVICE ProxyOp proxy_op_of(const Arguments& arguments, const ProgramOperand& operand,
                                    const Endpoint& slot, std::uint64_t length) {
  const auto receiver = static_cast<std::int32_t>(operand.receiver - 1);
  const std::uint64_t unit_bytes = arguments.tiling.tile_length * arguments.element_bytes;
  const auto scratch_of = [&](std::uint32_t rank) {
    const RankMemory& memory = arguments.memory[rank];
    return reinterpret_cast<std::uint64_t>(
        (operand.memory == Area::far_scratch ? memory.far : memory.near).scratch);
  };
  const std::uint64_t offset = scratch_of(receiver) +
                               (reinterpret_cast<std::uint64_t>(slot.address) - scratch_of(operand.owner)) +
                               operand.receiver_first * unit_bytes - operand.first * unit_bytes;
  return {slot.address, offset, length * arguments.element_bytes * operand.chunk_units, receiver};
}

}  // namespace lockstep::kernels
