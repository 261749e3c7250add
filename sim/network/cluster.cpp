#include "network/cluster.h"

#include <algorithm>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::network {
namespace {

using emulator::Fault;

constexpr int most_machines = 4096;
constexpr int most_processes = 8192;  // The stacks of their threads take two mappings each.

const emulator::ClusterConfig& validated(const emulator::ClusterConfig& config) {
  if (config.machines < 1 || config.machines > most_machines)
    refuse("machines is {}; a simulated cluster has 1 to {}", config.machines, most_machines);
  if (config.gpus < 0 || config.gpus > 64) refuse("gpus is {}; a simulated machine has 0 to 64", config.gpus);
  if (config.time_limit <= 0s ||
      config.time_limit > std::chrono::duration_cast<std::chrono::seconds>(net::forever))
    refuse("time_limit is {} s; it must be above 0, and at most ten years", config.time_limit.count());
  if (config.gpu_direct && !config.rdma) refuse("gpu_direct needs rdma");
  if (config.rdma && !Rdma::is_built) fail(ErrorCode::unavailable, "rdma needs a build with UCX's headers");
  return config;
}

}  // namespace

Habits::Habits(emulator::Random& random)
    : latency(random.pick<Duration>({5us, 50us, 50us, 500us})),
      wake_jitter(random.pick<Duration>({1us, 10us, 100us, 300us})),
      timer_slack(random.pick<Duration>({5ms, 20ms, 20ms, 20ms})),
      preemption_odds(random.pick({0U, 256U, 64U, 8U})),
      window_bytes(random.pick<std::size_t>({4 << 10, 64 << 10, 4 << 20, 4 << 20})),
      eager_bytes(random.pick<std::size_t>({0, 256, 8 << 10})),
      cores(random.pick({1, 64})),
      can_read_processes(!random.one_in(3)) {}

