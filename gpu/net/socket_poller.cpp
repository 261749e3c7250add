#include "net/socket_poller.h"

#include <utility>

namespace lockstep::net {
namespace {

using namespace std::chrono_literals;
using Cause = Disconnect::Cause;

constexpr std::size_t most_greeting_bytes = 1024;

// Callers that have not proved themselves yet can hold only so many descriptors, and for only so long.
constexpr std::size_t most_strangers = 64;
constexpr auto stranger_timeout = 30s;
constexpr auto stranger_timeout_in_a_crowd = 2s;
constexpr std::string_view too_slow = "the caller said nothing";  // One of ours then calls again.
// It does that a few times for these too, since a handshake may be damaged on its way.
constexpr std::string_view garbled_call = "the caller is not Lockstep",
                           garbled_answer = "what answers is not Lockstep";
constexpr int most_garbled_calls = 8;

Disconnect disconnect_for(int error) {
  if (error == 0) return {Cause::ended, "it closed the connection"};
  if (error == ECONNREFUSED) return {Cause::absent, error_text(error)};
  return {error == ECONNRESET || error == EPIPE ? Cause::ended : Cause::unreachable, error_text(error)};
}

}  // namespace

Poller& SocketPoller::sockets() {
  if (!sockets_) sockets_ = platform_.make_poller();
  return *sockets_;
}

Endpoint SocketPoller::listen(const Address& address, std::string token, Handler& handler) {
  std::unique_ptr<Socket> socket = platform_.listen(address);
  sockets().watch(*socket, ++last_id_, Poller::Interest::callers);
  Endpoint endpoint{socket->address(), token};
  listeners_.emplace(last_id_, Listener{std::move(socket), std::move(token), &handler});
  return endpoint;
}

void SocketPoller::close_all(const Handler& handler) {
  for (auto entry = connections_.begin(); entry != connections_.end();) {
    const auto& [id, connection] = *entry++;
    if (connection.handler == &handler) remove(id);
  }
  std::erase_if(failed_dials_, [&](const FailedDial& dial) { return dial.handler == &handler; });
  std::erase_if(listeners_, [&](const auto& entry) {
    if (entry.second.handler == &handler) sockets().forget(*entry.second.socket);
    return entry.second.handler == &handler;
  });
}

SocketPoller::Connection& SocketPoller::add(ConnectionId id, std::unique_ptr<Socket> socket, Handler& handler,
                                            Opening opening) {
  sockets().watch(*socket, id, Poller::Interest::input);
  Connection added{FrameStream(std::move(socket)), &handler, std::make_unique<Opening>(std::move(opening))};
  return connections_.emplace(id, std::move(added)).first->second;
}

SocketPoller::Connection SocketPoller::remove(ConnectionId id) {
  Connection connection = std::move(connections_.extract(id).mapped());
  sockets().forget(connection.stream.socket());
  if (connection.is_stranger()) connection.opening->listener->strangers.erase(id);
  if (connection.opening) {
    for (const HeldMessage& held : connection.opening->held) held_bytes_ -= held.size();
  }
  return connection;
}

void SocketPoller::watch(ConnectionId id, Connection& connection) {
  const bool awaits_room = connection.stream.queued_bytes() > 0;
  if (std::exchange(connection.awaits_room, awaits_room) == awaits_room) return;
  sockets().watch(connection.stream.socket(), id,
                  awaits_room ? Poller::Interest::input_and_room : Poller::Interest::input);
}

ConnectionId SocketPoller::dial(const Endpoint& endpoint, std::string_view hello, Handler& handler) {
  call(++last_id_, endpoint, std::string(hello), handler);
  return last_id_;
}

void SocketPoller::call(ConnectionId id, const Endpoint& endpoint, std::string hello, Handler& handler) {
  NewSocket made = platform_.connect(endpoint.address);
  if (!made.socket || made.socket->is_another_users()) {
    const Disconnect foreign{Cause::rejected, "it belongs to another user"};
    failed_dials_.push_back({id, &handler, made.socket ? foreign : disconnect_for(made.error)});
    return sockets().wake();
  }
  Connection& connection =
      add(id, std::move(made.socket), handler,
          {{Handshake::Side::caller, endpoint.token, platform_.random_token(), std::move(hello)}, endpoint});
  connection.stream.send({connection.opening->handshake.greeting()});
  watch(id, connection);
}

void SocketPoller::send(ConnectionId id, Parts message, Loan body) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  if (connection.opening) {
    held_bytes_ +=
        connection.opening->held.emplace_back(HeldMessage{message.joined(), std::move(body)}).size();
  } else if (connection.ciphers) {
    connection.stream.send({connection.ciphers->outgoing.encrypt(message.joined())});
  } else {
    connection.stream.send(message, std::move(body));
  }
  watch(id, connection);
}

