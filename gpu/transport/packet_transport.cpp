#include "transport/packet_transport.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "lockstep/crc32.h"
#include "vocabulary/fail.h"

namespace lockstep {

class PacketTransport::PacketChannel final : public Channel {
 public:
  PacketChannel(PacketTransport& transport, std::uint64_t id, Listener& listener)
      : transport_(transport), id_(id), listener_(listener) {
    transport.channels_[id] = this;
  }

  ~PacketChannel() override {
    for (const auto& [process, link] : links_) transport_.pending_flushes_ -= link.flush != nullptr ? 1 : 0;
    for (const MemoryKey key : std::set(keys_)) PacketChannel::deregister_memory(key);
    transport_.channels_.erase(id_);
  }

  void connect(int process, const TransportAddress& address) override {
    links_[process] = {address.id};
    process_of_[address.id] = process;
    if (!transport_.reached_.contains(address.id)) transport_.reach(process, address);
    transport_.reached_.insert(address.id);
  }

  MemoryKey register_memory(Region region) override {
    auto enrolled = std::make_shared<EnrolledRegion>(EnrolledRegion{std::move(region), id_});
    transport_.enroll(*enrolled);
    keys_.insert(transport_.next_key_);
    transport_.regions_[transport_.next_key_] = std::move(enrolled);
    return transport_.next_key_++;
  }

  void deregister_memory(MemoryKey key) override {
    keys_.erase(key);
    transport_.regions_.erase(key);
    transport_.withdraw(key);
  }

  PendingPut put(int process, const Put& put, net::Bytes note) override {
    const Put::Signal signal = put.signal.value_or(Put::Signal{});
    Packet packet{{.kind = put.signal ? PacketHeader::Kind::put_with_signal : PacketHeader::Kind::put,
                   .message = {put.key, signal.key, {put.offset, signal.offset, signal.value}}},
                  note};
    if (!put.bytes.empty()) {
      packet.region = region_around(put.bytes);
      attach(packet, net::lend(put.bytes, packet.region));
    }
    PendingPut pending = packet.body;
    write(process, std::move(packet));
    return pending;
  }

  void send(int process, const MessageHeader& header, net::Bytes payload, net::Bytes note) override {
    require_within(payload.size(), max_message_bytes);
    write(process, {{.message = header}, note, payload});
  }

  void lend(int process, const MessageHeader& header, net::Loan payload, net::Bytes note) override {
    Packet packet{{.message = header}, note};
    if (!payload->keeper && !transport_.allows_recall()) payload = transport_.pool.copy_of(payload->bytes);
    if (!payload->bytes.empty()) attach(packet, std::move(payload));
    write(process, std::move(packet));
  }

  std::size_t most_bytes_worth_copying() const override { return transport_.most_bytes_worth_copying_; }

  void flush(int process, Completion& completion) override {
    Link& link = links_.at(process);
    completion = Completion::done;
    if (link.sent == link.flushed || transport_.has_handed_over(link.peer, {})) return;
    completion = Completion::pending;
    transport_.pending_flushes_ += std::exchange(link.flush, &completion) == nullptr ? 1 : 0;
    link.flush_began = transport_.platform.now();
    if (!write(process, {{.kind = PacketHeader::Kind::flush}})) end_flush(link, Completion::failed);
  }

  void review_flushes() {
    for (auto& [process, link] : links_) {
      if (link.flush != nullptr &&
          transport_.has_handed_over(link.peer, transport_.platform.now() - link.flush_began))
        end_flush(link, Completion::done);
    }
  }

  void open(Peer peer, Packet& packet) try {
    const PacketHeader& header = packet.header;
    const auto known = process_of_.find(peer);
    if (has_failed_ || known == process_of_.end() || header.kind == PacketHeader::Kind::flushed) return;
    const int process = known->second;
    Link& link = links_.at(process);
    if (header.number != link.received) {
      lockstep::fail(ErrorCode::network,
                     "a message from process {} was lost on its way: number {} came in place of {}", process,
                     header.number, link.received);
    }
    ++link.received;
    if (!packet.note.empty()) listener_.noted(process, packet.note);
    if (header.body_bytes == 0) return;
    if (header.kind == PacketHeader::Kind::message) {
      packet.body = listener_.landing(process, header.message, header.body_bytes, transport_.allows_recall());
    } else if ((packet.region = target(process, header.message.tag, header.message.words[0],
                                       header.body_bytes, header.is_from_gpu != 0)) &&
               header.is_written == 0) {
      packet.body =
          net::lend(packet.region->bytes.subspan(header.message.words[0], header.body_bytes), packet.region);
    }
  } catch (const Error& error) {
    fail(error);
  }