Cluster::Cluster(const emulator::ClusterConfig& its_config)
    : config(validated(its_config)),
      loop(config.seed, config.keeps_trace),
      habits(loop.random),
      hosts(config.machines) {
  for (Host& host : hosts) host.clock_offset = 1h + loop.up_to(1h);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory, and then no later step is sound.
Cluster::~Cluster() {
  for (Process& process : processes) process.end(emulator::ProcessStatus::State::killed);
}

int Cluster::start(int machine, std::function<void()> main,
                   const emulator::SimulatedCluster::Variables& variables) {
  if (machine < 0 || machine >= config.machines)
    refuse("machine is {}; the cluster has machines 0 to {}", machine, config.machines - 1);
  if (hosts[machine].is_down) refuse("machine {} has crashed, so no process can start on it", machine);
  if (processes.size() == most_processes)
    refuse("a simulated cluster has at most {} processes", most_processes);
  if (!main) refuse("main is empty");
  Process& process = processes.emplace_back(*this, static_cast<int>(processes.size()), machine, variables);
  ++running_processes;
  process.begin(std::move(main));
  return process.number;
}

bool Cluster::carries(int from, int to) const {
  if (hosts[from].is_down || hosts[to].is_down) return false;
  return from == to || std::ranges::none_of(cuts_, [&](const Cut& it) {
           return (it.from[from] && it.to[to]) || (!it.is_one_way && it.from[to] && it.to[from]);
         });
}

Duration Cluster::latency(const Process& sender, int to_machine) {
  const Duration usual = sender.machine == to_machine ? 2us : habits.latency;
  return usual / 2 + loop.up_to(usual / 2) + (sender.delay > 0s ? loop.up_to(sender.delay) : 0s);
}

void Cluster::stir(int machine) {
  Host& host = hosts[machine];
  ++host.stirs;
  for (Thread* thread : host.dozers) thread->stop_dozing();
  host.dozers.clear();
}

Fault Cluster::checked(Fault fault) const {
  if (fault.process < 0 || fault.process >= std::ssize(processes))
    refuse("there is no process {}: {} have been started", fault.process, processes.size());
  if (fault.kind < Fault::Kind::kill || fault.kind > Fault::Kind::failed_allocation)
    refuse("the fault's kind is {}, which is none of Fault::Kind", static_cast<int>(fault.kind));
  if (fault.duration < 0s) refuse("the fault's duration is below 0");
  if (fault.kind == Fault::Kind::delay &&
      fault.duration > std::chrono::duration_cast<std::chrono::microseconds>(net::forever))
    refuse("a delay needs a duration");
  for (const std::vector<int>* side : {&fault.from, &fault.to}) {
    for (const int machine : *side) {
      if (machine < 0 || machine >= config.machines)
        refuse("the fault names machine {}; the cluster has 0 to {}", machine, config.machines - 1);
    }
  }
  if (fault.from.empty() && fault.to.empty()) fault.from = {processes[fault.process].machine};
  std::vector<int>& rest = fault.from.empty() ? fault.from : fault.to;
  const std::vector<int>& given = fault.from.empty() ? fault.to : fault.from;
  for (int machine = 0, fills = rest.empty() ? config.machines : 0; machine < fills; ++machine) {
    if (std::ranges::count(given, machine) == 0) rest.push_back(machine);
  }
  return fault;
}

void Cluster::cut(const Fault& fault, Duration duration) {
  Cut made{std::vector<bool>(hosts.size()), std::vector<bool>(hosts.size()),
           fault.kind == Fault::Kind::one_way_partition};
  for (const int machine : fault.from) made.from[machine] = true;
  for (const int machine : fault.to) made.to[machine] = true;
  loop.after(duration, [this, process = fault.process, entry = cuts_.insert(cuts_.end(), std::move(made))] {
    loop.note(process, "its partition ends");
    cuts_.erase(entry);
  });
}

// A thread that kills its own process goes no further, so that comes last.
void Cluster::inject(const Fault& fault) {
  constexpr const char* events[] = {"fault: kill",
                                    "fault: crash",
                                    "fault: pause",
                                    "fault: partition",
                                    "fault: one-way partition",
                                    "fault: delay",
                                    "fault: short writes",
                                    "fault: reset",
                                    "fault: flipped bit",
                                    "fault: failed send",
                                    "fault: failed allocation"};
  using Kind = Fault::Kind;
  Process& process = processes[fault.process];
  const Duration duration = std::min(fault.duration, std::chrono::microseconds(net::forever / 1us));
  loop.note(process.number, events[static_cast<int>(fault.kind)]);
  if (fault.kind == Kind::partition || fault.kind == Kind::one_way_partition) cut(fault, duration);
  if (fault.kind == Kind::pause) process.paused_until = std::max(process.paused_until, loop.now + duration);
  if (fault.kind == Kind::delay) process.delay = duration;
  if (fault.kind == Kind::reset) sockets.reset_one(process);
  process.has_short_writes |= fault.kind == Kind::short_writes;
  process.flips_bit |= fault.kind == Kind::flipped_bit;
  process.fails_send |= fault.kind == Kind::failed_send;
  process.fails_next_allocation |= fault.kind == Kind::failed_allocation;
  if (fault.kind == Kind::crash) hosts[process.machine].is_down = true;
  for (Process& other : processes) {
    if (fault.kind == Kind::crash ? other.machine == process.machine
                                  : fault.kind == Kind::kill && &other == &process)
      other.end(emulator::ProcessStatus::State::killed);
  }
  if (Thread* self = Thread::current()) self->obey_faults();
}

void Cluster::fail(const std::string& why) {
  if (failure_.empty()) failure_ = why;
}

std::string Cluster::describe_hang() {
  constexpr std::size_t most_lines = 12;
  std::map<std::string, std::vector<std::string>> waiters;
  for (Process& process : processes) {
    for (Thread& thread : process.threads) {
      if (const std::string where = thread.describe_wait(); !where.starts_with("ProgressEngine::run"))
        waiters[where + (process.paused_until > loop.now ? ", and is paused" : "")].push_back(
            std::to_string(process.number));
    }
  }
  std::string text = fmt::format("hang: {} of {} processes had not ended after {} s of simulated time",
                                 running_processes, processes.size(), config.time_limit.count());
  for (std::size_t line = 0; auto& [where, numbers] : waiters) {
    if (numbers.size() > most_lines) numbers.resize(most_lines), numbers.emplace_back("and more");
    if (line++ < most_lines) text += fmt::format("\n  process {} waits in {}", join(numbers), where);
  }
  return text + gpus.describe_waits();
}

std::string Cluster::run() {
  if (Thread::current() != nullptr || std::exchange(is_running_, true))
    refuse("a simulated cluster can't be run from within one, or by two threads");
  bool is_over = false;
  const EventLoop::Event limit = loop.after(config.time_limit, [&] { is_over = true; });
  while (running_processes > 0 && failure_.empty() && !is_over && loop.run_next()) ended_threads.clear();
  is_over ? fail(describe_hang()) : loop.cancel(limit);
  fail(gpus.failure());
  is_running_ = false;
  return failure_;
}

}  // namespace lockstep::network
