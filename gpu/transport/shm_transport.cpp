// Packets through shared memory. Each process owns a sparse file, its inbox, where each sender claims a ring.
#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "transport/packet_transport.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// A ring of packets in shared memory, from one process to one other. Each packet lies in one piece, so it is
// delivered where it is. It starts as zeros, and its counters are bytes since the start.
//
// Each counter has one writer. The release of `written` publishes the records below it, and the release of
// `consumed` says that those below it will not be read again. The writer stays within `capacity` of what it
// last saw consumed.
struct ShmRing {
  static constexpr std::size_t capacity = 4 * Channel::max_message_bytes;
  static constexpr std::size_t line_bytes = 64;

  struct alignas(16) Record {
    std::uint32_t payload_bytes;  // The whole packet.
    std::uint32_t skips;          // No packet: the next lies at the start of the ring.
  };

  static std::size_t room_for(std::size_t payload_bytes) {
    return (sizeof(Record) + payload_bytes + line_bytes - 1) / line_bytes * line_bytes;
  }
  Record& record_at(std::uint64_t position) {
    return *reinterpret_cast<Record*>(bytes + position % capacity);
  }

  std::uint64_t sender;
  alignas(2 * line_bytes) std::atomic<std::uint64_t> written;
  alignas(2 * line_bytes) std::atomic<std::uint64_t> consumed;
  alignas(2 * line_bytes) std::byte bytes[capacity + sizeof(Record)];  // A skip may begin in the last line.
};

class ShmWriter {
 public:
  explicit ShmWriter(std::shared_ptr<ShmRing> ring) : ring_(std::move(ring)) {}

  ShmRing& ring() const { return *ring_; }

  // False if there is no room now.
  bool write(net::Parts packet) {
    const std::size_t room = ShmRing::room_for(packet.size());
    const std::size_t offset = written_ % ShmRing::capacity;
    // A reader that keeps up is sent back to the start early, so that light traffic touches few pages.
    const bool may_rewind = offset >= warm_bytes + room;
    const bool must_rewind = offset + room > ShmRing::capacity;
    if (may_rewind || must_rewind || !fits(room)) consumed_ = ring_->consumed.load(std::memory_order_acquire);
    const bool rewinds = must_rewind || (may_rewind && consumed_ == written_);
    const std::size_t skipped = rewinds ? ShmRing::capacity - offset : 0;
    if (!fits(skipped + room)) return false;
    if (rewinds) ring_->record_at(written_).skips = 1;
    ShmRing::Record& record = ring_->record_at(written_ + skipped);
    record = {static_cast<std::uint32_t>(packet.size()), 0};
    auto* end = reinterpret_cast<std::byte*>(&record + 1);
    for (const std::string_view part : {packet.head, packet.middle, packet.tail})
      end = net::copy(net::bytes_of(part), end);
    written_ += skipped + room;
    ring_->written.store(written_, std::memory_order_release);
    return true;
  }

 private:
  static constexpr std::size_t warm_bytes = 64 << 10;

  bool fits(std::size_t bytes) const { return written_ + bytes - consumed_ <= ShmRing::capacity; }

  std::shared_ptr<ShmRing> ring_;
  std::uint64_t written_ = 0;
  std::uint64_t consumed_ = 0;
};

constexpr const char* inbox_is_gone = "shm: its shared memory is gone";
constexpr std::size_t most_senders = 4096;
constexpr std::size_t largest_page_bytes = 64 << 10;
constexpr std::size_t ring_stride = ShmRing::capacity + largest_page_bytes;

// The start of an inbox. A ring is listed with its first packet, so that idle senders cost the reader
// nothing. The release of that entry also publishes the ring's `sender`.
struct InboxIndex {
  std::atomic<std::uint32_t> claimed;
  std::atomic<std::uint32_t> listed;
  std::atomic<std::uint32_t> rings[most_senders];  // Each + 1.
};
static_assert(sizeof(InboxIndex) <= largest_page_bytes && sizeof(ShmRing) <= ring_stride);

template <class Shared>
std::shared_ptr<Shared> map_inbox(const net::SharedFile& inbox, std::size_t offset) {
  return std::reinterpret_pointer_cast<Shared>(inbox.map(offset, sizeof(Shared)));
}

std::size_t ring_offset(std::size_t ring) { return largest_page_bytes + ring * ring_stride; }

class ShmTransport final : public PacketTransport {
 public:
  explicit ShmTransport(net::Platform& machine)
      : PacketTransport(TransportKind::shm, machine, Channel::max_message_bytes),
        inbox_(machine.make_shared_file(ring_offset(most_senders), net::SharedFile::Use::sparse)),
        index_(map_inbox<InboxIndex>(*inbox_, 0)),
        id_(machine.random() | 1) {}

