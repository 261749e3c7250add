// What the profiler notes of a collective: in its kernel's or its operator's arguments, or in older traces
// only as the shapes of an event such as "nccl:all_reduce".
#pragma once

#include <compare>

#include "lockstep/types.h"
#include "workload/traces/trace_json.h"

namespace lockstep::workload {

struct CallNote {
  // Nothing for another event, or for a call that moves no data, such as `wait`.
  static std::optional<CallNote> of(const TraceRecord& event);

  std::optional<Collective> collective() const;  // Nothing for a batch of calls, or for an unknown one.
  bool is_sized() const { return input_bytes || output_bytes || collective() == Collective::barrier; }
  std::uint64_t bytes(int ranks) const;  // nccl-tests' size.

  auto operator<=>(const CallNote&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.

  std::string name;
  bool has_details = false;  // It is of the newer kind.
  std::optional<std::uint64_t> input_bytes;
  std::optional<std::uint64_t> output_bytes;
  std::string unknown_type;
  std::string group_name;
  std::string group_description;
  std::string group_ranks;  // A long list has "..." in its middle.
  int group_size = 0;
  int first_rank = -1;
  int rank_stride = -1;
  int peer = -1;
};

}  // namespace lockstep::workload
