// The rules of NCCL's guide that LOCKSTEP_NCCL_STRICT adds, and that NCCL itself may let a program break.
#pragma once

#include <memory>
#include <span>

#include "nccl/call_info.h"

namespace lockstep::nccl {

// One group, and the thread that made it.
struct Caller {
  static Caller next();

  std::uint64_t thread;
  std::uint64_t group;
};

// One rank's checks. For one thread at a time.
class Strictness {
 public:
  explicit Strictness(const Communicator& ours);  // Throws if any two ranks are on one GPU.

  // A call may block until its partners have been made, so a thread can make two of them only in one group.
  // Otherwise this aborts the communicator, and throws.
  void require_group(std::span<const CallInfo> infos, const Caller& caller);

  // Ranks must launch on their communicators in one order, so a GPU may finish each launch before the next.
  // Here the work of all its communicators waits for earlier sends, which in turn wait for their receives.
  void follow_sends(StreamHandle stream) const;
  void note_sends(std::span<const CallInfo> infos, StreamHandle stream) const;

 private:
  struct OpenCalls;
  struct LastSend;

  const Communicator& ours_;
  std::shared_ptr<OpenCalls> open_calls_;  // Of all the communicator's ranks in this process.
  std::shared_ptr<LastSend> last_send_;    // Of all communicators on this GPU.
};

}  // namespace lockstep::nccl
