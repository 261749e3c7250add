#include "progress/proxy.h"

#include <algorithm>
#include <cstring>

namespace lockstep {

Proxy::Proxy(JoinedJob& job, const RankMap& ranks, CallLog& log, AbortState& abort)
    : job_(job),
      engine_(*job.engine),
      ranks_(ranks),
      log_(log),
      abort_(abort),
      channel_to_(ranks.processes()) {
  servers_[static_cast<std::size_t>(Service::call_log)].receive = [](auto...) {};  // Its notes say all.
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

void Proxy::serve(Service service, Handlers handlers) {
  if (handlers.poll) engine_.start();
  const auto lock = engine_.lock_data();
  static_cast<Handlers&>(servers_[static_cast<std::size_t>(service)]) = std::move(handlers);
  engine_.expect_data();
}

void Proxy::send(int process, Service service, MessageHeader header, net::Bytes payload) {
  const auto lock = engine_.lock_data();
  header.tag = static_cast<std::uint32_t>(service);
  channel_to_[process]->send(process, header, payload);
  engine_.expect_data();
}

void Proxy::lend(int process, Service service, MessageHeader header, net::Loan payload) {
  const auto lock = engine_.lock_data();
  header.tag = static_cast<std::uint32_t>(service);
  network_->lend(process, header, std::move(payload));
  engine_.expect_data();
}

Proxy::Registration Proxy::register_memory(Region region) {
  const auto lock = engine_.lock_data();
  const auto deregister = [engine = std::weak_ptr(job_.engine),
                           channel =
                               std::weak_ptr(channels_.rbegin()->second.channel)](const MemoryKey* key) {
    const std::unique_ptr<const MemoryKey> owned(key);
    const std::shared_ptr<ProgressEngine> running = engine.lock();
    if (!running) return;
    const auto its_lock = running->lock_data();
    if (const std::shared_ptr<Channel> open = channel.lock()) open->deregister_memory(*key);
    running->expect_data();
  };
  return {new MemoryKey(network_->register_memory(std::move(region))), deregister};
}

// A note is the hashes that the process has yet to be sent, and then the number of the last.
net::Bytes Proxy::news_for(int process) {
  const std::uint64_t last = log_.news_for(process, news_);
  if (!news_.empty()) news_.push_back(last);
  return std::as_bytes(std::span(news_));
}

// Hashes from a network are audited as they arrive, and again when this process catches up with them
// (Engine::announce).
void Proxy::noted(int process, net::Bytes note) {
  std::uint64_t last = 0;
  std::memcpy(&last, note.last(sizeof last).data(), sizeof last);
  log_.receive(process, last, note.first(note.size() - sizeof last));
  abort_.accept(log_.audit(process));
}

// It still gets the hashes.
bool Proxy::withholds_data_from(int process) {
  if (abort_.accept(log_.audit_mapped()) && !abort_.flags.is_stopped()) return false;
  if (const net::Bytes news = news_for(process); !news.empty()) network_->send(process, {}, {}, news);
  return true;
}

PendingPut Proxy::put(int process, const Put& put) {
  const auto lock = engine_.lock_data();
  if (withholds_data_from(process)) return {};
  forget_ended_puts();
  engine_.expect_data();
  return puts_.emplace_back(network_->put(process, put, news_for(process)));
}

void Proxy::send_call_data(int process, Service service, MessageHeader header, net::Loan payload) {
  const auto lock = engine_.lock_data();
  if (withholds_data_from(process)) return;
  header.tag = static_cast<std::uint32_t>(service);
  const net::Bytes note = news_for(process);
  if (payload->bytes.size() <= network_->most_bytes_worth_copying()) {
    network_->send(process, header, payload->bytes, note);
  } else {
    network_->lend(process, header, std::move(payload), note);
  }
  engine_.expect_data();
}

// Ranks that disagree may all wait, and send nothing. Calls that keep coming don't each need a message for
// that.
Activity Proxy::send_news_to_next() {
  const int next = (ranks_.self + 1) % ranks_.processes();
  if (network_ == nullptr || channel_to_[next] != network_ || !log_.has_news_for(next)) return Activity::idle;
  const net::Time now = engine_.platform.now();
  if (now - last_news_ < std::chrono::milliseconds(2)) return engine_.expect_data(), Activity::idle;
  last_news_ = now;
  network_->send(next, {}, {}, news_for(next));
  return Activity::idle;
}

// The channel has told its listener of any that failed.
void Proxy::forget_ended_puts() {
  while (!puts_.empty() && puts_.front().expired()) puts_.pop_front();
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

net::Loan Proxy::landing(int /*process*/, const MessageHeader& header, std::size_t bytes, bool may_recall) {
  const Server& server = servers_.at(header.tag);
  return server.landing && server.early.empty() ? server.landing(header, bytes, may_recall) : nullptr;
}

void Proxy::received(int process, const MessageHeader& header, const Payload& payload) {
  or_fail([&] {
    Server& server = servers_.at(header.tag);
    if (server.receive && server.early.empty()) return server.receive(process, header, payload);
    server.early.push_back({process, header, {payload.bytes.begin(), payload.bytes.end()}});
  });
}

Activity Proxy::advance() {
  Activity most = Activity::idle;
  or_fail([&] {
    most = send_news_to_next();
    for (Server& server : servers_) {
      for (; server.receive && !server.early.empty(); most = Activity::moved) {
        const Held held = std::move(server.early.front());
        server.early.pop_front();
        server.receive(held.process, held.header, {held.payload});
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