  void deliver(Peer peer, const Packet& packet) try {
    const PacketHeader& header = packet.header;
    const auto known = process_of_.find(peer);
    if (has_failed_ || known == process_of_.end() || header.kind == PacketHeader::Kind::flush) return;
    const int process = known->second;
    if (header.kind == PacketHeader::Kind::flushed) {
      links_.at(process).flushed = header.number + 1;
      return end_flush(links_.at(process), Completion::done);
    }
    if (header.kind != PacketHeader::Kind::message) return finish_put(process, packet);
    if (packet.body) check_body(process, header, packet.body->bytes);
    listener_.received(process, header.message,
                       {packet.body ? packet.body->bytes : packet.payload, packet.body});
  } catch (const Error& error) {
    fail(error);
  }

  void fail(const Error& error) {
    for (auto& [process, link] : links_) end_flush(link, Completion::failed);
    if (!std::exchange(has_failed_, true)) listener_.failed(error);
  }

  void note_damage(Peer peer) {
    if (process_of_.contains(peer)) fail(damage_by(process_of_.at(peer)));
  }

  // A channel that has never used the connection has lost nothing, and hears of it if it ever does.
  void note_disconnect(Peer peer, const std::string& why) {
    const auto known = process_of_.find(peer);
    if (known == process_of_.end()) return;
    Link& link = links_.at(known->second);
    end_flush(link, Completion::failed);
    if (link.sent + link.received > 0 && !std::exchange(link.is_reported, true))
      listener_.disconnected(known->second, why);
  }

 private:
  struct Link {
    Peer peer;
    std::uint64_t sent = 0;
    std::uint64_t flushed = 0;
    std::uint64_t received = 0;
    Completion* flush = nullptr;
    net::Time flush_began;
    bool is_reported = false;
  };

  static void require_within(std::size_t bytes, std::size_t limit) {
    if (bytes > limit) refuse("a message of {} bytes is past the transports' limit of {}", bytes, limit);
  }

  std::shared_ptr<EnrolledRegion> region_around(net::Bytes bytes) const {
    for (const MemoryKey key : keys_) {
      const std::shared_ptr<EnrolledRegion>& region = transport_.regions_.at(key);
      const auto offset = reinterpret_cast<std::uintptr_t>(bytes.data()) -
                          reinterpret_cast<std::uintptr_t>(region->bytes.data());
      if (fits(*region, offset, bytes.size())) return region;
    }
    refuse("a put's bytes must lie in registered memory");
  }

  void attach(Packet& packet, net::Loan body) {
    require_within(body->bytes.size(), max_lent_bytes);
    PacketHeader& header = packet.header;
    header.is_from_gpu = packet.region && packet.region->gpu != nullptr;
    if (header.is_from_gpu == 0 && !body->crc) body->crc = crc32(body->bytes);
    header.body_bytes = body->bytes.size();
    header.body_crc = body->crc.value_or(0);
    header.body_number = transport_.bodies_++;
    packet.body = std::move(body);
  }

  bool write(int process, Packet packet) try {
    Link& link = links_.at(process);
    packet.header.channel = id_;
    packet.header.number = link.sent++;
    packet.header.note_bytes = packet.note.size();
    if (!transport_.is_disconnected(link.peer)) transport_.write(link.peer, packet);
    if (!transport_.is_disconnected(link.peer)) return true;
    note_disconnect(link.peer, transport_.disconnected_.at(link.peer));
    return false;
  } catch (const Error& error) {
    fail(error);
    return false;
  }

  static bool fits(const Region& region, std::uint64_t offset, std::size_t bytes) {
    return offset <= region.bytes.size() && bytes <= region.bytes.size() - offset;
  }

  // Null if the memory has been deregistered.
  std::shared_ptr<EnrolledRegion> target(int process, MemoryKey key, std::uint64_t offset, std::size_t bytes,
                                         bool is_on_gpu) const {
    std::shared_ptr<EnrolledRegion> region = transport_.region(key);
    if (!region && key < transport_.next_key_) return nullptr;
    if (!region || region->channel != id_ || !fits(*region, offset, bytes) ||
        (region->gpu != nullptr) != is_on_gpu)
      lockstep::fail(ErrorCode::corrupt, "process {} wrote outside the registered memory", process);
    return region;
  }

  Error damage_by(int process) const {
    return make_error(ErrorCode::corrupt,
                      "a message from process {} failed its CRC-32: bytes changed on their way over {}",
                      process, name(transport_.kind_));
  }

