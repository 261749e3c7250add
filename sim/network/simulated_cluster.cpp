#include "lockstep/simulated_cluster.h"

#include "network/cluster.h"
#include "vocabulary/fail.h"

namespace lockstep::emulator {
namespace {

network::Thread& calling_thread(const char* method) {
  network::Thread* thread = network::Thread::current();
  if (thread == nullptr) refuse("SimulatedCluster::{} is for the threads of simulated processes", method);
  return *thread;
}

}  // namespace

bool has_rdma() { return network::Rdma::is_built; }

SimulatedCluster::SimulatedCluster(const ClusterConfig& config)
    : cluster_(std::make_unique<network::Cluster>(config)) {}

SimulatedCluster::~SimulatedCluster() = default;

int SimulatedCluster::start(int machine, std::function<void()> main, const Variables& environment) {
  return cluster_->start(machine, std::move(main), environment);
}

void SimulatedCluster::launch(int processes_each, const std::function<void(int rank)>& main,
                              const Variables& environment) {
  if (processes_each < 1 || processes_each > 1024)
    refuse("processes_each is {}; it must be from 1 to 1024", processes_each);
  if (!main) refuse("main is empty");
  const int size = processes_each * cluster_->config.machines;
  Variables variables = environment;
  variables.emplace("LOCKSTEP_SIZE", std::to_string(size));
  variables.emplace("LOCKSTEP_TOKEN", "simulated");
  variables.emplace("LOCKSTEP_RENDEZVOUS", fmt::format("node0:{}", 20000 + cluster_->processes.size()));
  for (int rank = 0; rank < size; ++rank) {
    variables["LOCKSTEP_RANK"] = std::to_string(rank);
    variables["LOCKSTEP_LOCAL_RANK"] = std::to_string(rank % processes_each);
    start(
        rank / processes_each, [main, rank] { main(rank); }, variables);
  }
}

void SimulatedCluster::inject(const Fault& fault) { cluster_->inject(cluster_->checked(fault)); }

void SimulatedCluster::inject_after(std::chrono::microseconds delay, const Fault& fault) {
  if (delay.count() < 0 || delay > std::chrono::microseconds(net::forever / std::chrono::microseconds(1)))
    refuse("the delay is {} us; it must be from 0 to ten years", delay.count());
  cluster_->loop.after(delay,
                       [cluster = cluster_.get(), it = cluster_->checked(fault)] { cluster->inject(it); });
}

void SimulatedCluster::inject_after_steps(std::uint64_t steps, const Fault& fault) {
  Fault checked = cluster_->checked(fault);
  cluster_->processes[fault.process].plan(steps, std::move(checked));
}

std::string SimulatedCluster::run() { return cluster_->run(); }

ProcessStatus SimulatedCluster::status(int process) const {
  const network::Process& found = cluster_->processes[cluster_->checked({.process = process}).process];
  ProcessStatus status = found.status;
  status.faults_not_begun += found.planned_faults();
  status.steps = found.steps();
  return status;
}

std::chrono::nanoseconds SimulatedCluster::now() const { return cluster_->loop.now; }
Counters SimulatedCluster::gpu_counters() const { return cluster_->gpus.counters(); }
std::uint64_t SimulatedCluster::trace_digest() const { return cluster_->loop.digest; }
const std::string& SimulatedCluster::trace() const { return cluster_->loop.trace; }

int SimulatedCluster::this_process() { return calling_thread("this_process").process.number; }

void SimulatedCluster::sleep(std::chrono::nanoseconds duration) {
  network::Thread& thread = calling_thread("sleep");
  thread.has_worked = true;
  thread.block_for(std::clamp(duration, net::Duration(0), net::forever));
}

void SimulatedCluster::in_threads(int threads, const std::function<void(int thread)>& work) {
  network::Process& process = calling_thread("in_threads").process;
  if (threads < 0) refuse("threads is {}; it must be 0 or more", threads);
  std::exception_ptr failure;
  const auto run = [&](int thread) {
    try {
      work(thread);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  std::vector<std::unique_ptr<net::Thread>> others;
  for (int thread = 1; thread < threads; ++thread)
    others.push_back(process.add_thread([&run, thread] { run(thread); }, true));
  if (threads > 0) run(0);
  others.clear();
  if (failure) std::rethrow_exception(failure);
}

void SimulatedCluster::exit() { calling_thread("exit").process.exit(ProcessStatus::State::exited); }

}  // namespace lockstep::emulator
