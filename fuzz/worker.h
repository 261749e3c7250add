// Programs are checked in a process of their own, so that a crash or a hang is a finding like any other, and
// so that several emulated machines can run at once.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "fuzz/families/family.h"

namespace lockstep::fuzz {

// Set by Ctrl-C, once stop_on_interrupt() has been called. A second Ctrl-C ends the process.
extern std::atomic<bool> interrupted;
void stop_on_interrupt();

using Check = std::function<Verdict(const Program&, const std::vector<Subject>&)>;

struct WorkerCommand {
  std::vector<std::string> words;     // A program that calls serve_as_worker(), and its arguments.
  std::vector<std::string> settings;  // "NAME=value", on top of this process's environment.
  bool writes_at_exit = false;        // So it is left to end by itself, unless it is stuck.
};

// The worker starts on first use, and anew after each failure, which may have left it in any state. It also
// does once it has grown, since nothing frees the heap of a simulated process that is killed.
Check check_by_worker(const WorkerCommand& command);

// Answers on standard input, a socket, until that is closed.
void serve_as_worker();

std::string own_executable();

}  // namespace lockstep::fuzz