void SocketPoller::expect_body(ConnectionId id, Loan room) {
  connections_.at(id).stream.expect_body(std::move(room));
}

void SocketPoller::dismiss(ConnectionId id, const std::string& why) {
  Connection connection = remove(id);
  connection.stream.send({why});
  connection.handler->rejected_caller(why);
}

void SocketPoller::accept_callers(Listener& listener) {
  auto& strangers = listener.strangers;
  const bool is_crowded = listener.has_callers && strangers.size() >= most_strangers;
  while (!strangers.empty() && platform_.now() - strangers.begin()->second >
                                   (is_crowded ? stranger_timeout_in_a_crowd : stranger_timeout)) {
    dismiss(strangers.begin()->first, std::string(too_slow));
  }
  while (listener.has_callers && strangers.size() < most_strangers) {
    NewSocket caller = listener.socket->accept();
    if (!caller.socket) {
      listener.has_callers = caller.error != EAGAIN;
      return;
    }
    const bool is_foreign = caller.socket->is_another_users();
    add(++last_id_, std::move(caller.socket), *listener.handler,
        {{Handshake::Side::listener, listener.token, platform_.random_token()}, {}, &listener});
    strangers.emplace(last_id_, platform_.now());
    if (is_foreign) dismiss(last_id_, "the caller is another user");
  }
}

void SocketPoller::finish_handshake(ConnectionId id, Connection& connection) {
  using Side = Handshake::Side;
  const std::unique_ptr<Opening> opening = std::move(connection.opening);
  const Handshake& handshake = opening->handshake;
  const Side other = handshake.side() == Side::caller ? Side::listener : Side::caller;
  if (privacy_ == Privacy::encrypted)
    connection.ciphers = {handshake.cipher(handshake.side()), handshake.cipher(other)};
  for (const HeldMessage& held : opening->held) {
    held_bytes_ -= held.size();
    send(id, {held.message}, held.body);
  }
  if (opening->listener == nullptr) return;
  opening->listener->strangers.erase(id);
  connection.handler->accepted(id, handshake.hello());
}

std::optional<Disconnect> SocketPoller::deliver(ConnectionId id, Connection& connection) {
  FrameStream& stream = connection.stream;
  for (;;) {
    if (stream.take_body()) connection.handler->received_body(id);
    const auto message = stream.next(connection.opening ? most_greeting_bytes : most_message_bytes);
    if (!message) return std::nullopt;
    if (connection.opening) {
      const Handshake::Step step = connection.opening->handshake.hear(*message);
      if (!step.objection.empty()) return Disconnect{Cause::rejected, step.objection};
      if (!step.reply.empty()) stream.send({step.reply});
      watch(id, connection);
      if (step.done) finish_handshake(id, connection);
    } else if (!connection.ciphers) {
      connection.handler->received(id, *message);
    } else if (const std::optional<std::string> plain = connection.ciphers->incoming.decrypt(*message)) {
      connection.handler->received(id, *plain);
    } else {
      return Disconnect{Cause::damaged, "a message was changed on its way"};
    }
  }
}

