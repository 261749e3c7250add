#include "net/wait.h"

#include <algorithm>

namespace lockstep::net {

// To sleep and be woken takes longer than a small call does. Yielding also lets ranks outnumber cores.
std::optional<WaitResult> Backoff::pause(Poll found) {
  using namespace std::chrono_literals;
  constexpr int turns_before_sleeping = 100;
  if (found == Poll::moved || (wait_.side_work != nullptr && wait_.side_work->advance())) {
    last_move_.reset();
    idle_turns_ = 0;
    if (wait_.stop != nullptr && wait_.stop->should_stop(false)) return WaitResult::stopped;
    return std::nullopt;
  }
  const Time now = wait_.platform.now();
  if (!last_move_) last_move_ = last_work_ = now;
  const Duration waited = now - *last_move_;
  if (wait_.stop != nullptr && wait_.stop->should_stop(waited > 1ms)) return WaitResult::stopped;
  if (waited >= wait_.timeout) return WaitResult::timed_out;

  const Duration quiet = now - last_work_;
  const Duration nap =
      std::min({std::max<Duration>(quiet / 4, 50us), wait_.longest_sleep, wait_.timeout - waited});
  if (found == Poll::busy) {
    last_work_ = now;
    idle_turns_ = 0;
  } else if (idle_turns_ < turns_before_sleeping || (wait_.bell == nullptr && quiet < 20ms)) {
    wait_.platform.yield(idle_turns_++ == 0 ? Platform::Since::worked : Platform::Since::polled);
  } else if (wait_.bell != nullptr) {
    wait_.bell->sleep(nap, rings_seen_);
  } else {
    Doorbell(wait_.platform).sleep(nap, 0);
  }
  if (wait_.bell != nullptr) rings_seen_ = wait_.bell->rings();
  return std::nullopt;
}

}  // namespace lockstep::net
