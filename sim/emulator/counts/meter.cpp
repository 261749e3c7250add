#include "emulator/counts/meter.h"

#include <algorithm>

namespace lockstep::emulator {

WorkCounts Meter::busiest(std::uint64_t driver_calls) const {
  WorkCounts most{.link_hops = longest.hops, .system_fences = longest.fences};
  const std::size_t sharers = std::max<std::size_t>(gpus.size(), 1);
  most.driver_calls = (driver_calls + sharers - 1) / sharers;
  for (const auto& [number, gpu] : gpus) {
    most.instructions = std::max(most.instructions, gpu.instructions);
    most.blocks = std::max(most.blocks, gpu.blocks);
    const auto loop =
        std::ranges::max_element(gpu.loops, {}, [](const auto& entry) { return entry.second.loaded_bytes; });
    if (loop != gpu.loops.end())
      most.bytes_in_flight = std::max(most.bytes_in_flight, loop->second.bytes_in_flight);
  }
  return most;
}

}  // namespace lockstep::emulator