// The rest of a long message has usually come with its start.
std::optional<Disconnect> SocketPoller::read(ConnectionId id, Connection& connection) {
  FrameStream& stream = connection.stream;
  bool more = true;
  for (int reads = 0; more && !stream.damaged() && (reads == 0 || (reads == 1 && stream.is_midway()));
       ++reads) {
    more = stream.fill(read_ahead);
    if (auto disconnect = deliver(id, connection)) return disconnect;
  }
  if (stream.damaged()) {
    if (!connection.opening) return Disconnect{Cause::damaged, "a message failed its CRC-32"};
    return Disconnect{Cause::rejected, std::string(connection.is_stranger() ? garbled_call : garbled_answer)};
  }
  if (more) return std::nullopt;
  if (connection.is_stranger()) return Disconnect{Cause::rejected, "the caller hung up"};
  Disconnect disconnect = disconnect_for(stream.error());
  // Only something on the way can refuse a connection that was open.
  if (!connection.opening && disconnect.cause == Cause::absent) disconnect.cause = Cause::unreachable;
  return disconnect;
}

// The socket stays open until the handler has heard, so it can report damage before the peer sees an end.
void SocketPoller::end(ConnectionId id, const Disconnect& disconnect) {
  if (connections_.at(id).is_stranger()) return dismiss(id, disconnect.why);
  const Connection ended = remove(id);
  const bool is_garbled = disconnect.why == garbled_call || disconnect.why == garbled_answer;
  if (!ended.opening ||
      (is_garbled ? ended.opening->calls == most_garbled_calls : disconnect.why != too_slow))
    return ended.handler->closed(id, disconnect);
  call(id, ended.opening->callee, ended.opening->handshake.hello(), *ended.handler);
  if (connections_.contains(id))
    connections_.at(id).opening->calls = ended.opening->calls + (is_garbled ? 1 : 0);
  for (const HeldMessage& held : ended.opening->held) send(id, {held.message}, held.body);
}

bool SocketPoller::poll() {
  Poller::Event events[64];
  const std::size_t count = sockets().take(events);
  for (const auto& [id, has_input] : std::span(events, count)) {
    if (listeners_.contains(id)) listeners_.at(id).has_callers = true;
    const auto found = connections_.find(id);
    if (found == connections_.end()) continue;
    found->second.stream.flush();
    watch(id, found->second);
    if (const auto disconnect = has_input ? read(id, found->second) : std::nullopt) end(id, *disconnect);
  }
  for (auto& [id, listener] : listeners_) accept_callers(listener);
  if (failed_dials_.empty()) return count > 0;
  for (const FailedDial& dial : std::exchange(failed_dials_, {}))
    dial.handler->closed(dial.connection, dial.disconnect);
  return true;
}

bool SocketPoller::try_reading(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.opening) return false;
  const std::uint64_t before = found->second.stream.bytes_read();
  const std::optional<Disconnect> disconnect = read(id, found->second);
  if (disconnect) end(id, *disconnect);
  return disconnect || found->second.stream.bytes_read() != before;
}

Duration SocketPoller::longest_wait() const {
  if (!failed_dials_.empty()) return 0ms;
  for (const auto& [id, listener] : listeners_) {
    if (listener.has_callers || !listener.strangers.empty()) return 100ms;
  }
  return forever;
}

bool SocketPoller::is_retransmitting(ConnectionId id) const {
  const auto found = connections_.find(id);
  return found != connections_.end() && found->second.stream.socket().is_retransmitting();
}

std::size_t SocketPoller::queued_bytes(const Handler& handler) const {
  std::size_t bytes = 0;
  for (const auto& [id, connection] : connections_) {
    if (connection.handler == &handler) bytes += connection.stream.queued_bytes();
  }
  return bytes;
}

}  // namespace lockstep::net
