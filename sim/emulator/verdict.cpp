#include "emulator/verdict.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "emulator/state.h"
#include "nccl/hooks.h"
#include "vocabulary/environment.h"

// The drop-in sets it, if the program uses that.
extern "C" {
std::atomic<const lockstep::nccl::Hooks*> lockstep_emu_nccl_hooks = nullptr;
}

namespace lockstep::emulator {
namespace {

using nccl::FailureKind;

std::atomic<int> told_code = driver::success;
std::atomic<bool> library_tells = false;

// Never destroyed. The machine's lock guards it.
std::optional<Failure>& first_refusal() {
  static auto* const refusal = new std::optional<Failure>();
  return *refusal;
}

// Only the first process to have a failure shows it. The others give it time to, before their launcher ends
// it.
[[noreturn]] void end_with(const std::string& heading, const Failure& failure, bool is_news) {
  static std::mutex only_one;  // Other threads have the same to say.
  only_one.lock();
  const FailureKind kind =
      failure.code == driver::not_supported ? FailureKind::unavailable : FailureKind::fault;
  const nccl::Hooks* hooks = lockstep_emu_nccl_hooks;
  std::fflush(nullptr);
  if (is_news) {
    dprintf(STDERR_FILENO, "lockstep: %s%s\n%s", heading.c_str(), failure.message.c_str(),
            hooks != nullptr && kind == FailureKind::fault ? hooks->describe_latest_calls().c_str() : "");
  } else {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  _exit(static_cast<int>(kind));
}

// Work starts late here. What a program left on its streams would have run on a GPU, so it is checked too.
void run_what_is_left(State& machine) {
  constexpr int most_idle_steps = 1 << 16;
  Scheduler& scheduler = machine.scheduler;
  if (scheduler.free_running || machine.runner.hosts_waiting > 0) return;
  for (int idle = 0; idle < most_idle_steps;) {
    const std::uint64_t before = scheduler.progress;
    if (!scheduler.step()) return;
    idle = scheduler.progress == before ? idle + 1 : 0;
  }
}

}  // namespace

bool exits_on_failure() { return lockstep::Environment().text("LOCKSTEP_NCCL_EXIT_ON_ERROR") == "1"; }

void tell_failure(const char* function, const Failure& failure) {
  const std::string heading = function == nullptr ? "" : fmt::format("{}: ", function);
  Failure named = failure;
  named.message.insert(0, heading);
  auto held = State::lock();
  State* machine = State::default_machine();
  const bool is_recorded =
      machine != nullptr && machine->scheduler.failure && failure.code != driver::not_initialized;
  const bool is_news = is_recorded ? machine->scheduler.is_failure_news
                                   : machine == nullptr || machine->scheduler.findings.record(named);
  held.unlock();
  if (exits_on_failure()) end_with(heading, failure, is_news);
  std::fprintf(stderr, "lockstep: %s%s\n", heading.c_str(), failure.message.c_str());
}

void tell_failure_once(int code) {
  static std::atomic<bool> is_told = false;
  if (library_tells) return;
  auto held = State::lock();
  const State* machine = State::default_machine();
  if (machine == nullptr || !machine->scheduler.failure || machine->scheduler.failure->code != code) return;
  const Failure failure = *machine->scheduler.failure;
  held.unlock();
  if (exits_on_failure() || !is_told.exchange(true)) tell_failure(nullptr, failure);
}

void leave_failures_to_library() { library_tells = true; }

void note_told(int code) { told_code = code; }

void note_refusal(const Failure& not_emulated) {
  const auto held = State::lock();
  if (!first_refusal()) first_refusal() = not_emulated;
}

void give_verdict() {
  if (!exits_on_failure()) return;
  auto held = State::lock();
  State* machine = State::default_machine();
  if (machine == nullptr) return;
  run_what_is_left(*machine);
  Scheduler& scheduler = machine->scheduler;
  const std::optional<Failure> failure = scheduler.failure ? scheduler.failure : first_refusal();
  if (failure && failure->code != driver::not_initialized) {  // That is a forked child's.
    const bool is_news = scheduler.failure ? scheduler.is_failure_news : scheduler.findings.record(*failure);
    held.unlock();
    end_with("", *failure, is_news && told_code != failure->code);
  }
  if (scheduler.findings.passed_over == 0) return;
  std::fflush(nullptr);
  _exit(static_cast<int>(FailureKind::fault));
}

void check_communicators(const char* function) {
  if (const nccl::Hooks* hooks = lockstep_emu_nccl_hooks) hooks->check(function);
}

}  // namespace lockstep::emulator
