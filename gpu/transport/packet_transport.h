// A Transport over anything that carries packets reliably and in order. Each channel numbers its packets, so
// one that is lost is missed at the next.
//
// A packet is a header, a note and a payload, under one CRC-32. Lent bytes, and a put's, are its body
// instead: they travel apart, so that the header can say where they land, and it has their CRC-32.
#pragma once

#include <map>
#include <set>

#include "net/frame_stream.h"
#include "transport/transport.h"

namespace lockstep {

struct PacketHeader {
  enum class Kind : std::uint64_t { message, put, put_with_signal, flush, flushed, of_transport };

  std::uint64_t channel = 0;
  std::uint64_t number = 0;
  Kind kind = Kind::message;
  MessageHeader
      message;  // A put has its key and its signal's, and then their offsets and the signal's value.
  std::uint32_t body_bytes = 0;
  std::uint32_t body_crc = 0;
  std::uint32_t body_number = 0;  // Among the sender's, for a transport that matches messages by tags.
  std::uint16_t note_bytes = 0;
  std::uint8_t is_from_gpu = 0;  // The body has no CRC.
  std::uint8_t is_written = 0;   // The sender has put the body in its place.
};

struct EnrolledRegion : Region {
  std::uint64_t channel;
  std::shared_ptr<void> handle;  // Of the network's library.
};

struct Packet {
  net::Parts parts() const { return {net::image_of(header), net::text_of(note), net::text_of(payload)}; }

  PacketHeader header;
  net::Bytes note;
  net::Bytes payload;
  net::Loan body;
  std::shared_ptr<EnrolledRegion> region;  // That a put's body lies in, at this end.
};

class PacketTransport : public Transport {
 public:
  using Peer = std::uint64_t;  // TransportAddress::id

  static constexpr std::size_t largest_frame_bytes =
      net::frame_prefix_bytes + sizeof(PacketHeader) + UINT16_MAX + Channel::max_message_bytes;

  std::unique_ptr<Channel> open(std::uint64_t id, Channel::Listener& listener) final;
  Activity progress() final;
  bool takes_new_channels() override { return !has_failed_; }
  bool arm(net::Poller& /*poller*/) override { return false; }
  std::size_t unsent() const override { return 0; }

 protected:
  PacketTransport(TransportKind kind, net::Platform& its_platform, std::size_t most_bytes_worth_copying)
      : platform(its_platform), kind_(kind), most_bytes_worth_copying_(most_bytes_worth_copying) {}

  virtual void reach(int process, const TransportAddress& address) = 0;  // Once for each peer.
  virtual void write(Peer peer, Packet& packet) = 0;
  virtual bool poll() = 0;  // Returns whether anything happened. If it throws, all channels fail.
  virtual bool has_queued_packets() const = 0;
  // Whether all packets so far are sure to arrive, with no word from the peer, `waited` after a flush began.
  virtual bool has_handed_over(Peer /*peer*/, net::Duration /*waited*/) const { return false; }
  virtual void enroll(EnrolledRegion& /*region*/) {}
  virtual void withdraw(MemoryKey /*key*/) {}

  // A peer's packets are opened in order, and delivered in order once their bodies have come. One that is
  // opened has room for the body that follows it, if any, and otherwise refers to `bytes`.
  std::optional<Packet> open_packet(Peer peer, std::string_view bytes);
  std::optional<Packet> open_frame(Peer peer, const net::Loan& frame);  // With its CRC.
  void deliver(Peer peer, const Packet& packet);

  std::shared_ptr<EnrolledRegion> region(MemoryKey key) const;  // Or null.
  bool has_regions() const { return !regions_.empty(); }

  void note_damage(Peer peer);
  void note_disconnect(Peer peer, const std::string& why);  // Nothing is written to it afterwards.
  bool is_disconnected(Peer peer) const { return disconnected_.contains(peer); }

  net::Platform& platform;
  net::BufferPool pool;

 private:
  class PacketChannel;

  // UCX and MPI can't be made to let go of memory that they have begun to use.
  bool allows_recall() const { return kind_ == TransportKind::tcp; }

  TransportKind kind_;
  std::size_t most_bytes_worth_copying_;
  std::map<std::uint64_t, PacketChannel*> channels_;
  std::map<MemoryKey, std::shared_ptr<EnrolledRegion>> regions_;
  MemoryKey next_key_ = 0;
  std::uint32_t bodies_ = 0;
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
std::string why_mpi_lacks_cuda(MpiHandle& mpi);
std::string why_ucx_lacks_cuda(net::Platform& platform, bool needs_dma_buf);

}  // namespace lockstep
