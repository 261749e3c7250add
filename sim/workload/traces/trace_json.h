// Reads the JSON of a profiler's trace as a stream, so that its size does not matter.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::workload {

using BlockSource = std::function<std::string_view()>;  // An empty block ends it.

bool looks_like_a_trace(std::string_view first_block);

// An object's members, and those of its "args". A list is kept as text, as in "[[4,2],[]]" or "[float,int]".
class TraceRecord {
 public:
  struct Field {
    std::string key;
    std::string text;
    std::optional<double> number;
  };

  std::string_view text(std::string_view key) const;         // Or "".
  std::optional<double> number(std::string_view key) const;  // Also from a string.

  void clear() { used_ = 0; }
  Field& add(std::string_view key);

 private:
  const Field* find(std::string_view key) const;

  std::vector<Field> fields_;  // Kept from record to record, with their strings' room.
  std::size_t used_ = 0;
};

enum class TraceSection { event, device, job, group };

// Calls `take` for each event, each of "deviceProperties", "distributedInfo" and each of its "pg_config".
// Errors, those of `take` too, name `source` and the line.
void read_trace_json(const BlockSource& blocks, const std::string& source,
                     const std::function<void(TraceSection, const TraceRecord&)>& take);

}  // namespace lockstep::workload
