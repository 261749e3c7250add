// Buffers that a rank registers by itself, as with ncclCommRegister.
#pragma once

#include <memory>
#include <span>

#include "lockstep/communicator.h"

#pragma GCC visibility push(default)
namespace lockstep {

// A large collective skips scratch if every rank's buffers lie in registrations of its own, at any offsets.
// To find out, a rank with such buffers waits on the host for the others to make the call;
// docs/distributed.md has the rules. It must outlive those calls, and its copies share it.
class LocalRegistration {
 public:
  static constexpr std::size_t usual_least_bytes = 1 << 20;

  // A call counts as large if one of its buffers has `least_bytes`. Memory that is not from cudaMalloc or
  // cuMemAlloc on the rank's GPU stays ordinary. Other processes keep it mapped until they have destroyed the
  // registrations that they used with it, and only then may it be freed; a Memory sees to that itself.
  LocalRegistration(const Communicator& rank, std::span<std::byte> own,
                    std::size_t least_bytes = usual_least_bytes);

  // For bindings that pass over a buffer: logs the warning that memory which stays ordinary gets.
  static void decline(const Communicator& rank, std::string_view cause);

 private:
  std::shared_ptr<void> state_;
};

}  // namespace lockstep
#pragma GCC visibility pop
