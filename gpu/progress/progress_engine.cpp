#include "progress/progress_engine.h"

#include <algorithm>
#include <utility>

#include "net/message.h"
#include "trace/log.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr net::Duration urgent_tick = 10ms;
// A kernel that has needed nothing for so long stands behind other work or waits for a late rank, and then
// loses a thousandth of that time to a pause.
constexpr net::Duration longest_spin = 100ms;
constexpr net::Duration urgent_pause = 100us;
constexpr net::Duration busy_pause = 1ms;     // Between looks at a data plane that has work.
constexpr net::Duration driven_pause = 4ms;   // At one that callers advance.
constexpr net::Duration polled_pause = 20ms;  // And at one whose work would come unannounced.

}  // namespace

ProgressEngine::Joining::Joining(ProgressEngine& engine) : engine_(engine) {
  engine.start();
  const auto lock = engine.lock_control();
  ++engine.joins_under_way_;
}

ProgressEngine::Joining::~Joining() {
  const auto lock = engine_.lock_control();
  if (--engine_.joins_under_way_ == 0) engine_.early_.clear();
}

ProgressEngine::ProgressEngine(net::Platform& its_platform)
    : platform(its_platform), links(platform, poller, std::bind_front(&ProgressEngine::receive, this)) {}

ProgressEngine::~ProgressEngine() {
  is_stopping_ = true;
  wake();
  thread_.reset();
}

void ProgressEngine::start() {
  const auto lock = lock_control();
  if (thread_) return;
  sockets_ = &poller.sockets();
  thread_ = platform.start_thread("lockstep", [this] { run(); });
  is_running_ = true;
}

void ProgressEngine::wake() {
  if (is_running_ && !was_woken_.exchange(true)) sockets_->wake();
}

void ProgressEngine::expect_data() {
  has_traffic_.store(true, std::memory_order_relaxed);
  if (may_doze_) wake();
}

void ProgressEngine::add(JobId id, Membership& job) {
  jobs_[id] = &job;
  for (const auto& [sender, message] : early_) {
    if (message.job == id) job.receive(sender, message);
  }
  wake();
}

void ProgressEngine::receive(ProcessId sender, std::string_view bytes) {
  auto message = net::decode<JobMessage>(bytes);
  if (const auto job = jobs_.find(message.job); job != jobs_.end())
    return job->second->receive(sender, message);
  if (joins_under_way_ > 0) early_.emplace_back(sender, std::move(message));
}

std::shared_ptr<Transport> ProgressEngine::transport(TransportKind kind,
                                                     const std::shared_ptr<MpiHandle>& mpi) {
  const MpiHandle* handle = kind == TransportKind::mpi ? mpi.get() : nullptr;
  for (Opened& opened : transports_) {
    if (opened.kind != kind || opened.mpi != handle || !opened.is_current) continue;
    if (opened.transport->takes_new_channels()) return opened.transport;
    opened.is_current = false;
  }
  return transports_.emplace_back(Opened{kind, handle, make_transport(kind, platform, mpi)}).transport;
}

// A transport outlasts its channels, so that the next communicator finds its connections. MPI keeps its own.
Activity ProgressEngine::advance_data(Client* only) {
  const std::unique_lock lock(data_mutex_, std::try_to_lock);
  if (!lock || is_advancing_) return Activity::waiting;
  is_advancing_ = true;
  Activity most = Activity::idle;
  for (const Opened& opened : transports_) most = std::max(most, opened.transport->progress());
  // To poll on beside a caller that does so too would only take its core and its lock.
  const bool was_driven = std::exchange(is_driven_, only != nullptr);
  if (only == nullptr && (stands_back_ = was_driven)) most = Activity::idle;
  if (only != nullptr) {
    most = std::max(most, only->advance());
  } else {
    for (Client* client : clients_) most = std::max(most, client->advance());
    std::erase_if(transports_, [](const Opened& it) {
      return it.transport.use_count() == 1 && (!it.is_current || it.mpi != nullptr);
    });
  }
  is_advancing_ = false;
  if (most == Activity::moved) has_traffic_.store(true, std::memory_order_relaxed);
  return most;
}

