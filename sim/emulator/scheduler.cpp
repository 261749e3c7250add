// Jobs: from a stream to their end.
#include "emulator/scheduler.h"

#include <algorithm>
#include <cstring>

namespace lockstep::emulator {
namespace {

constexpr std::uint64_t turn_ns = 10;
constexpr std::uint32_t slow_turn_odds = 512;

Shape choose_shape(const Config& config, const GpuModel* model, Random& random) {
  if (model != nullptr)
    return {model->multiprocessors, GpuModel::blocks_per_multiprocessor, GpuModel::threads_per_block};
  const Shape drawn{random.pick({2, 3, 4, 6}), random.pick({4, 8, 16}), random.pick({2, 4, 4, 8, 8, 16, 32})};
  Shape shape = config.shape;
  if (shape.threads_per_block == 0) shape.threads_per_block = drawn.threads_per_block;
  if (shape.blocks_per_multiprocessor == 0) shape.blocks_per_multiprocessor = drawn.blocks_per_multiprocessor;
  if (shape.multiprocessors == 0) {
    shape.multiprocessors =
        std::max(drawn.multiprocessors, (config.least_resident_blocks + shape.blocks_per_multiprocessor - 1) /
                                            shape.blocks_per_multiprocessor);
  }
  return shape;
}

}  // namespace

Scheduler::Scheduler(const Config& config, FindingPolicy policy)
    : random(config.seed),
      model(GpuModel::find(config.gpu)),
      shape(choose_shape(config, model, random)),
      findings(config, std::move(policy)),
      ordering(config.detect_races),
      races(config.detect_races, findings),
      longest_turn_(random.pick({1U, 4U, 16U, 64U, 1024U})),
      slow_block_odds_(random.pick({0U, 0U, 2U, 8U})),
      slow_thread_odds_(random.pick({0U, 0U, 3U, 16U})),
      slow_device_odds_(random.pick({0U, 2U, 4U})),
      hardware_queues_(model != nullptr ? config.hardware_queues : 0),
      timeout_(config.timeout) {
  // A model has thousands of warps, each of which would have left the cache between its turns.
  if (model != nullptr) longest_turn_ *= 16;
  split_odds = Random(config.seed).pick({0U, 0U, 64U, 1024U}) * (model != nullptr ? 16 : 1);
}

void Scheduler::add_device() {
  devices_.emplace_back(shape.multiprocessors, hardware_queues_).slow = random.one_in(slow_device_odds_);
}

void Scheduler::enable_peer(int device, int owner) {
  devices_[device].peers.resize(devices_.size());
  devices_[device].peers[owner] = true;
}

std::byte* Scheduler::allocate(std::size_t bytes, Allocation::Kind kind, int device) {
  std::byte* memory = arena.allocate(bytes, kind, device);
  races.allocated(*arena.find(memory));
  return memory;
}

std::byte* Scheduler::allocate_zeroed(std::size_t bytes, Allocation::Kind kind, int device) {
  std::byte* memory = arena.allocate(bytes, kind, device);
  std::memset(memory, 0, bytes);
  races.allocated(*arena.find(memory), true);
  return memory;
}

void Scheduler::release(const Allocation& allocation) {
  const Allocation freed = allocation;
  if (!arena.covers(freed.begin)) forget_polls(freed);
  races.freed(freed);
  ordering.forget_releases(freed.begin, freed.size);
  if (!arena.release(freed))
    fail({driver::illegal_address, "something wrote next to " + freed.describe(freed.begin)});
}

void Scheduler::fail(Failure why) {
  if (failure) return;
  // A forked child that never uses the GPUs has done nothing wrong.
  is_failure_news = why.code == driver::not_initialized || (records_failure && findings.record(why));
  failure = std::move(why);
}

void Scheduler::host_learns(const Clock& clock) {
  host_clock_.join(clock);
  if (free_running) ordering.outside().join(host_clock_);
  if (!races.is_crowded()) return;
  Clock known_to_all = host_clock_;  // All later work starts with it.
  for (const auto& [address, job] : unfinished_) known_to_all.keep_chains_known_to(job->clock);
  races.forget(known_to_all);
}

void Scheduler::end_host_job(Job& job) {
  ++progress;
  --host_jobs;
  job.learned = host_clock_;
  job.learned.join(ordering.outside());
  finish(job);
}

std::shared_ptr<Job> Scheduler::submit(Task task, const Jobs& before, int queue) {
  auto job = std::make_shared<Job>();
  job->task = std::move(task);
  job->clock = host_clock_;
  job->clock.join(ordering.outside());
  if (job->task.kind == Task::Kind::host) ++host_jobs;
  for (const std::shared_ptr<Job>& earlier : before) {
    if (earlier->done) {
      job->clock.join(earlier->clock);
    } else {
      earlier->after.push_back(job.get());
      ++job->unfinished_before;
    }
  }
  unfinished_[job.get()] = job;
  if (queue != no_queue) {
    job->queue = queue;
    std::deque<Job*>& waiting = devices_[job->task.device].queues[queue];
    if (!waiting.empty()) ++job->unfinished_before;
    waiting.push_back(job.get());
    if (waiting.size() > GpuModel::queue_depth) full_queues_head = unfinished_[waiting.front()];
  }
  if (job->unfinished_before == 0) make_ready(*job);
  return job;
}

Jobs Scheduler::unfinished_jobs(int device) const {
  Jobs jobs;
  for (const auto& [address, job] : unfinished_) {
    if (job->task.device == device) jobs.push_back(job);
  }
  return jobs;
}

// Work starts late here, so kernels that are still in their streams count too.
Jobs Scheduler::running_kernels(int device) const {
  Jobs jobs = unfinished_jobs(device);
  std::erase_if(jobs, [](const std::shared_ptr<Job>& job) { return job->task.kind != Task::Kind::kernel; });
  return jobs;
}

void Scheduler::make_ready(Job& job) { ready_[devices_[job.task.device].slow ? 1 : 0].push_back(&job); }

void Scheduler::start(Job& job) {
  if (is_halted(job.task.device)) return;
  ++progress;
  if (job.queue != no_queue) {
    std::deque<Job*>& waiting = devices_[job.task.device].queues[job.queue];
    waiting.pop_front();
    if (!waiting.empty() && --waiting.front()->unfinished_before == 0) make_ready(*waiting.front());
  }
  job.clock.settle();
  if (job.task.kind == Task::Kind::marker) return finish(job);
  if (job.task.kind == Task::Kind::host) return due_host_jobs.push_back(&job);
  job.agent = ordering.extend_chain(job.clock);
  using Kind = Task::Kind;
  const Kind kind = job.task.kind;
  if (kind == Kind::copy || kind == Kind::fill) transfer(job);
  if (kind == Kind::allocate || kind == Kind::free) allocate_or_free(job);
  if ((kind == Kind::write_value || kind == Kind::wait_value) && !write_or_await_value(job))
    return value_waits_.push_back(&job);
  if (kind != Kind::kernel) return finish(job);
  if (job.task.kernel->is_foreign) job.implied = ordering.implied_by_launch(job.clock, job.agent);
  if (races.enabled) races.earlier_work(job.agent) = job.clock.chains();
  ++counters.launches;
  if (meter) meter->begin_launch(&job, job.task.device);
  job.reversed = random.one_in(2);
  DeviceState& device = devices_[job.task.device];
  device.launching.push_back(&job);
  admit_blocks(device);
}

// A cooperative kernel starts whole. Any other starts block by block, as room appears.
void Scheduler::admit_blocks(DeviceState& device) {
  std::erase_if(device.launching, [&](Job* job) {
    if (job->task.cooperative && !device.holds_whole(job->task)) return false;
    while (job->blocks_started < job->task.grid.volume()) {
      const std::optional<std::uint32_t> multiprocessor = device.place(job->task);
      if (!multiprocessor) return false;
      start_block(*job, *multiprocessor);
    }
    return true;
  });
}

void Scheduler::finish(Job& job) {
  job.done = true;
  job.end_ns = now_ns;
  job.clock.join(job.learned);
  if (races.enabled && job.task.kind == Task::Kind::kernel) job.clock.join(races.earlier_work(job.agent));
  if (job.agent.sequence != 0) job.clock.learn_chain(job.agent.chain, job.agent.sequence);
  job.clock.settle();
  if (job.grid_workspace != nullptr) release(*arena.find(job.grid_workspace));
  job.task = {.kind = job.task.kind, .device = job.task.device};  // Streams and events keep the job for long.
  job.learned = {};
  job.implied = nullptr;
  Clock& finished = devices_[job.task.device].finished;
  finished.join(job.clock);
  for (Clock* clock : {&finished, &host_clock_, &ordering.outside()}) clock->settle();
  for (Job* next : job.after) {
    next->clock.join(job.clock);
    if (--next->unfinished_before == 0) make_ready(*next);
  }
  unfinished_.erase(&job);
}

template <class T>
T* Scheduler::take_any(std::vector<T*>& list) {
  std::swap(list[random.below(list.size())], list.back());
  T* taken = list.back();
  list.pop_back();
  return taken;
}

// A thread that was overtaken would see a later flag than it needs, and seem to depend on that. So all GPUs
// finish one hop before any goes on to the next.
void Scheduler::take_earliest_turn() {
  for (std::vector<Job*>& jobs : ready_) {
    if (!jobs.empty()) return start(*take_any(jobs));
  }
  std::vector<Thread*>& threads = runnable_[0];
  threads.insert(threads.end(), runnable_[1].begin(), runnable_[1].end());
  runnable_[1].clear();
  std::swap(threads[random.below(threads.size())], threads.back());
  if (threads.back()->hops > meter->hops_under_way) {
    std::swap(*std::ranges::min_element(threads, {}, &Thread::hops), threads.back());
    if (threads.back()->hops > meter->hops_under_way) {
      meter->hops_under_way = threads.back()->hops;
      for (const Thread* sleeper : sleepers_) now_ns = std::max(now_ns, sleeper->wake_ns);
      return;
    }
  }
  Thread& thread = *threads.back();
  threads.pop_back();
  run(thread);
}

// Slow jobs and threads wait until nothing else can move, but for a rare turn that keeps them from starving.
bool Scheduler::take_turn() {
  now_ns += turn_ns;
  if (now_ns >= next_wake_ns_) wake_sleepers();
  const auto has_work = [&](int pace) { return !ready_[pace].empty() || !runnable_[pace].empty(); };
  const int pace = has_work(1) && (!has_work(0) || random.one_in(slow_turn_odds)) ? 1 : 0;
  if (!has_work(pace)) {
    if (wake_stale_pollers() || end_value_waits()) return true;
    if (sleepers_.empty() || free_running) return false;
    pass_time(next_wake_ns_ - now_ns);
  } else if (meter) {
    take_earliest_turn();
  } else if (!ready_[pace].empty() && (runnable_[pace].empty() || random.one_in(8))) {
    start(*take_any(ready_[pace]));
  } else {
    run(*take_any(runnable_[pace]));
  }
  return true;
}

bool Scheduler::step() try { return !failure && take_turn(); } catch (const Failure& why) {
  fail(why);
  return true;
}

}  // namespace lockstep::emulator
