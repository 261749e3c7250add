// The events of one rank's PyTorch profiler trace that its timing depends on.
#pragma once

#include <deque>
#include <map>

#include "workload/traces/call_note.h"

namespace lockstep::workload {

inline constexpr std::size_t max_trace_events = 6'000'000;  // That are kept, of all ranks together.

struct ProfileEvent {
  enum class Kind : std::uint8_t {
    work,  // A kernel or a copy. Without a GPU, an operator.
    call,  // A collective's kernel. Without a GPU, its event.
    // The rest are the host's.
    launch,
    copy,
    wait_event,
    stream_sync,
    event_sync,
    device_sync,
    note,
    step,
    optimizer,
  };

  double start_us = 0;
  double end_us = 0;
  std::int64_t correlation = -1;  // Ties a launch to what it launches, and grows from one to the next.
  std::int32_t note = -1;
  std::uint16_t name = 0;
  std::uint16_t lane = 0;  // A stream or a thread.
  Kind kind = Kind::work;
};

// What a wait was for, if the profiler was asked to say.
struct SyncRecord {
  int stream = -1;  // Lanes.
  int awaited_stream = -1;
  std::int64_t recorded_at = -1;  // A correlation.
};

struct Profile {
  // An Error past `room` events.
  static Profile read(const BlockSource& blocks, const std::string& source,
                      std::size_t room = max_trace_events);

  std::string source;
  std::optional<int> rank;
  std::optional<int> world_size;
  std::string gpu;  // Its product name, or "".
  int devices = 0;
  std::map<std::string, std::string> groups;  // The list of ranks, by name.

  bool has_gpu = false;
  std::deque<ProfileEvent> events;           // By start. The first is at 0.
  std::map<std::int64_t, SyncRecord> syncs;  // By the wait's correlation.
  std::vector<CallNote> notes;
  std::vector<std::string> names;
  std::vector<std::string> lanes;
};

}  // namespace lockstep::workload
