#include "progress/proxy.h"

#include <algorithm>

namespace lockstep {

Proxy::Proxy(JoinedJob& job, const RankMap& ranks, CallLog& log, AbortState& abort)
    : job_(job),
      engine_(*job.engine),
      ranks_(ranks),
      log_(log),
      abort_(abort),
      channel_to_(ranks.processes()) {
  servers_[static_cast<std::size_t>(Service::call_log)].receive =
      [this](int process, const MessageHeader& header, net::Bytes hashes) {
        log_.receive(process, header.words[0], hashes);
        abort_.accept(log_.audit(process));
      };
  const auto lock = engine_.lock_data();
  engine_.add(*this);
}

Proxy::~Proxy() {
  flush();
  const auto lock = engine_.lock_data();
  engine_.remove(*this);
  channels_.clear();
}

TransportAddress Proxy::open(TransportKind kind, std::uint64_t id) {
  const auto lock = engine_.lock_data();
  const std::shared_ptr<Transport> transport = engine_.transport(kind, job_.mpi);
  Channel* channel =
      channels_.emplace(kind, Opened{transport, transport->open(id, *this)}).first->second.channel.get();
  if (kind != TransportKind::shm) network_ = channel;
  engine_.expect_data();
  return transport->address();
}

void Proxy::connect(int process, TransportKind kind, const TransportAddress& address) {
  const auto lock = engine_.lock_data();
  Channel& channel = *channels_.at(kind).channel;
  channel.connect(process, address);
  channel_to_[process] = &channel;
}

void Proxy::serve(Service service, Receiver receive, std::function<Activity()> poll) {
  if (poll) engine_.start();
  const auto lock = engine_.lock_data();
  Server& server = servers_[static_cast<std::size_t>(service)];
  server.receive = std::move(receive);
  server.poll = std::move(poll);
  engine_.expect_data();
}

void Proxy::send(int process, Service service, MessageHeader header, net::Bytes payload) {
  const auto lock = engine_.lock_data();
  header.tag = static_cast<std::uint32_t>(service);
  channel_to_[process]->send(process, header, payload);
  engine_.expect_data();
}

MemoryKey Proxy::register_memory(std::span<std::byte> memory) {
  const auto lock = engine_.lock_data();
  return network_->register_memory(memory);
}

void Proxy::deregister_memory(MemoryKey key) {
  const auto lock = engine_.lock_data();
  network_->deregister_memory(key);
}

void Proxy::send_call_hashes(int process) {
  const CallLog::News news = log_.news_for(process);
  if (!news.hashes.empty())
    send(process, Service::call_log, {.words = {news.last}}, std::as_bytes(std::span(news.hashes)));
}

// A signal lets its target use data, so none goes out while ranks are known to disagree. Hashes from a
// network are audited as they arrive, and again when this process catches up with them (Engine::announce).
void Proxy::put(int process, const Put& put) {
  const auto lock = engine_.lock_data();
  if (put.signal) {
    send_call_hashes(process);
    if (!abort_.accept(log_.audit_mapped()) || abort_.flags.is_stopped()) return;
  }
  network_->put(process, put, puts_.emplace_back(Completion::pending));
  forget_ended_puts();
  engine_.expect_data();
}

// The channel has told its listener of any that failed.
void Proxy::forget_ended_puts() {
  while (!puts_.empty() && puts_.front() != Completion::pending) puts_.pop_front();
}

// Nothing is lost if the other end is stopped, so what does not move counts for no more than a second.
bool Proxy::has_pending_puts() {
  const auto lock = engine_.lock_data();
  forget_ended_puts();
  const std::size_t unsent = network_ != nullptr ? channels_.rbegin()->second.transport->unsent() : 0;
  const std::size_t before = std::exchange(unsent_, unsent);
  if (unsent > 0 && (before == 0 || unsent < before)) last_drain_ = engine_.platform.now();
  return !puts_.empty() || (unsent > 0 && engine_.platform.now() - last_drain_ < std::chrono::seconds(1));
}

template <class Step>
void Proxy::or_fail(Step step) try {
  step();
} catch (const Error& error) {
  failed(error);
} catch (const std::bad_alloc&) {
  failed({ErrorCode::out_of_memory, "there is no memory left for messages between processes"});
}

void Proxy::received(int process, const MessageHeader& header, net::Bytes payload) {
  or_fail([&] {
    Server& server = servers_.at(header.tag);
    if (server.receive && server.early.empty()) return server.receive(process, header, payload);
    server.early.push_back({process, header, {payload.begin(), payload.end()}});
  });
}

Activity Proxy::advance() {
  Activity most = Activity::idle;
  or_fail([&] {
    const int next = (ranks_.self + 1) % ranks_.processes();
    if (network_ != nullptr && channel_to_[next] == network_) send_call_hashes(next);
    for (Server& server : servers_) {
      for (; server.receive && !server.early.empty(); most = Activity::moved) {
        const Held held = std::move(server.early.front());
        server.early.pop_front();
        server.receive(held.process, held.header, held.payload);
      }
      if (server.poll) most = std::max(most, server.poll());
    }
  });
  return most;
}

void Proxy::hand_over() {
  if (network_ == nullptr) return;
  abort_.wait().until([&] {
    return !has_pending_puts() ? net::Poll::done : progress() ? net::Poll::busy : net::Poll::idle;
  });
}

void Proxy::flush() {
  if (channels_.empty()) return;
  std::vector<int> awaited;
  {
    const auto lock = engine_.lock_data();
    flushes_.assign(ranks_.processes(), Completion::done);
    for (int process = 0; process < ranks_.processes() && !abort_.flags.is_stopped(); ++process) {
      if (channel_to_[process] != nullptr) channel_to_[process]->flush(process, flushes_[process]);
      awaited.push_back(process);
    }
  }
  const net::WaitResult result = abort_.wait().until([&] {
    const bool moved = progress();
    const auto data_lock = engine_.lock_data();
    const auto control_lock = engine_.lock_control();
    std::erase_if(awaited, [&](int process) {
      return flushes_[process] != Completion::pending || abort_.has_closed(process) ||
             abort_.is_lost(process);
    });
    return awaited.empty() ? net::Poll::done : moved ? net::Poll::busy : net::Poll::idle;
  });
  if (result != net::WaitResult::timed_out) return;
  abort_.fail(make_error(
      ErrorCode::timeout,
      "the time-out of {} ms ran out: {} destroyed the communicator, and {} had not taken what it sent",
      abort_.timeout.load().count(), ranks_.describe(ranks_.self), ranks_.describe(awaited)));
}

}  // namespace lockstep
