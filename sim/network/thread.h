// A simulated thread: a fiber, with all the state that a real thread has to itself.
//
// The library polls, and most polls find nothing. So a thread that has only polled may oversleep, as on a
// busy machine, until something happens on its machine: bytes arrive, a GPU moves, or a thread that has
// worked gives way.
#pragma once

#include <optional>

#include "emulator/fibers/fiber.h"
#include "emulator/host_thread.h"
#include "net/this_process.h"
#include "network/event_loop.h"

namespace lockstep::network {

class Cluster;
class Process;

void leave_behind(const void* object);  // Tells a leak checker that it is lost on purpose.

class Thread {
 public:
  // What its owner's handle sees.
  struct Ending {
    bool has_ended = false;
    Thread* joiner = nullptr;
  };

  static Thread* current();  // Null outside the simulation, and in its events.

  Thread(Process& its_process, std::function<void()> body, bool by_user);
  ~Thread();
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  // For the thread itself.
  void block_for(Duration longest);  // Or until `wake`.
  void doze_for(Duration longest);   // It may oversleep.
  void maybe_preempt();
  void obey_faults();  // Stops while its process is paused, and for good if that has ended.

  void wake();
  void stop_dozing();
  void abandon();  // It never runs again, and nothing on its stack is destroyed.
  std::string describe_wait();

  Process& process;
  const bool is_users;
  const std::shared_ptr<Ending> ending = std::make_shared<Ending>();
  bool has_worked = true;     // Since it last blocked.
  bool has_returned = false;  // So that nothing is left on its stack.
  const void* awaited_word = nullptr;

 private:
  // The C++ run-time library's record of the exceptions in flight, as the Itanium ABI lays it out.
  struct Exceptions {
    void* caught = nullptr;
    unsigned uncaught = 0;
  };

  static void enter();
  void run_at(Duration time);
  void resume();
  void suspend();
  void suspend_if_only_asked();  // By `describe_wait`.
  void swap_state();

  Cluster& cluster_;
  std::function<void()> body_;
  emulator::Fiber fiber_{8 << 20};
  ThreadContext context_;
  emulator::HostThread driver_state_;
  Exceptions exceptions_;
  std::optional<EventLoop::Event> next_run_;
  std::optional<Duration> due_;  // While it dozes.
  bool is_listed_ = false;       // Among its machine's dozers.
  std::uint64_t stirs_seen_ = 0;
  int steps_in_turn_ = 0;
  Duration busy_delay_ = 1us;
  std::string* wanted_description_ = nullptr;
};

}  // namespace lockstep::network
