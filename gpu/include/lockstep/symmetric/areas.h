// The memory through which kernels talk to each other and to the proxy. Users need none of it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/emulated.h"
#include "lockstep/kernels/proxy_fifo.h"
#include "lockstep/types.h"

namespace lockstep::symmetric {

// For a dissemination barrier. Each flag has one writer, and holds its epoch above a digest of its call.
struct SyncFlags {
  static constexpr int radix = 8;
  static constexpr int rounds = 7;
  static_assert(1 << 3 * rounds >= max_ranks);

  std::uint64_t flags[rounds][radix - 1];
  std::uint32_t epoch;  // Here and not in an argument, so that a graph can be replayed. It may wrap.
};

struct ReduceArea {
  static constexpr int max_members = 1024;

  SyncFlags delivered;
  alignas(16) std::byte staging[32 * max_members];  // For the inputs of members that are not mapped.
};

// A heap begins with an array of these. Areas are only ever reached as members, so each has its own size.
struct alignas(256) TeamArea {
  std::uint32_t serial;
  // Every collective opens in `barrier`, so ranks that call different ones find out. It closes in its own.
  SyncFlags barrier, broadcast, all_gather, all_to_all;
  ReduceArea reduce;
};

// A put, get or atomic that a kernel leaves to the proxy.
struct RmaOp {
  enum class Kind : std::uint8_t { put, get, update };
  static constexpr std::uint64_t in_payload = ~std::uint64_t{0};
  static constexpr std::uint64_t payload_bytes = 16 << 10;
  static constexpr std::uint64_t referred_bytes = 256 << 10;  // The most in one with a `local` side.

  Kind kind;
  std::int32_t peer;
  std::uint64_t offset;  // In the peer's heap.
  std::uint64_t bytes;
  std::uint64_t local = in_payload;  // Or the offset of this rank's side in its own heap.
  kernels::Update change = {};
  bool fetches = false;
};

// It is complete once it is done at its target too.
struct RmaRequest {
  std::uint64_t vacated;  // One more than its ticket, once the kernel has taken what answer it wanted.
  RmaOp header;
  alignas(64) std::byte payload[RmaOp::payload_bytes];  // What is put, or the answer.
};

struct RmaFifo : kernels::ProxyFifo<RmaRequest, std::uint64_t, 64> {
  std::uint32_t has_halted;  // After an abort: the proxy has made its last access to the rank's heap.
};

}  // namespace lockstep::symmetric
