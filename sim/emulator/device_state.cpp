#include "emulator/device_state.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::emulator {
namespace {

constexpr std::uint32_t whole_multiprocessor = 720720;  // Most small numbers divide it.

std::uint32_t share_of(const Task& kernel) { return whole_multiprocessor / kernel.resident_blocks; }

}  // namespace

DeviceState::DeviceState(int multiprocessors, int hardware_queues)
    : queues(hardware_queues), room_(multiprocessors, whole_multiprocessor) {}

bool DeviceState::holds_whole(const Task& kernel) const {
  std::uint64_t blocks = 0;
  for (const std::uint32_t room : room_) blocks += room / share_of(kernel);
  return blocks >= kernel.grid.volume();
}

std::optional<std::uint32_t> DeviceState::place(const Task& kernel) {
  const std::uint32_t share = share_of(kernel);
  for (std::size_t tried = 0; tried < room_.size(); ++tried) {
    const std::uint32_t multiprocessor = next_;
    if (++next_ == room_.size()) next_ = 0;
    if (room_[multiprocessor] < share) continue;
    room_[multiprocessor] -= share;
    return multiprocessor;
  }
  return std::nullopt;
}

void DeviceState::vacate(std::uint32_t multiprocessor, const Task& kernel) {
  room_[multiprocessor] += share_of(kernel);
}

std::string DeviceState::describe_waiting() const {
  std::string text;
  for (const Job* job : launching) {
    const Task& task = job->task;
    text += fmt::format("\n  {} of the {} blocks of {} can't start until others leave GPU {}",
                        task.grid.volume() - job->blocks_started, task.grid.volume(), task.kernel->name,
                        task.device);
  }
  for (const std::deque<Job*>& queue : queues) {
    if (queue.empty()) continue;
    const auto held = std::find_if(queue.begin() + 1, queue.end(),
                                   [](const Job* job) { return job->unfinished_before == 1; });
    if (held == queue.end()) continue;
    const Task& task = (*held)->task;
    text += fmt::format(
        "\n  {} could start on GPU {}, but is behind another stream's work in one of its {} hardware queues",
        task.kernel ? task.kernel->name : "work", task.device, queues.size());
  }
  return text;
}

}  // namespace lockstep::emulator
