// A training step as tasks that wait for each other, and the engine that times them while they share links.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::workload {

inline constexpr std::size_t max_tasks = 20'000'000;

// The first four are the kinds of parallelism. `idle` is the host's work, or a late start.
enum class Activity : std::uint8_t { tp, pp, dp, ep, compute, idle };
inline constexpr std::size_t parallelisms = 4;
std::string_view name(Activity activity);

using TaskId = std::int32_t;
inline constexpr TaskId no_task = -1;

struct Task {
  double duration_us = 0;  // Unless it has a transfer.
  float delay_us = 0;      // From the end of the last task that it waits for.
  std::int32_t transfer = -1;
  std::uint32_t label = 0;  // One with label 0 is not shown.
  std::uint16_t track = 0;
  Activity activity = Activity::idle;
};

// A stream of a GPU.
struct Track {
  int rank;
  int stage;
  std::string name;
  bool is_shared = false;  // It stands for the same stream of all data-parallel ranks.
};

// What a collective or a message takes, and needs of the links that other transfers may want.
struct Transfer {
  struct Load {
    std::int32_t link;
    float share;  // Of the link's time, while the transfer goes at full speed.
  };

  double duration_us = 0;
  // The shares are those of all groups that make this call together, so transfers of one phase don't add up.
  int phase = 0;
  std::vector<Load> loads;
};

class TaskGraph {
 public:
  // An Error past the limits.
  TaskId add(const Task& task);
  std::uint16_t add_track(Track track);
  std::uint32_t label(std::string_view text);

  void order(TaskId first, TaskId then) {
    if (first != no_task) edges.emplace_back(first, then);
  }

  std::vector<Task> tasks;
  std::vector<std::pair<TaskId, TaskId>> edges;
  std::vector<Track> tracks;
  std::vector<std::string> labels = {""};

 private:
  std::map<std::string, std::uint32_t, std::less<>> label_numbers_;
};

struct TaskTime {
  double start_us = 0;
  double end_us = 0;
  TaskId cause = no_task;    // The last that it waited for.
  std::int32_t pending = 0;  // The engine's count of those that it still does.
};

// Where the shares of a link add up to more than 1, all that use it slow down by that factor. An Error if
// tasks wait for each other in a circle.
std::vector<TaskTime> time_tasks(const TaskGraph& graph, std::span<const Transfer> transfers);

}  // namespace lockstep::workload
