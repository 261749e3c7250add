// Where threads of one process meet, so that the last to come can act for all: to join, split or shrink, to
// register memory, and for a symmetric team's calls.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lockstep/error.h"
#include "net/this_process.h"
#include "net/wait.h"

namespace lockstep {

struct Meeting {
  std::string_view purpose;       // "split". Threads with one purpose bring one type of offer.
  std::span<const int> expected;  // Ascending.
  std::span<const int> ranks;     // Those that this thread speaks for. Empty: any one that is absent.
  net::Duration timeout;
  net::StopSource* stop = nullptr;
  std::function<Error(std::span<const int> absent)> time_out_error;  // All who have come get it.
  std::function<bool(int rank)> is_excused;                          // Optional. It may throw.
  std::uint64_t key = 0;                                             // Meetings with two keys never mix.
};

class ThreadRendezvous {
 public:
  explicit ThreadRendezvous(net::Platform& platform) : platform_(platform), bell_(platform) {}

  // `act` gets every thread's offer, in rank order, and may leave results in them. What it throws, all throw.
  // Returns false if `meeting.stop` ended the wait before all had come.
  template <class Offer, class Act>
  [[nodiscard]] bool meet(const Meeting& meeting, Offer& offer, Act act) {
    return attend(meeting, &offer, [&](std::span<const Guest> guests) {
      std::vector<Offer*> offers;
      offers.reserve(guests.size());
      for (const Guest& guest : guests) offers.push_back(static_cast<Offer*>(guest.offer));
      act(std::span<Offer* const>(offers));
    });
  }

 private:
  struct Guest {
    std::vector<int> ranks;
    void* offer;
  };
  struct Round {
    std::string purpose;
    std::uint64_t key;
    std::vector<int> expected;
    std::set<int> absent;
    std::vector<Guest> guests;
    bool is_closed = false;             // To guests. One thread is acting, or has.
    std::atomic<bool> is_over = false;  // Its release publishes the offers and `failure`.
    std::exception_ptr failure;
  };

  bool attend(const Meeting& meeting, void* offer, const std::function<void(std::span<const Guest>)>& act);
  std::shared_ptr<Round> enter(const Meeting& meeting, void* offer);
  bool close(const std::shared_ptr<Round>& round);

  net::Platform& platform_;
  net::Doorbell bell_;
  net::Mutex mutex_;
  std::vector<std::shared_ptr<Round>> open_;  // Ranks that a shrink leaves out may start another.
};

// Threads that fail together each catch an Error of their own.
std::exception_ptr copy_for_thread(const std::exception_ptr& failure);

}  // namespace lockstep
