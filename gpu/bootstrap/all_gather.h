// The all-gather over a set of a job's processes, for set-up, split, shrink and symmetric teams.
//
// Each process sends its part to a collector, which tells them all one outcome. The collector is a hub that
// they have connections to already, even if it is outside the set. If it is gone, the set's lowest process
// takes over. Whoever has an outcome from the old collector hands it on first, so those that remain agree.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "bootstrap/membership.h"

namespace lockstep {

class AllGather final : Membership::Subscriber {
 public:
  using Key = std::uint64_t;  // Tells one series of all-gathers from the job's others.

  struct Contribution {
    std::uint64_t nonce;  // Tells it from its sender's others.
    std::string bytes;
    LOCKSTEP_FIELDS(nonce, bytes)
  };
  struct Outcome {
    Key key;
    std::map<int, Contribution> parts;
    std::vector<int> gone;
    std::vector<int> late;  // Not known to be gone, and had not come when somebody gave up.
    LOCKSTEP_FIELDS(key, parts, gone, late)
  };
  struct Part {
    Key key;
    std::uint64_t round;  // Only parts of one round belong together.
    Contribution contribution;
    std::vector<int> processes;  // Ascending.
    bool skips_gone;             // Otherwise the first process that is gone ends the round.
    std::vector<int> gone;       // As far as its sender knows.
    LOCKSTEP_FIELDS(key, round, contribution, processes, skips_gone, gone)
  };
  struct Round {
    Part part;
    int collector = -1;
    std::optional<Outcome> outcome;
  };

  // One process's side of successive all-gathers with one key.
  class Series {
   public:
    struct Hooks {
      std::function<bool(int process)> has_left;  // The set, though it may still be of the job.
      std::function<void()> concluded;
    };

    Series(AllGather& owner, Key key, int hub, Hooks hooks);
    ~Series();
    Series(const Series&) = delete;
    Series& operator=(const Series&) = delete;

    // Rounds are counted. One that skips the gone has a label instead, since those left out can't count it.
    std::shared_ptr<const Round> start(std::vector<int> processes, std::string bytes, bool skips_gone,
                                       std::uint64_t label = 0);
    void review();    // After `has_left` may have changed.
    void give_up();   // Asks for the outcome now, with those that are late.
    void withdraw();  // No outcome is wanted any more.

   private:
    friend AllGather;
    std::vector<int> gone_of(const Part& part) const;
    int collector_for(const Part& part, const std::vector<int>& gone) const;
    void adopt(int collector, const Outcome& outcome);

    AllGather& owner_;
    const Membership& membership_;
    Key key_;
    int hub_;
    Hooks hooks_;
    std::uint64_t rounds_ = 0;
    std::shared_ptr<Round> pending_;
    std::shared_ptr<Round> last_;
  };

  explicit AllGather(Membership& membership);
  void stop_collecting() { is_collecting_ = false; }  // Before this process leaves the job.

 private:
  // Of a part that a collector holds.
  struct Update {
    enum class Kind : std::uint8_t { gone, give_up, withdraw };
    Kind kind;
    Key key;
    std::uint64_t round;
    std::uint64_t nonce;
    std::vector<int> gone;
    LOCKSTEP_FIELDS(kind, key, round, nonce, gone)
  };
  using Message = std::variant<Part, Update, Outcome>;
  using Slot = std::pair<Key, std::uint64_t>;  // With the round.

  void received(int process, std::string_view message) override;
  void presence_changed() override;
  void send(int process, const Message& message);
  void update(const Round& round, Update::Kind kind);
  void collect(int process, Part part);
  void apply(int process, const Update& update);
  void try_to_conclude(Slot slot, int process, bool gives_up);
  void answer_from(const Outcome& outcome);

  Membership& membership_;
  std::map<Key, Series*> series_;
  std::map<Slot, std::map<int, Part>> collected_;
  std::uint64_t last_nonce_ = 0;
  bool is_collecting_ = true;
};

}  // namespace lockstep
