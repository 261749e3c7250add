// How a rank writes to a peer whose memory it can't map: it leaves the bytes in memory of its own that the
// network reaches, and posts an operation, which its process's proxy carries out. The addresses of such a
// peer's memory mean something only to the proxy.
#pragma once

#include "lockstep/kernels/arguments.h"

namespace lockstep::kernels {

struct ProxyOp {
  const std::byte* source;  // Null: `size` is a flag's new value.
  std::uint64_t offset;
  std::uint64_t size;
  std::int32_t peer;  // The rank itself: the block has posted its last.
};

LOCKSTEP_DEVICE ProxyOp flag_op(int peer, const std::uint32_t* flag, std::uint32_t value) {
  return {nullptr, reinterpret_cast<std::uint64_t>(flag), value, peer};
}

}  // namespace lockstep::kernels
