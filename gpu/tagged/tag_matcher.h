// Matches and moves the tagged messages of all a communicator's ranks in this process.
//
// A send makes an offer at once, so that matching follows the order of the calls, and says `ready` once its
// stream has caught up. The receiver then pulls a piece for each slot that it has free, and says `received`
// at the end. So nothing piles up anywhere, and no slot is held by a message that can't move.
//
// A piece comes in a packet. But between the GPUs of two processes, the pull names the receiver's slot, and
// the sender writes there, by a copy or by a put, and says `placed`.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "comm/comm_state.h"
#include "lockstep/mailbox.h"
#include "net/this_process.h"
#include "observe/rank_record.h"
#include "tagged/staging_slots.h"

namespace lockstep {

// A send or a receive. The matcher's lock guards it.
struct TaggedRequest {
  struct Piece {
    std::size_t offset;
    std::size_t bytes;
    StagingSlots::Slot* slot = nullptr;
    bool copying = false;     // To or from the GPU.
    int receivers_slot = -1;  // If the pull names it.
  };

  static constexpr std::size_t inactive = SIZE_MAX;

  int rank() const { return sends ? envelope.source : envelope.destination; }
  int partner() const { return sends ? envelope.destination : envelope.source; }
  std::string describe() const;
  Error error(ErrorCode code, std::string_view what_happened) const {
    return {code, fmt::format("rank {}: {} {}", rank(), describe(), what_happened)};
  }

  bool sends;
  Envelope envelope;  // A receive's has what it asked for until it is matched.
  std::byte* data;
  bool on_gpu = false;
  std::optional<Marker> earlier_work;  // Until it has passed.

  std::uint64_t number = 0;      // The send's, in its process. 0 for a receive that has no match yet.
  std::size_t place = inactive;  // In the matcher's list of active requests.
  std::deque<Piece> pieces;
  std::size_t pulled_bytes = 0;
  std::size_t moved_bytes = 0;
  std::optional<net::Time> partner_left;
  bool ended = false;
  std::optional<Error> failure;
  std::optional<RankRecord::Entry> observed;
};

class TagMatcher {
 public:
  explicit TagMatcher(CommState& served);
  ~TagMatcher();
  TagMatcher(const TagMatcher&) = delete;
  TagMatcher& operator=(const TagMatcher&) = delete;

  void open_for(int rank);
  void post(TaggedRequest& request);
  // Whether it ended. With no duration, the communicator's time-out ends it.
  bool await(TaggedRequest& request, std::optional<std::chrono::milliseconds> duration);
  bool cancel(TaggedRequest& request);
  Envelope outcome(const TaggedRequest& request);  // Or its failure, thrown.

  CommState& comm;

 private:
  enum class PacketKind {
    offer,
    ready_offer,
    ready,
    pull,
    piece,
    placed,
    received,
    too_long,
    withdrawn,
    refused
  };
  struct Packet {
    MessageHeader header;
    std::vector<std::byte> payload;
  };
  struct Offer {
    Envelope envelope;
    std::uint64_t number;
    bool ready;
    std::vector<std::byte> eager;  // All of a short message, or nothing.
    TaggedRequest* receive = nullptr;
  };
  struct Unmatched {
    std::deque<Offer*> offers;
    std::deque<TaggedRequest*> receives;
  };
  struct Advance {
    bool moved = false;
    bool busy = false;  // Something waits for a GPU.
  };

  // tag_matcher.cpp
  void transmit(PacketKind kind, const TaggedRequest& about, std::uint64_t first = 0,
                std::uint64_t second = 0, net::Bytes payload = {});
  void add_to_backlog(const MessageHeader& header, net::Bytes payload);
  bool read_backlog();
  void read(const MessageHeader& header, net::Bytes payload);
  void read_as_sender(TaggedRequest& send, const MessageHeader& header);
  void take_back_slots(const std::pair<int, std::uint64_t>& message);
  void match(int destination, Tag tag);
  void end(TaggedRequest& request, std::optional<Error> failure = {});
  void give_up(TaggedRequest& request, const Error& why);
  void forget(Offer& offer);

  // rendezvous_protocol.cpp
  Advance advance();
  void advance_send(TaggedRequest& send, Advance& result);
  void advance_receive(TaggedRequest& receive, Advance& result);
  void pull_pieces(TaggedRequest& receive, const Offer& offer, Advance& result);
  void start_sending(const TaggedRequest& send, TaggedRequest::Piece& piece);
  void send_piece(const TaggedRequest& send, const TaggedRequest::Piece& piece);
  std::byte* window_slot(const TaggedRequest& request, int owner, int number) const;
  // Without `bytes`, it is in its slot in the windows.
  void accept_piece(TaggedRequest& receive, std::size_t offset, std::optional<net::Bytes> bytes);
  void retire_piece(TaggedRequest& receive);
  void activate(TaggedRequest& request);
  bool has_lost_partner(TaggedRequest& request, bool waits_for_good);
  std::string describe_stall(const TaggedRequest& request) const;

  net::Mutex mutex_;
  net::Doorbell some_ended_;
  std::map<int, StagingSlots> staging_;  // By rank.
  const Windows& windows_ = comm.queue_of(comm.local_ranks()[0]).engine().windows();
  // Slots of receives that were given up, which their senders may still write. By source and number.
  std::multimap<std::pair<int, std::uint64_t>, std::pair<int, StagingSlots::Slot*>> promised_;
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, TaggedRequest*> sends_;
  std::map<std::pair<int, std::uint64_t>, Offer> offers_;  // By source and number.
  std::map<std::pair<int, Tag>, Unmatched> unmatched_;     // By destination.
  std::vector<TaggedRequest*> active_;                     // Those that may have something to do, and gaps.

  // Packets between local ranks, and those that came while the matcher was busy.
  net::Mutex backlog_mutex_;
  std::deque<Packet> backlog_;
};

}  // namespace lockstep
