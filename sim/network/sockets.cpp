#include "network/sockets.h"

#include <set>

#include "network/addresses.h"
#include "network/cluster.h"
#include "network/port.h"
#include "vocabulary/fail.h"

namespace lockstep::network {
namespace {

class SimulatedSocket final : public net::Socket {
 public:
  explicit SimulatedSocket(std::shared_ptr<Port> its_port) : port(std::move(its_port)) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory, and then no later step is sound.
  ~SimulatedSocket() override {
    port->process.work();
    port->close();
  }

  std::ptrdiff_t write(std::span<const std::string_view> pieces) override {
    port->process.step();
    const std::ptrdiff_t result = port->write(pieces);
    for (std::size_t left = std::max<std::ptrdiff_t>(result, 0); const std::string_view piece : pieces) {
      port->process.cluster.gpus.count(port->process.status.sent, piece.data(), std::min(left, piece.size()));
      left -= std::min(left, piece.size());
    }
    return noted(result);
  }
  std::ptrdiff_t read(std::span<char> room) override {
    port->process.step();
    const std::ptrdiff_t result = port->read(room);
    port->process.cluster.gpus.count(port->process.status.received, room.data(),
                                     std::max<std::ptrdiff_t>(result, 0));
    return noted(result);
  }
  net::NewSocket accept() override {
    port->process.step();
    if (!port->has_callers()) return {nullptr, EAGAIN};
    if (port->process.fails_allocation()) return {nullptr, EMFILE};
    return {std::make_unique<SimulatedSocket>(port->accept())};
  }

  net::Address address() const override { return port->address; }
  bool is_another_users() const override { return false; }
  bool is_retransmitting() const override { return port->is_retransmitting(); }

  const std::shared_ptr<Port> port;

 private:
  static std::ptrdiff_t noted(std::ptrdiff_t result) {
    if (result != -EAGAIN) Thread::current()->has_worked = true;
    return result;
  }
};

// Like epoll, it keeps a list of the sockets that may be ready, and looks at those again when it is asked.
class SimulatedPoller final : public net::Poller {
 public:
  explicit SimulatedPoller(Process& process) : process_(process) {}
  ~SimulatedPoller() override {
    for (const auto& [key, watched] : watched_) watched.port->on_change = nullptr;
    if (follower_ != nullptr) follower_->leaders_.erase(this);
    for (SimulatedPoller* leader : leaders_) leader->follower_ = nullptr;
  }

  void watch(net::Socket& socket, std::uint64_t key, Interest interest) override {
    const std::shared_ptr<Port>& port = static_cast<SimulatedSocket&>(socket).port;
    watched_[port->number] = {port, key, interest};
    port->on_change = [this, number = port->number] { note_change(number); };
    note_change(port->number);
  }
  void forget(net::Socket& socket) override {
    Port& port = *static_cast<SimulatedSocket&>(socket).port;
    port.on_change = nullptr;
    watched_.erase(port.number);
    changed_.erase(port.number);
  }

  // Connections are served in any order.
  std::size_t take(std::span<Event> events) override {
    process_.step();
    was_woken_ = false;
    if (!has_events()) return 0;
    std::vector<std::uint64_t> ready(changed_.begin(), changed_.end());
    const std::size_t count = std::min(ready.size(), events.size());
    for (std::size_t i = 0; i < count; ++i) {
      std::swap(ready[i], ready[i + process_.cluster.loop.random.below(ready.size() - i)]);
      const Watched& watched = watched_.at(ready[i]);
      events[i] = {watched.key, watched.interest == Interest::callers || watched.port->has_input()};
      if (watched.interest == Interest::callers) changed_.erase(ready[i]);
    }
    return count;
  }

  void wait(Duration longest) override {
    process_.step();
    if (was_woken_ || has_events()) return;
    waiter_ = Thread::current();
    waiter_->doze_for(std::max(longest, 0ns));
    waiter_ = nullptr;
  }
  void wake() override {
    process_.work();
    raise();
  }
  void wake_once_for(Poller& other) override {
    auto& leader = static_cast<SimulatedPoller&>(other);
    if (leader.has_events()) return raise();
    leader.follower_ = this;
    leaders_.insert(&leader);
  }

