// Packets over UCX. A frame's tag is its sender, which is odd. A body is a message of its own, with an even
// tag, unless a rail writes it. The packets behind such a put are held until that is done.
#include <deque>

#include "net/wait.h"
#include "transport/ucx/ucx_rails.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

class UcxTransport final : public PacketTransport {
 public:
  explicit UcxTransport(net::Platform& machine)
      : PacketTransport(TransportKind::ucx, machine, 64 << 10),
        id_(machine.random() | 1),
        worker_(api_, api_.context_for_messages(machine), std::bind_front(&UcxTransport::note_status, this)),
        rails_(api_, machine,
               {std::bind_front(&UcxTransport::tell, this), std::bind_front(&UcxTransport::region, this),
                std::bind_front(&UcxTransport::note_status, this)}) {}

  ~UcxTransport() override {
    for (const auto& [peer, route] : routes_) note_disconnect(peer, "closed");
    rails_.close();
    worker_.close();
    net::Wait{platform, std::chrono::seconds(1)}.until(
        [&] { return progress() == Activity::idle && worker_.is_closed() && rails_.is_closed(); });
  }

  std::size_t unsent() const override {
    std::size_t sends = 0;
    for (const Peer peer : busy_) sends += routes_.at(peer).sends.size() + routes_.at(peer).held.size();
    return sends;
  }

  TransportAddress address() const override { return {id_, worker_.address()}; }

 private:
  struct Transfer {
    net::Loan bytes;
    UcxRequest request;
  };
  struct Outgoing {
    net::Loan frame;
    net::Loan body;
    ucp_tag_t body_tag;
    PendingPut written;
  };
  struct Arrival {
    net::Loan frame;
    Packet packet;
    UcxRequest body;
  };
  struct Route {
    std::string address;
    ucp_ep_h endpoint = nullptr;
    bool broke_off = false;  // A packet from it was lost, so no later one may be delivered.
    std::deque<Outgoing> held;
    std::deque<Transfer> sends;
    std::deque<Transfer> frames;
    std::deque<Arrival> arrivals;
  };

  static ucp_tag_t body_tag(Peer sender, const PacketHeader& header) {
    return sender - 1 + 2 * ucp_tag_t{header.body_number};
  }

  // Endpoints are made on first use. The first shows now whether UCX has a way out at all.
  void reach(int process, const TransportAddress& address) override {
    routes_[address.id].address = address.bytes;
    if (std::exchange(has_a_way_out_, true) || worker_.endpoint(address.id, address.bytes) != nullptr) return;
    fail(ErrorCode::network,
         "UCX has no way to process {}; see its log and UCX_NET_DEVICES, or set LOCKSTEP_TRANSPORT=tcp",
         process);
  }

  void enroll(EnrolledRegion& region) override {
    if (region.gpu != nullptr || !region.nic.empty()) rails_.enroll(region);
  }
  void withdraw(MemoryKey key) override { rails_.withdraw(key); }

  void write(Peer peer, Packet& packet) override {
    const bool is_written = packet.region && packet.region->handle;
    packet.header.is_written = is_written;
    if (is_written) rails_.write(peer, packet);
    if (packet.header.kind == PacketHeader::Kind::flush) rails_.give_back_grants(peer);
    Outgoing outgoing{net::make_frame(packet.parts(), pool), nullptr, body_tag(id_, packet.header)};
    is_written ? void(outgoing.written = packet.body) : void(outgoing.body = std::move(packet.body));
    Route& route = routes_.at(peer);
    if (route.held.empty() && !is_written) return send(peer, std::move(outgoing));
    route.held.push_back(std::move(outgoing));
    busy_.insert(peer);
  }

  void tell(Peer peer, const MessageHeader& word, net::Bytes payload) {
    const Packet packet{{.kind = PacketHeader::Kind::of_transport, .message = word}, {}, payload};
    send(peer, id_, net::make_frame(packet.parts(), pool));
  }

  void send(Peer peer, Outgoing outgoing) {
    send(peer, id_, std::move(outgoing.frame));
    if (outgoing.body) send(peer, outgoing.body_tag, std::move(outgoing.body));
  }

  void send(Peer peer, ucp_tag_t tag, net::Loan message) {
    Route& route = routes_.at(peer);
    if (route.endpoint == nullptr && !is_disconnected(peer))
      route.endpoint = worker_.endpoint(peer, route.address);
    if (is_disconnected(peer)) return;
    void* result =
        api_.ucp_tag_send_nbx(route.endpoint, message->bytes.data(), message->bytes.size(), tag, &plain_);
    if (!UCS_PTR_IS_PTR(result)) return note_status(peer, UCS_PTR_RAW_STATUS(result), "send");
    route.sends.push_back({std::move(message), UcxRequest(result)});
    busy_.insert(peer);
  }

