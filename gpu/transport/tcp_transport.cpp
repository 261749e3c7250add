// Packets over TCP. Two processes connect when either first writes. Both must use one connection, or every
// packet would cost an acknowledgement of its own. So the one with the lower id chooses: its own call if it
// has made one, and otherwise the other's, which it welcomes with an empty message.
#include <utility>

#include "bootstrap/launcher.h"
#include "net/message.h"
#include "net/socket_poller.h"
#include "transport/packet_transport.h"

namespace lockstep {
namespace {

constexpr std::size_t most_copied_bytes = 4 << 10;

class TcpTransport final : public PacketTransport, net::SocketPoller::Handler {
 public:
  explicit TcpTransport(net::Platform& machine)
      : PacketTransport(TransportKind::tcp, machine, most_copied_bytes),
        poller_(machine, net::SocketPoller::Privacy::plain),
        address_{machine.random() | 1, net::encode(poller_.listen(NetworkSettings::read(machine).interface,
                                                                  machine.random_token(), *this))} {}

  TransportAddress address() const override { return address_; }
  std::size_t unsent() const override {
    return held_bytes_ + poller_.held_bytes() + poller_.queued_bytes(*this);
  }

  bool arm(net::Poller& poller) override {
    poller.wake_once_for(poller_.sockets());
    return true;
  }

 private:
  struct Route {
    net::Endpoint endpoint;
    net::ConnectionId connection = net::no_connection;  // Once it is chosen.
    net::ConnectionId spare = net::no_connection;       // The call of the higher id, unless that is chosen.
    std::vector<net::HeldMessage> held;
  };

  void reach(int /*process*/, const TransportAddress& address) override {
    routes_[address.id].endpoint = net::decode<net::Endpoint>(address.bytes);
  }

  void write(Peer peer, Packet& packet) override {
    Route& route = routes_.at(peer);
    if (route.connection == net::no_connection && route.spare == net::no_connection) {
      const net::ConnectionId call = poller_.dial(route.endpoint, net::encode(address_.id), *this);
      (address_.id < peer ? route.connection : route.spare) = call;
      peer_on_[call] = peer;
    }
    if (route.connection != net::no_connection)
      return poller_.send(route.connection, packet.parts(), std::move(packet.body));
    held_bytes_ +=
        route.held.emplace_back(net::HeldMessage{packet.parts().joined(), std::move(packet.body)}).size();
  }

  void choose(Route& route, net::ConnectionId connection) {
    route.connection = connection;
    for (const net::HeldMessage& held : std::exchange(route.held, {})) {
      held_bytes_ -= held.size();
      poller_.send(connection, {held.message}, held.body);
    }
  }

  // Reading ahead saves a system call, but what it takes of a GPU's staged bytes would have to be copied.
  bool poll() override {
    poller_.read_ahead =
        has_regions() ? net::frame_prefix_bytes + sizeof(PacketHeader) : 2 * most_copied_bytes;
    // With one peer there is no need to ask which has sent something, but now and then, for the listener's
    // sake.
    const bool reads_first = routes_.size() == 1 && ++polls_ % 16 != 0 && poller_.queued_bytes(*this) == 0;
    return (reads_first && poller_.try_reading(routes_.begin()->second.connection)) || poller_.poll();
  }
  bool has_queued_packets() const override { return unsent() > 0; }

  void accepted(net::ConnectionId connection, std::string_view hello) override {
    const Peer peer = peer_on_[connection] = net::decode<Peer>(hello);
    Route& route = routes_[peer];
    if (address_.id < peer && (route.connection == net::no_connection || is_disconnected(peer)))
      poller_.send(connection, {});
    route.connection == net::no_connection ? choose(route, connection) : void(route.spare = connection);
  }

  void received(net::ConnectionId connection, std::string_view message) override {
    const Peer peer = peer_on_.at(connection);
    if (message.empty()) return choose(routes_.at(peer), connection);
    std::optional<Packet> packet = open_packet(peer, message);
    if (!packet) return;
    if (!packet->body) return deliver(peer, *packet);
    poller_.expect_body(connection, packet->body);
    arriving_[connection] = std::move(*packet);
  }

  void received_body(net::ConnectionId connection) override {
    deliver(peer_on_.at(connection), arriving_.extract(connection).mapped());
  }

  void closed(net::ConnectionId connection, const net::Disconnect& disconnect) override {
    const Peer peer = peer_on_.extract(connection).mapped();
    arriving_.erase(connection);
    Route& route = routes_.at(peer);
    if (address_.id < peer && connection == route.connection)
      poller_.send(route.spare, {});                                        // It may still be waiting.
    if (route.connection == net::no_connection) choose(route, connection);  // Which drops what is held.
    if (disconnect.cause == net::Disconnect::Cause::damaged) note_damage(peer);
    note_disconnect(peer, "tcp: " + disconnect.why);
  }

  net::SocketPoller poller_;
  TransportAddress address_;
  std::map<Peer, Route> routes_;
  std::map<net::ConnectionId, Peer> peer_on_;
  std::size_t held_bytes_ = 0;
  unsigned polls_ = 0;
  std::map<net::ConnectionId, Packet> arriving_;  // Whose bodies have yet to come.
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(net::Platform& platform) {
  return std::make_unique<TcpTransport>(platform);
}

}  // namespace lockstep
