// One rank's part in a collective or a message, checked and waiting for the other ranks' parts.
#pragma once

#include <memory>
#include <string>

#include "lockstep/communicator.h"
#include "net/this_process.h"

namespace lockstep {

class CommState;
class HostTask;
class Observer;
struct Submission;

struct Operation {
  enum class Kind { collective, send, receive };

  std::string describe() const;

  std::shared_ptr<CommState> comm;
  int rank;
  Kind kind;
  Call call;  // With the fields that do not apply at their defaults. A message has only a type and a count.
  int peer = -1;
  StreamHandle stream = nullptr;

  std::span<const std::byte> input;
  std::span<std::byte> output;
  const void* device_scalar = nullptr;
  std::uint64_t scalar_bits = 0;
  Placement placement = Placement::any;  // `any` if it lacks an input or an output.
  bool reaches_peers = true;             // Whether other GPUs with peer access can touch its buffers.
  bool ignores_registration = false;

  struct Observed {  // The Observer's notes.
    Observer* observer = nullptr;
    SharedAlgorithm algorithm;
    std::uint64_t result = 0;  // Its number in the ResultComparison, if it has one.
    bool is_late = false;
  } observed;

  net::ThreadId thread = net::this_thread_id();
  Submission* submission = nullptr;
  HostTask* task = nullptr;  // On the host, what its thread has yet to do after the launch.
};

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

Call normalized(Call call, int ranks);

// These complete an operation, or throw an Error that names the bad argument.
void attach_buffers(Operation& collective, const Buffers& buffers, int ranks);
void attach_data(Operation& message, const void* data, int ranks);

}  // namespace lockstep
