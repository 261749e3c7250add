// The cluster's clock, what is due on it, and the record of what has happened.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "emulator/random.h"
#include "net/platform.h"

namespace lockstep::network {

using net::Duration;
using namespace std::chrono_literals;

class EventLoop {
 public:
  using Queue = std::multimap<Duration, std::function<void()>>;
  using Event = Queue::iterator;

  EventLoop(std::uint64_t seed, bool keeps_trace) : random(seed), keeps_trace_(keeps_trace) {}

  Event at(Duration time, std::function<void()> action) { return queue_.emplace(time, std::move(action)); }
  Event after(Duration delay, std::function<void()> action) { return at(now + delay, std::move(action)); }
  void cancel(Event event) { queue_.erase(event); }

  bool run_next() {
    if (queue_.empty()) return false;
    auto next = queue_.extract(queue_.begin());
    now = std::max(now, next.key());
    next.mapped()();
    return true;
  }

  Duration up_to(Duration most) { return Duration(random.next() % (most.count() + 1)); }

  void mix(std::uint64_t word) { digest = emulator::Random(digest ^ word).next() + now.count(); }
  template <class... Numbers>
  void note(int process, const char* event, Numbers... numbers) {
    (mix(process), ..., mix(numbers));
    if (!keeps_trace_) return;
    trace += fmt::format("{:12.6f} process {}: {}\n", std::chrono::duration<double>(now).count(), process,
                         fmt::format(fmt::runtime(event), numbers...));
  }

  Duration now{};
  emulator::Random random;
  std::uint64_t digest = 0;
  std::string trace;

 private:
  Queue queue_;
  bool keeps_trace_;
};

}  // namespace lockstep::network
