// How ranks that register buffers by themselves find out whether all have done so for a call.
//
// Such a rank writes where its buffers are into memory that the processes share, and counts itself into the
// call's round. The last of all ranks to come accepts the round. Any that waits may close it instead: when a
// CallLog shows that some rank has made the call without an offer, or when its patience ends. Both are
// changes of one atomic word, so all ranks see one outcome, and no order of calls can make them wait for
// good.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <vector>

#include "device/shareable.h"
#include "engine/operation.h"

namespace lockstep {

using BufferAddresses = std::array<std::byte*, 2>;  // A rank's input and output.

// Any thread may call `add`. The rest is for the thread that makes the rank's call.
class BufferOffers {
 public:
  void set_up(CommState& comm);  // All processes call it.

  // The registration lasts as long as the result, which is null if no call could gain by it.
  std::shared_ptr<void> add(CommState& comm, int rank, std::span<std::byte> memory, std::size_t least_bytes);
  bool has_any() const { return has_any_; }

  // These are for a collective that is its rank's next. Only `settle` waits.
  bool can_offer(const Operation& operation);
  void offer(const Operation& operation);
  // Gives all ranks' buffers as this one's GPU sees them, or none if it takes scratch.
  std::vector<BufferAddresses> settle(const Operation& operation);

 private:
  struct Registered;
  struct Offer;
  struct Round;
  struct Listed {
    std::weak_ptr<Registered> registered;
    std::uint64_t number;  // From 1.
    std::span<std::byte> memory;
    std::size_t least_bytes;
    bool is_mapped = false;  // By other processes, which have yet to hear if it has ended.
  };
  struct RankOffers {
    int launch_set = 0;
    std::list<Listed> listed;  // Under the mutex.
    net::Duration pause{};     // Once its patience has ended, it makes no offers for a while.
    net::Time resumes_at{};

    // Of the offer that is out.
    std::uint64_t call = 0;
    bool parity = false;
    std::array<std::shared_ptr<Registered>, 2> used;  // By side.
  };

  std::atomic<Round>& round() const;
  Offer& offer_of(int rank, bool parity) const;
  static const Listed* holder_of(const RankOffers& own, const Operation& operation, int side);
  bool await_acceptance(CommState& comm, RankOffers& own, std::uint64_t call) const;
  void forget_ended(const CommState& comm, int rank);

  std::size_t board_bytes_ = 0;
  std::string file_name_;
  std::unique_ptr<net::SharedFile> file_;
  std::shared_ptr<std::byte> board_;  // The round, and two offers for each rank.
  std::atomic<bool> has_any_ = false;
  net::Mutex mutex_;
  std::uint64_t registrations_ = 0;
  std::map<int, RankOffers> ranks_;  // Empty if this process can make no offers.
};

}  // namespace lockstep
