// Packets over TCP. Two processes connect when either first writes, and each keeps to the first connection
// that it knew.
#include "bootstrap/launcher.h"
#include "net/message.h"
#include "net/socket_poller.h"
#include "transport/packet_transport.h"

namespace lockstep {
namespace {

class TcpTransport final : public PacketTransport, net::SocketPoller::Handler {
 public:
  explicit TcpTransport(net::Platform& machine)
      : PacketTransport(TransportKind::tcp, machine),
        poller_(machine, net::SocketPoller::Privacy::plain),
        address_{machine.random() | 1, net::encode(poller_.listen(NetworkSettings::read(machine).interface,
                                                                  machine.random_token(), *this))} {}

  TransportAddress address() const override { return address_; }
  std::size_t unsent() const override { return poller_.held_bytes() + poller_.queued_bytes(*this); }

  bool arm(net::Poller& poller) override {
    poller.wake_once_for(poller_.sockets());
    return true;
  }

 private:
  struct Route {
    net::Endpoint endpoint;
    net::ConnectionId connection = net::no_connection;
  };

  void reach(int /*process*/, const TransportAddress& address) override {
    routes_[address.id].endpoint = net::decode<net::Endpoint>(address.bytes);
  }

  void write(Peer peer, const PacketHeader& header, net::Bytes payload) override {
    Route& route = routes_.at(peer);
    if (route.connection == net::no_connection) {
      route.connection = poller_.dial(route.endpoint, net::encode(address_.id), *this);
      peer_on_[route.connection] = peer;
    }
    poller_.send(route.connection, parts_of(header, payload));
  }

  bool poll() override { return poller_.poll(); }
  bool has_queued_packets() const override { return unsent() > 0; }

  void accepted(net::ConnectionId connection, std::string_view hello) override {
    Route& route = routes_[peer_on_[connection] = net::decode<Peer>(hello)];
    if (route.connection == net::no_connection) route.connection = connection;
  }

  void received(net::ConnectionId connection, std::string_view message) override {
    deliver(peer_on_.at(connection), message);
  }

  void closed(net::ConnectionId connection, const net::Disconnect& disconnect) override {
    const Peer peer = peer_on_.extract(connection).mapped();
    if (disconnect.cause == net::Disconnect::Cause::damaged) note_damage(peer);
    note_disconnect(peer, "tcp: " + disconnect.why);
  }

  net::SocketPoller poller_;
  TransportAddress address_;
  std::map<Peer, Route> routes_;
  std::map<net::ConnectionId, Peer> peer_on_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(net::Platform& platform) {
  return std::make_unique<TcpTransport>(platform);
}

}  // namespace lockstep
