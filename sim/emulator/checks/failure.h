#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::emulator {

enum class FindingKind : std::uint8_t {
  race,
  bad_access,
  unwritten,
  shuffle,
  torn_store,
  // A machine can't go on after these.
  deadlock,
  assertion,
  error
};

// A thread, or a stream's operation, that has a part in a finding.
struct Party {
  std::string who() const;       // "GPU 1, block 2, thread (3, 4) of scale"
  std::string describe() const;  // "write by GPU 1, ..., at scale.cu:7"

  std::string action;  // "write"
  int gpu = 0;
  int rank = -1;
  std::string kernel;  // Or "a copy", if there is no block.
  std::vector<std::uint32_t> block, thread;
  std::string source;
};

// Becomes a driver result at the edge of the table.
struct Failure {
  int code;
  std::string message;
  FindingKind kind = FindingKind::error;
  std::vector<Party> parties;
};

template <class... Arguments>
[[noreturn]] void reject(int code, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure{code, fmt::vformat(format, fmt::make_format_args(arguments...))};
}

}  // namespace lockstep::emulator
