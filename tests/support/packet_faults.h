// Damage to the packets that this process sends. A test program passes each frame that it intercepts on its
// way to the network through `tamper_with`.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <span>

#include "transport/packet_transport.h"

namespace lockstep::test {

struct PacketFault {
  std::atomic<std::int64_t> packets_before = -1;  // Negative: there is none to come.
  std::atomic<bool> drops = false;
  std::atomic<std::uint64_t> seed = 0;
};
inline PacketFault packet_fault;

// Lets `packets` more leave whole, and flips one bit of the next after its CRC is made. The seed picks the
// bit, in the framing as often as in the payload.
inline void flip_bit_in_transit(std::int64_t packets, std::uint64_t seed) {
  packet_fault.drops = false;
  packet_fault.seed = seed;
  packet_fault.packets_before = packets;
}

// Lets `packets` more leave, and loses the next without a word.
inline void drop_packet_in_transit(std::int64_t packets) {
  packet_fault.drops = true;
  packet_fault.packets_before = packets;
}

constexpr std::size_t framing_bytes = net::frame_prefix_bytes + sizeof(PacketHeader);

// Handshakes and control messages are text or encrypted, so they have no small number in the place of `kind`.
inline bool is_data_packet(std::span<const char> frame) {
  if (frame.size() < framing_bytes) return false;
  std::uint32_t size = 0;
  PacketHeader header;
  std::memcpy(&size, frame.data(), sizeof size);
  std::memcpy(&header, frame.data() + net::frame_prefix_bytes, sizeof header);
  const std::size_t after = frame.size() - net::frame_prefix_bytes;
  return (size == after || size + header.body_bytes == after) &&
         header.kind <= PacketHeader::Kind::put_with_signal;
}

struct Tampering {
  bool drops = false;
  std::optional<std::size_t> changed_byte;
};

inline Tampering tamper_with(std::span<char> frame) {
  if (packet_fault.packets_before < 0 || !is_data_packet(frame) || packet_fault.packets_before-- != 0)
    return {};
  if (packet_fault.drops) return {.drops = true};
  const std::uint64_t mixed = ((packet_fault.seed + 1) * 0x9e3779b97f4a7c15) >> 16;
  const std::size_t bit = mixed % (8 * (packet_fault.seed % 2 == 0 ? framing_bytes : frame.size()));
  frame[bit / 8] = static_cast<char>(frame[bit / 8] ^ (1 << bit % 8));
  return {.changed_byte = bit / 8};
}

}  // namespace lockstep::test
