// Listening sockets and connections that are served together. Each connection begins with a handshake, and a
// handler hears only of the callers that pass it.
#pragma once

#include <map>
#include <vector>

#include "net/fields.h"
#include "net/frame_stream.h"
#include "net/handshake.h"

namespace lockstep::net {

using ConnectionId = std::uint64_t;  // Never reused.
constexpr ConnectionId no_connection = 0;

// Where to call, and the token that admits a caller.
struct Endpoint {
  Address address;
  std::string token;
  LOCKSTEP_FIELDS(address, token)
};

struct Disconnect {
  enum class Cause {
    ended,        // The other end closed or reset it.
    absent,       // Nobody listens there.
    unreachable,  // The network, or this machine, is in the way.
    rejected,
    damaged,
  };
  Cause cause;
  std::string why;
};

// A message that has to wait for its connection.
struct HeldMessage {
  std::size_t size() const { return message.size() + (body ? body->bytes.size() : 0); }

  std::string message;
  Loan body;
};

// For one thread at a time, but for `wait` and `wake`. It opens nothing until it first listens or dials.
class SocketPoller {
 public:
  static constexpr std::size_t most_message_bytes = std::size_t{1} << 31;

  // Called within `poll`. They may listen, dial and send, but not close.
  class Handler {
   public:
    virtual void accepted(ConnectionId /*connection*/, std::string_view /*hello*/) {}
    virtual void received(ConnectionId connection, std::string_view message) = 0;
    virtual void received_body(ConnectionId /*connection*/) {}
    virtual void closed(ConnectionId connection, const Disconnect& disconnect) = 0;
    virtual void rejected_caller(const std::string& /*why*/) {}

   protected:
    ~Handler() = default;
  };

  // Both ends must choose alike. Control messages are encrypted, since they carry further tokens.
  enum class Privacy { encrypted, plain };
  explicit SocketPoller(Platform& platform, Privacy privacy = Privacy::encrypted)
      : platform_(platform), privacy_(privacy) {}

  // A local name also admits only this process's user.
  Endpoint listen(const Address& address, std::string token, Handler& handler);
  // Messages may follow at once, and are held until the handshake is over. A failure is reported by `poll`.
  ConnectionId dial(const Endpoint& endpoint, std::string_view hello, Handler& handler);
  void send(ConnectionId connection, Parts message, Loan body = nullptr);  // A body is never encrypted.
  void expect_body(ConnectionId connection, Loan room);                    // Within `received`.
  void close_all(const Handler& handler);  // Its listeners and connections, with no event.

  bool poll();                                // Never waits. Returns whether anything happened.
  bool try_reading(ConnectionId connection);  // The same for one connection, in one system call.
  Duration longest_wait() const;              // Before `poll` is due again.
  Poller& sockets();                          // To wait on.

  bool is_retransmitting(ConnectionId connection) const;
  std::size_t queued_bytes(const Handler& handler) const;
  std::size_t held_bytes() const { return held_bytes_; }  // For a handshake to end.

  std::size_t read_ahead = 4 << 10;  // See FrameStream::fill. What it takes of a body is copied.

 private:
  struct Listener {
    std::unique_ptr<Socket> socket;
    std::string token;
    Handler* handler;
    std::map<ConnectionId, Time> strangers;  // Callers that have yet to prove themselves, and when each came.
    bool has_callers = false;
  };
  // A connection until its handshake is over.
  struct Opening {
    Handshake handshake;
    Endpoint callee;
    Listener* listener = nullptr;  // That accepted it.
    std::vector<HeldMessage> held;
    int calls = 1;
  };
  struct Ciphers {
    Cipher outgoing;
    Cipher incoming;
  };
  struct Connection {
    bool is_stranger() const { return opening && opening->listener != nullptr; }

    FrameStream stream;
    Handler* handler;
    std::unique_ptr<Opening> opening;
    std::optional<Ciphers> ciphers;
    bool awaits_room = false;
  };
  struct FailedDial {
    ConnectionId connection;
    Handler* handler;
    Disconnect disconnect;
  };

  Connection& add(ConnectionId id, std::unique_ptr<Socket> socket, Handler& handler, Opening opening);
  Connection remove(ConnectionId id);
  void call(ConnectionId id, const Endpoint& endpoint, std::string hello, Handler& handler);
  void watch(ConnectionId id, Connection& connection);
  void accept_callers(Listener& listener);
  void dismiss(ConnectionId id, const std::string& why);
  void finish_handshake(ConnectionId id, Connection& connection);
  std::optional<Disconnect> deliver(ConnectionId id, Connection& connection);
  std::optional<Disconnect> read(ConnectionId id, Connection& connection);
  void end(ConnectionId id, const Disconnect& disconnect);

  Platform& platform_;
  Privacy privacy_;
  std::unique_ptr<Poller> sockets_;
  std::map<ConnectionId, Listener> listeners_;
  std::map<ConnectionId, Connection> connections_;
  std::vector<FailedDial> failed_dials_;
  std::size_t held_bytes_ = 0;
  ConnectionId last_id_ = no_connection;
};

}  // namespace lockstep::net
