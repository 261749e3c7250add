// The binding's settings, all read here. docs/environment.md lists them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/device.h"
#include "lockstep/types.h"

namespace lockstep::nccl {

struct NcclSettings {
  static NcclSettings read();  // An Error names a variable with a bad value.

  Backend backend = Backend::cuda;
  std::chrono::milliseconds timeout = std::chrono::days(7);  // NCCL has none.
  bool reproducible = false;
  bool wide_partials = false;
  std::optional<bool> blocking;    // Overrides every communicator's own choice.
  std::optional<int> most_blocks;  // Likewise.
  bool uses_switch = true;
  bool announce = false;
  bool strict = false;  // The program is held to NCCL's guide, and not to what NCCL happens to accept.

  std::uint32_t handed_over = 0;  // A bit for each Collective; send_recv stands for ncclSend and ncclRecv.
  std::string real_library;
};

inline std::uint32_t bit_of(Collective collective) { return 1U << static_cast<int>(collective); }

// Whether a failure ends the process instead of being returned.
bool exits_on_error();

}  // namespace lockstep::nccl
