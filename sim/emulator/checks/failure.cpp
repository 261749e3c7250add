#include "emulator/checks/failure.h"

#include <fmt/format.h>

namespace lockstep::emulator {

std::string Party::who() const {
  if (block.empty()) return fmt::format("{} on a stream of GPU {}", kernel, gpu);
  const auto coordinates = [](const std::vector<std::uint32_t>& along) {
    return along.size() == 1 ? fmt::to_string(along[0]) : fmt::format("({})", fmt::join(along, ", "));
  };
  return fmt::format("{}GPU {}, block {}, thread {} of {}", rank < 0 ? "" : fmt::format("rank {}, ", rank),
                     gpu, coordinates(block), coordinates(thread), kernel);
}

std::string Party::describe() const {
  return fmt::format("{}{}{}", action.empty() ? "" : action + " by ", who(),
                     source.empty() ? "" : ", at " + source);
}

}  // namespace lockstep::emulator
