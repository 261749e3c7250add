// One collective call, send or receive, as the program gave it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/communicator.h"
#include "nccl/abi.h"

namespace lockstep::nccl {

struct Premultiplier {
  DataType type;
  const void* device_scalar = nullptr;
  std::uint64_t host_bits = 0;  // If there is no device scalar.

  const void* address() const { return device_scalar != nullptr ? device_scalar : &host_bits; }
};

struct CallInfo {
  bool is_message() const { return collective == Collective::send_recv; }
  std::size_t block_bytes() const;
  Call call() const;
  Call call_in_bytes() const;  // As NCCL's ranks must agree on it: the type counts only in a reduction.
  bool has_symmetric_kernel() const;  // In NCCL. Only then must offsets in windows be the same on all ranks.
  void validate(int ranks) const;
  std::string describe() const;  // "ncclReduce of 4 f32, sum, root 1"

  const char* function = "";
  Collective collective = Collective::all_reduce;  // send_recv: a send or a receive.
  const void* input = nullptr;
  void* output = nullptr;
  std::size_t count = 0;
  DataType type = DataType::f32;
  CudaStream stream = nullptr;
  Reducer reducer = Reducer::sum;
  int root = 0;  // Of a message: the peer.
  bool receives = false;
  std::optional<Premultiplier> premultiplier;  // A copy, since the operator may be destroyed in the group.
};

Type type_of(DataType type);

}  // namespace lockstep::nccl
