#include "nccl/settings.h"

#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::nccl {
namespace {

std::uint32_t parse_hand_over(std::string_view list) {
  std::uint32_t bits = 0;
  for (const std::string_view item : split(list, ',')) {
    const Collective collective = parse_collective(item);
    if (has_counts(collective) || collective == Collective::barrier)
      refuse("NCCL has no {}", name(collective));
    bits |= bit_of(collective);
  }
  return bits;
}

}  // namespace

NcclSettings NcclSettings::read() {
  const Environment& environment = net::this_platform().environment();
  NcclSettings result;
  result.backend = environment.parsed("LOCKSTEP_BACKEND", parse_backend).value_or(result.backend);
  if (result.backend == Backend::host) refuse("LOCKSTEP_BACKEND is host; NCCL's calls need cuda, ptx or emu");
  if (const auto milliseconds = environment.number("LOCKSTEP_NCCL_TIMEOUT_MS", 1, INT32_MAX))
    result.timeout = std::chrono::milliseconds(*milliseconds);
  result.reproducible = environment.number("LOCKSTEP_NCCL_REPRODUCIBLE", 0, 1) == 1;
  result.wide_partials = environment.number("LOCKSTEP_NCCL_WIDE_PARTIALS", 0, 1) == 1;
  result.strict = environment.number("LOCKSTEP_NCCL_STRICT", 0, 1) == 1;
  environment.number("LOCKSTEP_NCCL_EXIT_ON_ERROR", 0, 1);  // Only checked here.
  if (const auto blocking = environment.number("NCCL_COMM_BLOCKING", 0, 1)) result.blocking = *blocking == 1;
  result.most_blocks = environment.number("NCCL_MAX_CTAS", 1, INT32_MAX);
  result.uses_switch = environment.number("NCCL_NVLS_ENABLE", 0, 2) != 0;
  result.announce = environment.has("NCCL_DEBUG") && !same_name(environment.text("NCCL_DEBUG"), "none");
  result.handed_over = environment.parsed("LOCKSTEP_NCCL_HAND_OVER", parse_hand_over).value_or(0);
  result.real_library = environment.text("LOCKSTEP_NCCL_LIBRARY");
  if (result.handed_over != 0 && result.real_library.empty())
    refuse(
        "LOCKSTEP_NCCL_HAND_OVER is set, so LOCKSTEP_NCCL_LIBRARY must be the path of NVIDIA's libnccl.so.2");
  return result;
}

bool exits_on_error() {
  return net::this_platform().environment().text("LOCKSTEP_NCCL_EXIT_ON_ERROR") == "1";
}

}  // namespace lockstep::nccl
