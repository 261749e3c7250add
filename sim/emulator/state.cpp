#include "emulator/state.h"

#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <functional>
#include <utility>

#include "vocabulary/fail.h"

namespace lockstep::emulator {
namespace {

// The default one is never destroyed, since users' destructors may call the driver while the process exits.
State* default_state = nullptr;
State* scoped = nullptr;
thread_local int default_machine_scopes = 0;

std::mutex& machine_mutex() {
  static auto* const mutex = new std::mutex();
  return *mutex;
}
std::atomic<int> threads_at_the_lock = 0;

void destroy(State*& state, std::unique_lock<std::mutex>& held) {
  state->runner.stop(held);
  delete std::exchange(state, nullptr);
}

bool all_done(const Jobs& jobs) {
  return std::all_of(jobs.begin(), jobs.end(), [](const std::shared_ptr<Job>& job) { return job->done; });
}

// The folder has a link for each thread, and two more.
std::size_t host_threads() {
  struct stat status {};
  return stat("/proc/self/task", &status) == 0 && status.st_nlink > 2 ? status.st_nlink - 2 : SIZE_MAX;
}

void validate(const Config& config) {
  const auto require = [](const char* field, int value, int least, int most) {
    if (value < least || value > most)
      refuse("the emulator's {} is {}; it must be from {} to {}", field, value, least, most);
  };
  require("devices", config.devices, 1, max_devices);
  require("multiprocessors", config.shape.multiprocessors, 0, 1024);
  require("blocks_per_multiprocessor", config.shape.blocks_per_multiprocessor, 0, 64);
  require("threads_per_block", config.shape.threads_per_block, 0, 1024);
  require("least_resident_blocks", config.least_resident_blocks, 0, 1 << 16);
  require("hardware_queues", config.hardware_queues, 1, 32);
  const Shape& shape = config.shape;
  if (GpuModel::find(config.gpu) != nullptr &&
      shape.multiprocessors + shape.blocks_per_multiprocessor + shape.threads_per_block != 0)
    refuse("the emulator takes a GPU model or a shape, and was given both");
}

}  // namespace

std::unique_lock<std::mutex> State::lock() {
  std::unique_lock held(machine_mutex(), std::try_to_lock);
  if (held) return held;
  ++threads_at_the_lock;
  held.lock();
  --threads_at_the_lock;
  return held;
}

bool State::lock_is_wanted() { return threads_at_the_lock > 0; }

void State::watch_forks() {
  const auto in_child = [] {
    threads_at_the_lock = 0;
    for (State* state : {default_state, scoped}) {
      if (state != nullptr) state->runner.after_fork();
    }
    machine_mutex().unlock();
  };
  [[maybe_unused]] static const int once =
      pthread_atfork([] { lock().release(); }, [] { machine_mutex().unlock(); }, in_child);
}

std::uintptr_t State::next_handle() {
  static std::uintptr_t last = 0;
  return last += 16;
}

OnDefaultMachine::OnDefaultMachine() { ++default_machine_scopes; }
OnDefaultMachine::~OnDefaultMachine() { --default_machine_scopes; }

State& State::get() {
  if (scoped != nullptr && default_machine_scopes == 0) return *scoped;
  if (default_state == nullptr) default_state = new State(Environment::read());
  if (default_machine_scopes > 0)
    default_state->serves_libcuda = default_state->scheduler.records_failure = true;
  return *default_state;
}

State* State::default_machine() { return default_state; }

State::State(const Environment& environment)
    : config(environment.config),
      loads_eagerly(environment.loads_eagerly),
      scheduler(config, environment.policy),
      streams(scheduler),
      runner(scheduler, config) {
  for (int device = 0; device < config.devices; ++device)
    add_device(device < std::ssize(environment.visible) ? environment.visible[device] : device);
  scheduler.races.allows_fresh_reads = environment.allows_fresh_reads;
}

void State::add_device(int host_gpu) {
  visible.push_back(host_gpu);
  scheduler.add_device();
  streams.add_device();
  contexts.push_back(new_handle<driver::Context>());
  context_references.push_back(0);
}

bool State::is_used_in_cluster(const void* memory) const {
  return std::any_of(used_in_cluster.lower_bound({memory, 0}), used_in_cluster.lower_bound({memory, INT_MAX}),
                     [&](const auto& use) { return !scheduler.is_halted(use.second); });
}

void State::require_healthy() {
  if (!scheduler.failure) return;
  runner.has_returned_failure = true;
  throw Failure(*scheduler.failure);
}

// While nothing can move, the device's clock follows the host's, so that kernels' deadlines pass.
void State::idle(std::chrono::steady_clock::time_point now) {
  if (std::exchange(seen_progress_, scheduler.progress) != scheduler.progress) idle_since_ = last_idle_ = now;
  if (now - idle_since_ > config.timeout) return scheduler.declare_deadlock();
  scheduler.pass_time(std::chrono::nanoseconds(now - std::exchange(last_idle_, now)).count());
}

void State::run_until_done(const Jobs& jobs, std::unique_lock<std::mutex>& held, bool host_learns) {
  if (SimulatedHost* host = HostThread::current().process) {
    for (bool has_waited = false; !all_done(jobs) && !scheduler.failure; has_waited = true) {
      held.unlock();
      host->await_gpus(has_waited);
      held.lock();
    }
  }
  const auto wait = waits_.insert(waits_.end(), &jobs);
  ++runner.hosts_waiting;
  for (std::size_t next = 0; next < jobs.size() && !scheduler.failure;) {
    if (jobs[next]->done) {
      if (host_learns) scheduler.host_has_seen(*jobs[next]);
      ++next;
    } else if (runner.is_needed()) {
      runner.await_news(held);
    } else if (!scheduler.step()) {
      if (std::none_of(waits_.begin(), waits_.end(), [](const Jobs* it) { return all_done(*it); }) &&
          host_threads() == waits_.size() + runner.idle_threads()) {
        scheduler.declare_deadlock();
        continue;
      }
      moved_.notify_all();
      moved_.wait_for(held, std::chrono::milliseconds(1));
      if (runner.is_needed()) continue;
      while (!all_done(jobs) && scheduler.step()) continue;
      if (!all_done(jobs)) idle(std::chrono::steady_clock::now());
    }
  }
  waits_.erase(wait);
  --runner.hosts_waiting;
  moved_.notify_all();
}

void State::wait_for(const Jobs& jobs, std::unique_lock<std::mutex>& held) {
  run_until_done(jobs, held, true);
  require_healthy();
}

void State::stall(const Jobs& jobs, std::unique_lock<std::mutex>& held, const char* in_order_to) {
  require_healthy();
  run_until_done(jobs, held, false);
  if (scheduler.failure && scheduler.failure->code == driver::launch_timeout)
    scheduler.failure->message += fmt::format("\n  the host waits for the GPU, in order to {}", in_order_to);
  require_healthy();
}

bool State::poll(const Jobs& jobs) {
  std::uint32_t steps = runner.is_needed() || runner.is_in_cluster ? 0 : scheduler.random.below(256);
  for (; steps > 0 && !all_done(jobs); --steps) {
    if (scheduler.step()) continue;
    if (!scheduler.failure) idle(std::chrono::steady_clock::now());
    break;
  }
  require_healthy();
  if (!all_done(jobs)) {
    runner.was_polled = true;
    return false;
  }
  for (const std::shared_ptr<Job>& job : jobs) scheduler.host_has_seen(*job);
  return true;
}

void State::synchronize_device(int device, std::unique_lock<std::mutex>& held) {
  wait_for(scheduler.unfinished_jobs(device), held);
  scheduler.host_has_seen_all(device);
}

// Like the driver, it first waits for one GPU, but for no other.
void State::free(Allocation allocation, int after_device, std::unique_lock<std::mutex>& held) {
  try {
    if (!scheduler.failure) synchronize_device(after_device, held);
  } catch (const Failure&) {  // Thrown again below, once the memory is gone.
  }
  scheduler.release(allocation);
  require_healthy();
}

Machine::Machine(const Config& config) {
  validate(config);
  auto held = State::lock();
  const bool replaces_default = default_state != nullptr && !default_state->serves_libcuda;
  const auto is_in_use = [](const State& state) {
    return std::any_of(state.context_references.begin(), state.context_references.end(), std::identity());
  };
  if (scoped != nullptr || (replaces_default && is_in_use(*default_state)))
    refuse("another emulated machine is in use; destroy it, and its Devices, first");
  if (replaces_default) destroy(default_state, held);
  try {
    scoped = new State({config});
  } catch (const Failure& why) {
    fail(ErrorCode::unavailable, "{}", why.message);
  }
}

Machine::~Machine() {
  auto held = State::lock();
  destroy(scoped, held);
}

Shape Machine::shape() const {
  const auto held = State::lock();
  return scoped->scheduler.shape;
}

std::string Machine::failure() const {
  const auto held = State::lock();
  return scoped->scheduler.failure ? scoped->scheduler.failure->message : "";
}

Counters Machine::counters() const {
  const auto held = State::lock();
  Counters counters = scoped->scheduler.counters;
  counters.allocations = scoped->scheduler.arena.allocations();
  counters.allocated_bytes = scoped->scheduler.arena.allocated_bytes();
  counters.detector_bytes = scoped->scheduler.races.bytes() + scoped->scheduler.ordering.bytes();
  counters.handles = scoped->streams.created.size() - scoped->streams.per_thread.size() +
                     scoped->events.size() + scoped->streams.graphs.size() + scoped->modules.size();
  for (const int references : scoped->context_references) counters.handles += references;
  return counters;
}

}  // namespace lockstep::emulator