bool ProgressEngine::arm_transports() {
  const std::unique_lock lock(data_mutex_, std::try_to_lock);
  if (!lock) return false;
  bool all = true;
  for (const Opened& opened : transports_) all = opened.transport->arm(*sockets_) && all;
  return all;
}

// Returns how long the control plane can be left alone.
net::Duration ProgressEngine::advance_control(bool was_woken) try {
  const auto lock = lock_control();
  const bool heard = poller.poll();
  // All that has come is read before anybody is judged, in case it was this process that stood still.
  for (int more = 0; heard && more < 16 && poller.poll();) ++more;
  const net::Time now = platform.now();
  if (heard || was_woken || now >= next_tick_) {
    next_tick_ = links.tick();
    for (const auto& [id, job] : jobs_) {
      if (job->tick()) next_tick_ = std::min(next_tick_, now + urgent_tick);
    }
  }
  if (heard) bell.ring();
  return std::min(next_tick_ - now, poller.longest_wait());
} catch (const std::exception& error) {
  // Out of memory or descriptors. What was not confirmed is sent again, and time-outs end the rest.
  log_at(LogLevel::error, "the control plane could not go on for now: {}", error.what());
  return urgent_tick;
}

// A kernel can't wake a thread, so this one spins while one is known to need it, and keeps its pauses short
// while work may come from one. They grow with idleness.
void ProgressEngine::run() {
  net::Time last_work;
  net::Time last_traffic;
  net::Time last_control;
  using Since = net::Platform::Since;
  Since since = Since::polled;
  while (!is_stopping_) {
    const bool was_woken = was_woken_.exchange(false);
    const bool may_doze = may_doze_;
    const Activity activity = advance_data(nullptr);
    const net::Time now = platform.now();
    if (activity == Activity::moved) since = Since::worked;
    if (activity == Activity::moved || (was_woken && activity >= Activity::waiting)) last_work = now;
    if (has_traffic_.exchange(false) || activity >= Activity::waiting) last_traffic = now;
    const bool is_quiet = now - last_traffic > polled_pause;
    may_doze_ = is_quiet;

    const net::Duration idle = now - last_work;
    const bool spins = idle < (activity == Activity::urgent ? longest_spin : 100us);
    if (spins && !was_woken && now - last_control < busy_pause) {
      platform.yield(std::exchange(since, Since::polled));
      continue;
    }
    last_control = now;
    net::Duration pause = std::min(advance_control(was_woken), idle / 4);
    if (!is_quiet || !may_doze) {
      const bool is_spare = stands_back_ && activity < Activity::waiting;
      pause = std::min(pause, activity == Activity::urgent ? urgent_pause
                              : is_spare                   ? driven_pause
                                                           : busy_pause);
    } else if (!arm_transports() || activity == Activity::polled) {
      pause = std::min(pause, polled_pause);
    }
    if (!spins) sockets_->wait(pause);
  }
}

JoinedJob::JoinedJob(std::shared_ptr<ProgressEngine> its_engine, JobId id,
                     const std::vector<ProcessAddress>& processes, int self,
                     std::shared_ptr<MpiHandle> its_mpi)
    : engine(std::move(its_engine)), mpi(std::move(its_mpi)), id_(id) {
  const auto lock = engine->lock_control();
  all_gather_.emplace(membership_.emplace(engine->platform, engine->links, id, processes, self));
  if (processes.size() > 1) engine->add(id, *membership_);
}

// What this process has sent as a collector must arrive before word that it has left, which others may relay.
JoinedJob::~JoinedJob() {
  if (membership_->size() == 1) return;
  const auto confirm = [&](auto step) {
    {
      const auto lock = engine->lock_control();
      step();
    }
    engine->wake();
    net::Wait{.platform = engine->platform, .timeout = std::chrono::seconds(2), .bell = &engine->bell}.until(
        [&] {
          const auto lock = engine->lock_control();
          return membership_->is_all_confirmed();
        });
  };
  confirm([&] { all_gather_->stop_collecting(); });
  confirm([&] { membership_->leave(); });
  const auto lock = engine->lock_control();
  engine->remove(id_);
}

}  // namespace lockstep