  void check_body(int process, const PacketHeader& header, net::Bytes body) const {
    if (crc32(body) != header.body_crc) throw damage_by(process);
  }

  // The signal is in host memory, so it could overtake bytes that are still on their way to the GPU.
  void finish_put(int process, const Packet& packet) const {
    const PacketHeader& header = packet.header;
    const auto [offset, signal_offset, signal_value, unused] = header.message.words;
    if (header.body_bytes > 0) {
      if (!packet.region || !keys_.contains(header.message.tag)) return;
      const Region& region = *packet.region;
      region.gpu != nullptr ? region.gpu->flush_writes()
                            : check_body(process, header, region.bytes.subspan(offset, header.body_bytes));
    }
    if (header.kind != PacketHeader::Kind::put_with_signal) return;
    if (const auto flags =
            target(process, header.message.kind, signal_offset, sizeof(std::uint32_t), false)) {
      std::atomic_ref(*reinterpret_cast<std::uint32_t*>(flags->bytes.data() + signal_offset))
          .store(static_cast<std::uint32_t>(signal_value), std::memory_order_release);
    }
  }

  void end_flush(Link& link, Completion status) {
    if (link.flush == nullptr) return;
    *std::exchange(link.flush, nullptr) = status;
    --transport_.pending_flushes_;
  }

  PacketTransport& transport_;
  std::uint64_t id_;
  Listener& listener_;
  std::map<int, Link> links_;
  std::map<Peer, int> process_of_;
  std::set<MemoryKey> keys_;
  bool has_failed_ = false;
};

std::unique_ptr<Channel> PacketTransport::open(std::uint64_t id, Channel::Listener& listener) {
  return std::make_unique<PacketChannel>(*this, id, listener);
}

Activity PacketTransport::progress() {
  const auto fail_all = [&](const Error& error) {
    has_failed_ = true;
    for (const auto& [id, channel] : channels_) channel->fail(error);
  };
  try {
    const bool moved = poll();
    for (auto entry = channels_.begin(); pending_flushes_ > 0 && entry != channels_.end(); ++entry)
      entry->second->review_flushes();
    return moved ? Activity::moved : has_queued_packets() ? Activity::waiting : Activity::idle;
  } catch (const Error& error) {
    fail_all(error);
  } catch (const std::bad_alloc&) {
    fail_all({ErrorCode::out_of_memory, "there is no memory left for messages between processes"});
  }
  return Activity::idle;
}

std::shared_ptr<EnrolledRegion> PacketTransport::region(MemoryKey key) const {
  const auto found = regions_.find(key);
  return found != regions_.end() ? found->second : nullptr;
}

// A body that nobody wants is taken all the same.
std::optional<Packet> PacketTransport::open_packet(Peer peer, std::string_view bytes) {
  Packet packet;
  PacketHeader& header = packet.header;
  if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
  if (bytes.size() < sizeof header + header.note_bytes || header.body_bytes > Channel::max_lent_bytes)
    return note_damage(peer), std::nullopt;
  packet.note = net::bytes_of(bytes.substr(sizeof header, header.note_bytes));
  packet.payload = net::bytes_of(bytes.substr(sizeof header + header.note_bytes));
  const auto found = channels_.find(header.channel);
  if (found != channels_.end() && header.kind != PacketHeader::Kind::of_transport)
    found->second->open(peer, packet);
  if (!packet.body && header.body_bytes > 0 && header.is_written == 0)
    packet.body = pool.take(header.body_bytes);
  return packet;
}

std::optional<Packet> PacketTransport::open_frame(Peer peer, const net::Loan& frame) {
  return open_packet(peer, net::open_frame(net::text_of(frame->bytes)).value_or(""));
}

// A flush is answered even for a channel that has been closed, which wants nothing more.
void PacketTransport::deliver(Peer peer, const Packet& packet) {
  const PacketHeader& header = packet.header;
  if (const auto found = channels_.find(header.channel); found != channels_.end())
    found->second->deliver(peer, packet);
  if (header.kind != PacketHeader::Kind::flush || !reached_.contains(peer) || is_disconnected(peer)) return;
  Packet answer{{header.channel, header.number, PacketHeader::Kind::flushed}};
  write(peer, answer);
}

// Nothing says which channel the packet was for.
void PacketTransport::note_damage(Peer peer) {
  for (const auto& [id, channel] : channels_) channel->note_damage(peer);
}

void PacketTransport::note_disconnect(Peer peer, const std::string& why) {
  has_failed_ = true;
  if (!disconnected_.emplace(peer, why).second) return;
  for (const auto& [id, channel] : channels_) channel->note_disconnect(peer, why);
}

}  // namespace lockstep
