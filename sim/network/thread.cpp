#include "network/thread.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstring>

#include "emulator/fibers/source_lines.h"
#include "network/cluster.h"
#include "vocabulary/text.h"

namespace lockstep::network {
namespace {

constexpr int most_steps_in_a_turn = 1000;

thread_local Thread* running = nullptr;

// "lockstep::Proxy::flush()" gives "Proxy::flush". The machinery of waiting gives "".
std::string short_name(std::string_view function) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  std::string name(function);
  if (const std::size_t at = name.find(anonymous); at != name.npos) name.erase(at, anonymous.size());
  name.erase(std::min({name.find_first_of("(<["), name.size()}));
  name.erase(0, name.rfind(' ') + 1);
  for (const char* dull :
       {"std::", "lockstep::network::", "lockstep::net::", "lockstep::emulator::", "make_fcontext"}) {
    if (name.starts_with(dull)) return "";
  }
  return name.starts_with("lockstep::") ? name.substr(10) : name;
}

}  // namespace

Thread* Thread::current() { return running; }

Thread::Thread(Process& its_process, std::function<void()> body, bool by_user)
    : process(its_process), is_users(by_user), cluster_(its_process.cluster), body_(std::move(body)) {
  context_ = {.platform = &process, .id = ++cluster_.threads_started};
  driver_state_.process = &process;
  fiber_.restart(enter);
  wake();
}

void Thread::enter() {
  Thread& self = *running;
  self.suspend_if_only_asked();
  try {
    self.body_();
    self.body_ = nullptr;
  } catch (const std::exception& error) {
    self.cluster_.fail(
        fmt::format("process {} ended with an exception: {}", self.process.number, error.what()));
  } catch (...) {
    self.cluster_.fail(fmt::format("process {} ended with an exception", self.process.number));
  }
  self.cluster_.stir(self.process.machine);
  self.cluster_.gpus.stir();
  if (self.ending->joiner != nullptr) self.ending->joiner->wake();
  self.has_returned = true;
  self.process.remove(self);
  self.fiber_.suspend();
}

void Thread::run_at(Duration time) {
  if (next_run_ && (*next_run_)->first <= time) return;
  if (next_run_) cluster_.loop.cancel(*next_run_);
  next_run_ = cluster_.loop.at(time, [this] {
    next_run_.reset();
    due_.reset();
    process.paused_until > cluster_.loop.now ? run_at(process.paused_until) : resume();
  });
}

void Thread::wake() {
  if (running != this && !ending->has_ended)
    run_at(cluster_.loop.now + cluster_.loop.up_to(cluster_.habits.wake_jitter));
}

void Thread::stop_dozing() {
  if (const std::optional<Duration> due = std::exchange(due_, std::nullopt))
    run_at(std::max(*due, cluster_.loop.now) + cluster_.loop.up_to(cluster_.habits.wake_jitter));
  is_listed_ = false;
}

void Thread::swap_state() {
  std::swap(context_, thread_context());
  std::swap(exceptions_, *reinterpret_cast<Exceptions*>(abi::__cxa_get_globals()));
}

void Thread::resume() {
  cluster_.loop.mix(process.number);
  running = this;
  emulator::HostThread::simulated = &driver_state_;
  swap_state();
  fiber_.resume();
  swap_state();
  emulator::HostThread::simulated = nullptr;
  running = nullptr;
}

void Thread::suspend_if_only_asked() {
  for (; wanted_description_ != nullptr; fiber_.suspend()) {
    std::vector<std::string> names;
    for (const std::string& function : emulator::calling_functions()) {
      const std::string name = short_name(function);
      if (!name.empty() && names.size() < 5 && (names.empty() || names.back() != name)) names.push_back(name);
    }
    *std::exchange(wanted_description_, nullptr) = names.empty() ? "its own code" : join(names, ", from ");
  }
}

void Thread::suspend() {
  const int error = errno;
  fiber_.suspend();
  suspend_if_only_asked();
  steps_in_turn_ = 0;
  errno = error;
}

std::string Thread::describe_wait() {
  std::string text;
  wanted_description_ = &text;
  resume();
  return text;
}

void Thread::block_for(Duration longest) {
  if (std::exchange(has_worked, false)) {
    cluster_.stir(process.machine);
    cluster_.gpus.stir();
  }
  run_at(cluster_.loop.now + longest + cluster_.loop.up_to(cluster_.habits.wake_jitter));
  suspend();
  stirs_seen_ = cluster_.hosts[process.machine].stirs;
  busy_delay_ = 1us;
}

// What happened while it was preempted may have come after its poll.
void Thread::doze_for(Duration longest) {
  Host& host = cluster_.hosts[process.machine];
  if (has_worked || stirs_seen_ != host.stirs) return block_for(longest);
  due_ = cluster_.loop.now + longest;
  if (!std::exchange(is_listed_, true)) host.dozers.push_back(this);
  block_for(longest + cluster_.habits.timer_slack);
}

// A thread that spins without giving way loses its core for ever longer, so that time passes.
void Thread::maybe_preempt() {
  EventLoop& loop = cluster_.loop;
  const bool is_spinning = ++steps_in_turn_ > most_steps_in_a_turn;
  if (!is_spinning && !loop.random.one_in(cluster_.habits.preemption_odds)) return;
  if (is_spinning || loop.random.one_in(most_steps_in_a_turn / 8)) {
    busy_delay_ = has_worked ? 1us : std::min(2 * busy_delay_, cluster_.habits.timer_slack);
    if (std::exchange(has_worked, false)) cluster_.stir(process.machine), cluster_.gpus.stir();
  }
  run_at(loop.now + busy_delay_ + loop.up_to(cluster_.habits.wake_jitter));
  suspend();
}

void Thread::obey_faults() {
  if (ending->has_ended) fiber_.suspend();
  if (process.paused_until > cluster_.loop.now) block_for(0s);
}

void Thread::abandon() {
  ending->has_ended = true;
  if (next_run_) cluster_.loop.cancel(*std::exchange(next_run_, std::nullopt));
  if (is_listed_) std::erase(cluster_.hosts[process.machine].dozers, this);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's, if the program has it.
extern "C" [[gnu::weak]] void __lsan_ignore_object(const void* object);

void leave_behind(const void* object) {
  if (__lsan_ignore_object != nullptr) __lsan_ignore_object(object);
}

// What an abandoned stack points to is lost on purpose, so a leak checker gets a copy of it.
Thread::~Thread() {
  if (has_returned) return;
  if (!is_users)
    leave_behind(new (std::nothrow) std::function(std::move(body_)));  // It may own the library's objects.
  if (__lsan_ignore_object == nullptr) return;
  const std::span<const std::byte> stack = fiber_.used_stack();
  auto* copy = new (std::nothrow) std::byte[stack.size() + sizeof context_ + sizeof exceptions_];
  if (copy == nullptr) return;
  std::memcpy(copy, stack.data(), stack.size());
  std::memcpy(copy + stack.size(), &context_, sizeof context_);
  std::memcpy(copy + stack.size() + sizeof context_, &exceptions_, sizeof exceptions_);
  leave_behind(copy);
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace lockstep::network
