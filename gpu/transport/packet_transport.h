// A Transport over anything that carries packets reliably and in order. A put is carried out by the target's
// process. Each channel numbers its packets, so one that is lost is missed at the next.
#pragma once

#include <map>
#include <set>

#include "net/frame_stream.h"
#include "transport/transport.h"

namespace lockstep {

struct PacketHeader {
  enum class Kind : std::uint64_t { message, put, put_with_signal, flush, flushed };

  std::uint64_t channel = 0;
  std::uint64_t number = 0;
  Kind kind = Kind::message;
  MessageHeader message;  // A put's words are its key and offset, and its signal's offset and value.
};

class PacketTransport : public Transport {
 public:
  using Peer = std::uint64_t;  // TransportAddress::id

  std::unique_ptr<Channel> open(std::uint64_t id, Channel::Listener& listener) final;
  Activity progress() final;
  bool takes_new_channels() override { return !has_failed_; }
  bool arm(net::Poller& /*poller*/) override { return false; }
  std::size_t unsent() const override { return 0; }

 protected:
  PacketTransport(TransportKind kind, net::Platform& its_platform) : platform(its_platform), kind_(kind) {}

  virtual void reach(int process, const TransportAddress& address) = 0;  // Once for each peer.
  virtual void write(Peer peer, const PacketHeader& header, net::Bytes payload) = 0;
  virtual bool poll() = 0;  // Returns whether anything happened. If it throws, all channels fail.
  virtual bool has_queued_packets() const = 0;
  // Whether all packets so far are sure to arrive, with no word from the peer, `waited` after a flush began.
  virtual bool has_handed_over(Peer /*peer*/, net::Duration /*waited*/) const { return false; }

  void deliver(Peer peer, const PacketHeader& header, net::Bytes payload);
  void deliver(Peer peer, std::string_view packet);
  void deliver_frame(Peer peer, std::string_view frame);  // With its CRC.
  static net::Parts parts_of(const PacketHeader& header, net::Bytes payload) {
    return {net::image_of(header), net::text_of(payload)};
  }

  void note_damage(Peer peer);
  void note_disconnect(Peer peer, const std::string& why);  // Nothing is written to it afterwards.
  bool is_disconnected(Peer peer) const { return disconnected_.contains(peer); }

  net::Platform& platform;

 private:
  class PacketChannel;

  TransportKind kind_;
  std::map<std::uint64_t, PacketChannel*> channels_;
  std::set<Peer> reached_;
  std::map<Peer, std::string> disconnected_;
  int pending_flushes_ = 0;
  bool has_failed_ = false;
};

std::unique_ptr<Transport> make_shm_transport(net::Platform& platform);
std::unique_ptr<Transport> make_tcp_transport(net::Platform& platform);
std::unique_ptr<Transport> make_mpi_transport(net::Platform& platform, std::shared_ptr<MpiHandle> mpi);
std::unique_ptr<Transport> make_ucx_transport(net::Platform& platform);
std::string why_no_mpi(MpiHandle* mpi);
std::string why_no_ucx(net::Platform& platform);

}  // namespace lockstep