  bool poll() override {
    const bool has_progressed = worker_.progress();
    bool happened = rails_.progress() || has_progressed;
    ucp_tag_recv_info_t found;
    while (ucp_tag_message_h message = api_.ucp_tag_probe_nb(worker_.handle, 1, 1, 1, &found)) {
      net::Loan frame = pool.take(found.length);
      const UcxRequest request(
          api_.ucp_tag_msg_recv_nbx(worker_.handle, frame->bytes.data(), found.length, message, &plain_));
      routes_[found.sender_tag].frames.push_back({std::move(frame), request});
      busy_.insert(found.sender_tag);
    }
    for (auto next = busy_.begin(); next != busy_.end();) {
      const Peer peer = *next;
      Route& route = routes_.at(peer);
      if (is_disconnected(peer)) {
        rails_.forget(peer);
        route.held.clear();
        for (auto it = route.arrivals.begin(); !has_progressed && it != route.arrivals.end(); ++it)
          it->body.cancel(api_, worker_.handle);
      }
      happened = take_in(peer, route) || happened;
      happened = send_on(peer, route) || happened;
      const bool is_idle =
          route.held.empty() && route.sends.empty() && route.frames.empty() && route.arrivals.empty();
      next = is_idle ? busy_.erase(next) : std::next(next);
    }
    return happened;
  }

  bool send_on(Peer peer, Route& route) {
    bool happened = false;
    for (; !route.held.empty() && route.held.front().written.expired(); happened = true) {
      Outgoing first = std::move(route.held.front());
      route.held.pop_front();
      send(peer, std::move(first));
    }
    for (; !route.sends.empty() && has_ended(peer, route.sends.front().request, "send"); happened = true)
      route.sends.pop_front();
    return happened;
  }

  // The rails' words may be what an earlier packet of this process waits for, so they are heard at once.
  bool take_in(Peer peer, Route& route) {
    bool happened = false;
    for (; !route.frames.empty() && has_ended(peer, route.frames.front().request, "receive");
         happened = true) {
      deliver_whole(peer, route);  // In case this one is damaged.
      Transfer frame = std::move(route.frames.front());
      route.frames.pop_front();
      route.broke_off = route.broke_off || frame.request.status(api_) != UCS_OK;
      std::optional<Packet> packet = route.broke_off ? std::nullopt : open_frame(peer, frame.bytes);
      if (!packet) continue;
      if (packet->header.kind == PacketHeader::Kind::of_transport) {
        if (!is_disconnected(peer)) rails_.hear(peer, packet->header.message, packet->payload);
        continue;
      }
      Arrival& arrival = route.arrivals.emplace_back(Arrival{std::move(frame.bytes), std::move(*packet)});
      if (const net::Loan& body = arrival.packet.body) {
        arrival.body =
            UcxRequest(api_.ucp_tag_recv_nbx(worker_.handle, body->bytes.data(), body->bytes.size(),
                                             body_tag(peer, arrival.packet.header), ~ucp_tag_t{0}, &plain_));
      }
    }
    return deliver_whole(peer, route) || happened;
  }

  bool deliver_whole(Peer peer, Route& route) {
    bool happened = false;
    for (; !route.arrivals.empty() && has_ended(peer, route.arrivals.front().body, "receive");
         happened = true) {
      Arrival arrival = std::move(route.arrivals.front());
      route.arrivals.pop_front();
      route.broke_off = route.broke_off || arrival.body.status(api_) != UCS_OK;
      if (!route.broke_off) deliver(peer, arrival.packet);
    }
    return happened;
  }

  bool has_ended(Peer peer, UcxRequest& request, const char* step) {
    const ucs_status_t status = request.status(api_);
    if (status != UCS_INPROGRESS) note_status(peer, status, step);
    return status != UCS_INPROGRESS;
  }

  bool has_queued_packets() const override { return !busy_.empty() || rails_.is_writing(); }

  void note_status(Peer peer, ucs_status_t status, const char* step) {
    if (status != UCS_OK) {
      note_disconnect(peer, fmt::format("UCX cannot {}: {}", step, api_.ucs_status_string(status)));
      busy_.insert(peer);
    }
  }

  UcxLibrary& api_ = UcxLibrary::of_this_process();
  const ucp_request_param_t plain_{};
  Peer id_;
  std::map<Peer, Route> routes_;
  std::set<Peer> busy_;  // Whose routes have something to do.
  UcxWorker worker_;
  UcxRails rails_;
  bool has_a_way_out_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_ucx_transport(net::Platform& platform) {
  return std::make_unique<UcxTransport>(platform);
}

}  // namespace lockstep
