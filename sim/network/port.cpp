#include "network/port.h"

#include "network/addresses.h"
#include "network/cluster.h"

namespace lockstep::network {
namespace {

// Linux's defaults: a call is given up after 127 s, and data after about a quarter of an hour.
constexpr Duration first_call_retry = 1s, first_data_retry = 200ms, longest_retry = 120s;
constexpr int most_call_retries = 7, most_data_retries = 16;

}  // namespace

Port::Port(Process& owner, std::uint64_t its_number, const net::Address& its_address)
    : process(owner), number(its_number), address(its_address), cluster_(owner.cluster) {}

void Port::changed() {
  if (on_change) on_change();
  cluster_.stir(process.machine);
}

void Port::listen() {
  is_listening_ = true;
  cluster_.sockets.listeners_[{process.machine, std::string(address.bytes())}] = this;
}

int Port::call(const net::Address& callee) {
  callee_ = callee;
  peer_machine_ = machine_at(callee, process.machine);
  if (peer_machine_ < 0 || peer_machine_ >= cluster_.config.machines) return ENETUNREACH;
  cluster_.loop.note(process.number, "socket {} calls machine {}", number, peer_machine_);
  if (callee.family() == AF_UNIX) return (is_connected_ = reach_listener()) ? 0 : ECONNREFUSED;
  send(Segment::Kind::call);
  return 0;
}

bool Port::reach_listener() {
  const auto found = cluster_.sockets.listeners_.find({peer_machine_, std::string(callee_.bytes())});
  if (found == cluster_.sockets.listeners_.end()) return false;
  Port& listener = *found->second;
  const std::shared_ptr<Port> other = cluster_.sockets.open(listener.process, callee_);
  cluster_.loop.note(listener.process.number, "socket {} answers socket {}", other->number, number);
  peer_ = other;
  other->peer_ = weak_from_this();
  other->peer_machine_ = process.machine;
  other->is_connected_ = true;
  other->send(Segment::Kind::answer);
  listener.callers_.push_back(other);
  listener.changed();
  return true;
}

std::shared_ptr<Port> Port::accept() {
  std::shared_ptr<Port> first = std::move(callers_.front());
  callers_.pop_front();
  return first;
}

std::size_t Port::room() const {
  const std::shared_ptr<Port> peer = peer_.lock();
  const std::size_t used =
      outgoing_bytes_ + unacknowledged_bytes_ + (peer ? peer->input_.size() - peer->read_ : 0);
  return cluster_.habits.window_bytes - std::min(used, cluster_.habits.window_bytes);
}

std::ptrdiff_t Port::write(std::span<const std::string_view> pieces) {
  if (error_ != 0 || is_shut_) return error_ != 0 ? -error_ : -EPIPE;
  if (!is_connected_ || room() == 0) return -EAGAIN;
  if (std::exchange(process.fails_send, false)) {
    cluster_.loop.note(process.number, "socket {} fails to send", number);
    send(Segment::Kind::end);
    is_shut_ = has_ended_ = true;
    changed();
    return -ENOBUFS;
  }
  emulator::Random& random = cluster_.loop.random;
  std::size_t most = room();
  if (process.has_short_writes)
    most = std::min<std::size_t>(most, 1 + random.below(random.pick({16, 256, 4096})));
  std::string bytes;
  for (const std::string_view piece : pieces) bytes += piece.substr(0, most - bytes.size());
  const auto size = std::ssize(bytes);
  cluster_.loop.note(process.number, "socket {} sends {} bytes", number, size);
  if (size > 0 && std::exchange(process.flips_bit, false))
    bytes[random.below(size)] ^= static_cast<char>(1 << random.below(8));
  if (size > 0) send(Segment::Kind::data, std::move(bytes));
  return size;
}

std::ptrdiff_t Port::read(std::span<char> room) {
  const std::size_t size = input_.copy(room.data(), room.size(), read_);
  if (size == 0) return error_ != 0 ? -error_ : has_ended_ ? 0 : -EAGAIN;
  const std::shared_ptr<Port> peer = peer_.lock();
  const bool was_full = peer && !peer->has_room();
  if ((read_ += size) == input_.size()) input_.erase(0, std::exchange(read_, 0));
  if (was_full) peer->changed();
  return static_cast<std::ptrdiff_t>(size);
}

void Port::send(Segment::Kind kind, std::string bytes) {
  outgoing_bytes_ += bytes.size();
  const Duration arrival = cluster_.loop.now + cluster_.latency(process, peer_machine_);
  outgoing_.push_back({kind, arrival, std::move(bytes)});
  transmit_at(arrival);
}

void Port::transmit_at(Duration time) {
  if (!std::exchange(is_transmitting_, true))
    cluster_.loop.at(time, [self = shared_from_this()] { self->transmit(); });
}

// Where only the way back is cut, segments arrive and their sender never learns of it.
void Port::transmit() {
  const bool gets_there = cluster_.carries(process.machine, peer_machine_);
  const bool is_answered = gets_there && cluster_.carries(peer_machine_, process.machine);
  const auto is_due = [&] { return !outgoing_.empty() && outgoing_.front().arrival <= cluster_.loop.now; };
  const bool was_full = !has_room();
  while (gets_there && is_due() && (is_answered || outgoing_.front().kind != Segment::Kind::call)) {
    Segment segment = std::move(outgoing_.front());
    outgoing_.pop_front();
    outgoing_bytes_ -= segment.bytes.size();
    unacknowledged_bytes_ += std::max<std::size_t>(segment.bytes.size(), 1);
    deliver(segment);
  }
  is_transmitting_ = false;
  if (is_answered) unacknowledged_bytes_ = retries_ = 0;
  if (was_full && has_room()) changed();
  if (is_due() && outgoing_.front().kind == Segment::Kind::reset) outgoing_.clear();  // It is sent only once.
  if (error_ != 0 || cluster_.hosts[process.machine].is_down) return;
  if (!is_due() && unacknowledged_bytes_ == 0)
    return outgoing_.empty() ? void() : transmit_at(outgoing_.front().arrival);
  if (retries_ == (is_connected_ ? most_data_retries : most_call_retries)) return break_off(ETIMEDOUT);
  const Duration first = is_connected_ ? first_data_retry : first_call_retry;
  transmit_at(cluster_.loop.now + std::min(first * (1 << retries_++), longest_retry));
}

void Port::deliver(Segment& segment) {
  if (segment.kind == Segment::Kind::call) return reach_listener() ? void() : break_off(ECONNREFUSED);
  const std::shared_ptr<Port> peer = peer_.lock();
  if (!peer || peer->error_ != 0 || (peer->is_closed_ && segment.kind != Segment::Kind::end)) {
    if (peer && peer->error_ == 0 && !peer->outgoing_.empty()) return peer->send_reset();
    if (peer) peer->break_off(ECONNRESET);
    if (cluster_.carries(peer_machine_, process.machine)) break_off(has_ended_ ? EPIPE : ECONNRESET);
    return;
  }
  if (segment.kind == Segment::Kind::reset) return peer->break_off(ECONNRESET);
  peer->is_connected_ = true;
  peer->has_ended_ = peer->has_ended_ || segment.kind == Segment::Kind::end;
  if (!peer->is_shut_) peer->input_ += segment.bytes;
  peer->changed();
}

void Port::break_off(int error) {
  if (error_ != 0) return;
  cluster_.loop.note(process.number, "socket {} breaks with errno {}", number, error);
  error_ = error;
  outgoing_.clear();
  outgoing_bytes_ = unacknowledged_bytes_ = retries_ = 0;
  changed();
}

void Port::reset() {
  if (const std::shared_ptr<Port> peer = peer_.lock()) peer->break_off(ECONNRESET);
  break_off(ECONNRESET);
}

// It follows what is on the wire. What was waiting for the peer's window is lost.
void Port::send_reset() {
  while (!outgoing_.empty() && (retries_ > 0 || room() < cluster_.habits.window_bytes / 2)) {
    outgoing_bytes_ -= outgoing_.back().bytes.size();
    outgoing_.pop_back();
  }
  send(Segment::Kind::reset);
}

// Closing with input unread resets the connection.
void Port::close() {
  const std::shared_ptr<Port> self = shared_from_this();
  cluster_.loop.note(process.number, "socket {} closes", number);
  cluster_.sockets.ports_.erase({process.number, number});
  is_closed_ = true;
  on_change = nullptr;
  if (is_listening_) {
    cluster_.sockets.listeners_.erase({process.machine, std::string(address.bytes())});
    for (const std::shared_ptr<Port>& caller : std::exchange(callers_, {})) {
      if (!caller->is_closed_) caller->close();
    }
  }
  if (!is_connected_) outgoing_.clear();
  if (!is_connected_ || error_ != 0) return;
  if (read_ < input_.size()) return send_reset();
  if (!is_shut_) send(Segment::Kind::end);
}

}  // namespace lockstep::network
