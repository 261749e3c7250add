// What the drop-in does for the CUDA runtime of `lockstep emulate`, which can't link it: a program may be
// given a real NCCL.
#pragma once

#include <string>

namespace lockstep::nccl {

enum class FailureKind : int {  // As the exit status of the lockstep command.
  fault = 1,
  unavailable = 3,
};

struct Hooks {
  void (*check)(const char* function);  // Reports any communicator that has failed since it was last asked.
  std::string (*describe_latest_calls)();  // A line for each rank.
};

}  // namespace lockstep::nccl
