#include "network/gpus.h"

#include "emulator/state.h"
#include "network/cluster.h"

namespace lockstep::network {

using emulator::State;

Gpus::Gpus(Cluster& cluster) : cluster_(cluster) {
  if (cluster.config.gpus == 0) return;
  emulator::Config config = cluster.config.gpu_config;
  config.seed = cluster.config.seed;
  config.devices = cluster.config.gpus;
  machine_.emplace(config);
  steps_in_a_turn_ = cluster.loop.random.pick({16, 256, 1024, 1024});
  const auto held = State::lock();
  State::get().runner.is_in_cluster = State::get().scheduler.free_running = true;
}

int Gpus::attach(int machine) {
  const int each = cluster_.config.gpus, first = each * attached_++;
  const auto held = State::lock();
  for (int gpu = 0; gpu < each; ++gpu) {
    if (first > 0) State::get().add_device(0);
    State::get().visible[first + gpu] = machine * each + gpu;
  }
  return first;
}

void Gpus::halt(const Process& process) {
  const auto held = State::lock();
  for (int gpu = 0; gpu < cluster_.config.gpus; ++gpu)
    State::get().scheduler.halt(process.first_device + gpu);
}

std::optional<int> Gpus::device_of(const void* address) const {
  if (!machine_) return std::nullopt;
  const auto held = State::lock();
  const emulator::Allocation* found = State::get().scheduler.arena.find(address);
  return found != nullptr && found->kind == emulator::Allocation::Kind::device ? std::optional(found->device)
                                                                               : std::nullopt;
}

bool Gpus::orders_rdma_writes() const {
  const auto held = State::lock();
  return State::get().orders_rdma_writes();
}

void Gpus::count(emulator::Traffic& traffic, const void* address, std::size_t bytes) const {
  if (!machine_ || bytes == 0) return static_cast<void>(traffic.other_bytes += bytes);
  const auto held = State::lock();
  const emulator::Allocation* found = State::get().scheduler.arena.find(address);
  (found == nullptr                                    ? traffic.other_bytes
   : found->kind == emulator::Allocation::Kind::device ? traffic.gpu_bytes
                                                       : traffic.pinned_bytes) += bytes;
}

std::size_t Gpus::contexts_of(const Process& process) const {
  const auto held = State::lock();
  std::size_t contexts = 0;
  for (int gpu = 0; gpu < cluster_.config.gpus; ++gpu)
    contexts += State::get().context_references[process.first_device + gpu] > 0 ? 1 : 0;
  return contexts;
}

void Gpus::run_at(Duration time) {
  if (next_turn_ && (*next_turn_)->first <= time) return;
  if (next_turn_) cluster_.loop.cancel(*next_turn_);
  next_turn_ = cluster_.loop.at(time, [this] { take_turn(); });
}

void Gpus::stir() {
  if (machine_ && (!next_turn_ || (*next_turn_)->first > cluster_.loop.now + cluster_.habits.wake_jitter))
    run_at(cluster_.loop.now + cluster_.loop.up_to(cluster_.habits.wake_jitter));
}

// Kernels that watch the clock look at it once in each timer slack.
void Gpus::take_turn() {
  next_turn_.reset();
  auto held = State::lock();
  emulator::Scheduler& scheduler = State::get().scheduler;
  if (scheduler.jobs_in_hand() == 0 && !scheduler.failure) return;
  const Duration now = cluster_.loop.now;
  scheduler.now_ns = std::max<std::uint64_t>(scheduler.now_ns, now.count());
  if (now >= next_tick_) {
    next_tick_ = now + cluster_.habits.timer_slack;
    scheduler.pass_time(0);
  }
  const std::pair before(scheduler.progress, scheduler.jobs_in_hand());
  int steps = 0;
  while (steps < steps_in_a_turn_ && scheduler.step()) ++steps;
  cluster_.loop.mix(scheduler.progress);
  if (before != std::pair(scheduler.progress, scheduler.jobs_in_hand())) {
    for (int machine = 0; machine < cluster_.config.machines; ++machine) cluster_.stir(machine);
  }
  for (emulator::Job* job : std::exchange(scheduler.due_host_jobs, {})) {
    scheduler.host_has_seen(*job);
    const auto call = [job] {
      emulator::HostThread::current().runs_host_function = true;
      job->task.host_function(job->task.host_argument);
      const auto lock = State::lock();
      State::get().scheduler.end_host_job(*job);
    };
    cluster_.processes[job->task.device / cluster_.config.gpus].add_thread(call, true)->detach();
  }
  const std::uint64_t idle_until = std::min<std::uint64_t>(scheduler.next_wake_ns(), next_tick_.count());
  run_at(Duration(steps == steps_in_a_turn_ ? scheduler.now_ns : std::max(idle_until, scheduler.now_ns)));
  const bool has_failed = scheduler.failure.has_value();
  held.unlock();
  if (has_failed) cluster_.fail(failure());
}

std::string Gpus::with_key(const std::string& report) const {
  if (report.empty() || attached_ < 2) return report;
  const int each = cluster_.config.gpus;
  return report + (each == 1 ? "\n  GPU p is that of process p"
                             : fmt::format("\n  GPU {}p + i is GPU i of process p", each));
}

std::string Gpus::failure() const { return machine_ ? with_key(machine_->failure()) : ""; }

std::string Gpus::describe_waits() const {
  const auto held = State::lock();
  const std::string report = machine_ ? State::get().scheduler.deadlock().message : "";
  return with_key(report.substr(std::min(report.find('\n'), report.size())));
}

}  // namespace lockstep::network
