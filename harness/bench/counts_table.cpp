#include "harness/bench/counts_table.h"

#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

using emulator::WorkCounts;

constexpr std::pair<const char*, std::uint64_t WorkCounts::*> count_columns[] = {
    {"instructions", &WorkCounts::instructions},
    {"bytes_in_flight", &WorkCounts::bytes_in_flight},
    {"link_hops", &WorkCounts::link_hops},
    {"system_fences", &WorkCounts::system_fences},
    {"blocks", &WorkCounts::blocks},
    {"driver_calls", &WorkCounts::driver_calls}};

}  // namespace

Json counts_to_json(const WorkCounts& counts) {
  Json object = Json::object();
  for (const auto& [key, field] : count_columns) object.set(key, counts.*field);
  return object;
}

std::string counts_heading(std::string_view kind_of_call) {
  std::string text = fmt::format("# Counts, not times, of one {} on the busiest GPU\n# {:>10}  {:>7}",
                                 kind_of_call, "size", "backend");
  for (const auto& [key, field] : count_columns) text += fmt::format("  {}", key);
  return text + "\n";
}

std::string counts_line(std::uint64_t bytes, std::string_view backend, const WorkCounts& counts) {
  std::string text = fmt::format("# {:>10}  {:>7}", bytes, backend);
  for (const auto& [key, field] : count_columns)
    text += fmt::format("  {:>{}}", counts.*field, std::string_view(key).size());
  return text + "\n";
}

}  // namespace lockstep::harness