 private:
  struct Watched {
    bool is_ready() const {
      if (interest == Interest::callers) return port->has_callers();
      return port->has_input() || (interest == Interest::input_and_room && port->has_room());
    }

    std::shared_ptr<Port> port;
    std::uint64_t key;
    Interest interest;
  };

  bool has_events() {
    std::erase_if(changed_, [&](std::uint64_t number) { return !watched_.at(number).is_ready(); });
    return !changed_.empty();
  }
  void raise() {
    was_woken_ = true;
    if (waiter_ != nullptr && process_.is_running()) waiter_->wake();
  }
  void note_change(std::uint64_t number) {
    if (!process_.is_running() || !watched_.at(number).is_ready()) return;
    changed_.insert(number);
    if (waiter_ != nullptr) waiter_->wake();
    if (follower_ == nullptr) return;
    follower_->leaders_.erase(this);
    std::exchange(follower_, nullptr)->raise();
  }

  Process& process_;
  std::map<std::uint64_t, Watched> watched_;  // By the port's number.
  std::set<std::uint64_t> changed_;
  Thread* waiter_ = nullptr;
  bool was_woken_ = false;
  SimulatedPoller* follower_ = nullptr;  // To wake at the next event.
  std::set<SimulatedPoller*> leaders_;
};

}  // namespace

std::shared_ptr<Port> Sockets::open(Process& process, const net::Address& address) {
  ++opened_;
  return ports_[{process.number, opened_}] = std::make_shared<Port>(process, opened_, address);
}

std::unique_ptr<net::Poller> Sockets::make_poller(Process& process) {
  process.step();
  if (process.fails_allocation())
    fail(ErrorCode::unavailable, "cannot watch connections: {}", net::error_text(EMFILE));
  return std::make_unique<SimulatedPoller>(process);
}

std::unique_ptr<net::Socket> Sockets::listen(Process& process, const net::Address& address) {
  process.work();
  if (process.fails_allocation())
    fail(ErrorCode::unavailable, "cannot open a socket: {}", net::error_text(EMFILE));
  const bool takes_any = address.family() != AF_UNIX && address.port() == 0;
  const net::Address bound =
      takes_any ? address.with_port(cluster_.hosts[process.machine].next_port++) : address;
  const int error = machine_at(bound, process.machine) != process.machine                ? EADDRNOTAVAIL
                    : listeners_.contains({process.machine, std::string(bound.bytes())}) ? EADDRINUSE
                                                                                         : 0;
  if (error != 0) fail(ErrorCode::network, "cannot listen on {}: {}", address.text(), net::error_text(error));
  const std::shared_ptr<Port> port = open(process, bound);
  cluster_.loop.note(process.number, "socket {} listens", port->number);
  port->listen();
  return std::make_unique<SimulatedSocket>(port);
}

net::NewSocket Sockets::connect(Process& process, const net::Address& address) {
  process.work();
  if (process.fails_allocation()) return {nullptr, EMFILE};
  auto socket = std::make_unique<SimulatedSocket>(
      open(process, address.is_loopback() ? address : address_of(process.machine)));
  if (const int error = socket->port->call(address); error != 0) return {nullptr, error};
  return {std::move(socket)};
}

void Sockets::reset_one(const Process& process) {
  std::vector<Port*> connected;
  for (auto it = ports_.lower_bound({process.number, 0}); it != ports_.lower_bound({process.number + 1, 0});
       ++it) {
    if (it->second->can_be_reset()) connected.push_back(it->second.get());
  }
  if (!connected.empty()) connected[cluster_.loop.random.below(connected.size())]->reset();
}

void Sockets::close_all(const Process& process) {
  while (count_of(process) > 0) ports_.lower_bound({process.number, 0})->second->close();
}

std::size_t Sockets::count_of(const Process& process) const {
  return std::distance(ports_.lower_bound({process.number, 0}), ports_.lower_bound({process.number + 1, 0}));
}

}  // namespace lockstep::network