  TransportAddress address() const override { return {id_, inbox_->name()}; }

  // Whoever wants a packet polls for it, and none needs an answer to be safe.
  bool arm(net::Poller& /*poller*/) override { return true; }

  // Rings are never given back, so those of processes that have gone are freed with the whole inbox.
  bool takes_new_channels() override {
    const auto remains = [&](const auto& entry) { return platform.has_shared_file(entry.second.name); };
    return PacketTransport::takes_new_channels() && std::ranges::all_of(outboxes_, remains);
  }

 private:
  struct Outbox {
    std::string name;
    std::shared_ptr<InboxIndex> index;
    ShmWriter writer;
    std::uint32_t unlisted_ring;  // + 1, or 0 once it is listed.
    std::deque<std::string> queue;
  };
  struct Reader {
    std::shared_ptr<ShmRing> ring;
    std::uint64_t consumed = 0;
  };

  void reach(int /*process*/, const TransportAddress& address) override try {
    const std::unique_ptr<net::SharedFile> inbox = platform.open_shared_file(address.bytes);
    if (!inbox) return note_disconnect(address.id, inbox_is_gone);
    auto index = map_inbox<InboxIndex>(*inbox, 0);
    const std::uint32_t number = index->claimed++;
    if (number >= most_senders) refuse("the shm transport joins at most {} processes", most_senders);
    auto ring = map_inbox<ShmRing>(*inbox, ring_offset(number));
    outboxes_.emplace(address.id,
                      Outbox{address.bytes, std::move(index), ShmWriter(std::move(ring)), number + 1});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    fail(ErrorCode::network, "{}; LOCKSTEP_TRANSPORT=tcp needs no shared memory", error.what());
  }

  void write(Peer peer, Packet& packet) override {
    Outbox& outbox = outboxes_.at(peer);
    if (outbox.unlisted_ring != 0) {
      outbox.writer.ring().sender = id_;
      outbox.index->rings[outbox.index->listed++] = std::exchange(outbox.unlisted_ring, 0);
    }
    if (outbox.queue.empty() && outbox.writer.write(packet.parts())) return;
    outbox.queue.push_back(packet.parts().joined());
    ++queued_;
  }

  bool poll() override {
    bool happened = queued_ > 0 && write_queued();
    while (readers_.size() < most_senders) {
      const std::uint32_t ring = index_->rings[readers_.size()].load(std::memory_order_acquire);
      if (ring == 0) break;
      readers_.push_back({map_inbox<ShmRing>(*inbox_, ring_offset(ring - 1))});
    }
    for (Reader& reader : readers_) happened |= read(*reader.ring, reader.consumed);
    return happened;
  }

  bool read(ShmRing& ring, std::uint64_t& consumed) {
    const std::uint64_t written = ring.written.load(std::memory_order_acquire);
    if (consumed == written) return false;
    while (consumed != written) {
      const ShmRing::Record& record = ring.record_at(consumed);
      if (record.skips != 0) {
        consumed += ShmRing::capacity - consumed % ShmRing::capacity;
      } else {
        consumed += ShmRing::room_for(record.payload_bytes);
        const auto packet =
            open_packet(ring.sender, {reinterpret_cast<const char*>(&record + 1), record.payload_bytes});
        if (packet) deliver(ring.sender, *packet);
      }
      ring.consumed.store(consumed, std::memory_order_release);
    }
    return true;
  }

  bool has_queued_packets() const override { return queued_ > 0; }
  bool has_handed_over(Peer peer, net::Duration /*waited*/) const override {
    return !is_disconnected(peer) && outboxes_.at(peer).queue.empty();
  }

  bool write_queued() {
    const std::size_t before = queued_;
    const bool checks = platform.now() >= next_check_;
    if (checks) next_check_ = platform.now() + std::chrono::milliseconds(20);
    for (auto& [peer, outbox] : outboxes_) {
      const bool is_gone = checks && !outbox.queue.empty() && !platform.has_shared_file(outbox.name);
      for (auto& queue = outbox.queue; !queue.empty(); queue.pop_front(), --queued_) {
        if (!is_gone && !outbox.writer.write({queue.front()})) break;
      }
      if (is_gone) note_disconnect(peer, inbox_is_gone);
    }
    return queued_ != before;
  }

  std::unique_ptr<net::SharedFile> inbox_;
  std::shared_ptr<InboxIndex> index_;
  Peer id_;
  std::vector<Reader> readers_;
  std::map<Peer, Outbox> outboxes_;
  std::size_t queued_ = 0;
  net::Time next_check_;
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(net::Platform& platform) {
  return std::make_unique<ShmTransport>(platform);
}

}  // namespace lockstep
