// Which processes of a job are still there. All communicators that stem from one join share it.
//
// Each process sends heartbeats to its two nearest ring neighbours that have not gone, so a killed one is
// noticed at once. What anyone learns it passes on to all that it has talked to. A process that leaves first
// waits until those have confirmed what it told them, so nobody mistakes its closed port for a death.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "bootstrap/links.h"

namespace lockstep {

using JobId = std::uint64_t;
using Topic = std::uint64_t;  // Who in a job gets a message. 0 is the membership's own.

// What every control message is wrapped in.
struct JobMessage {
  JobId job;
  Topic topic;
  std::string body;
  LOCKSTEP_FIELDS(job, topic, body)
};

enum class Presence {
  alive,
  silent,  // It has not answered heartbeats for a second or more: stopped, or cut off.
  lost,    // Its port is closed, or it has been out of reach for some seconds.
  left,
};

class Membership {
 public:
  // They may send and announce, but not subscribe or unsubscribe.
  class Subscriber {
   public:
    virtual void received(int process, std::string_view message) = 0;
    virtual void presence_changed() = 0;
    virtual bool tick() { return false; }  // Returns whether it wants the next one soon.

   protected:
    ~Subscriber() = default;
  };

  // Throws if a process listens on another machine's loopback.
  Membership(net::Platform& platform, Links& links, JobId id, const std::vector<ProcessAddress>& processes,
             int self);

  int self() const { return self_; }
  int size() const { return static_cast<int>(members_.size()); }
  static constexpr int most_in_a_small_job = 32;        // Processes that can afford to each tell all.
  void subscribe(Topic topic, Subscriber& subscriber);  // It first hears the recent announcements.
  void unsubscribe(Topic topic) { subscribers_.erase(topic); }

  // Messages to one process keep their order. Those to this one are delivered at once, and those to one that
  // is gone are dropped.
  void send(int process, Topic topic, std::string message);
  // To every other process, over the connections that exist, and ahead of word that this one has left.
  void announce(Topic topic, std::string message);

  // As far as this process knows. One that it has never talked to counts as alive until it is heard of.
  Presence presence(int process) const;
  bool is_gone(int process) const { return members_[process].departure.has_value(); }
  bool is_gone(int process, Presence how) const { return is_gone(process) && presence(process) == how; }
  bool has_ended(int process) const;  // It is lost, and known not to be going on without this one.
  const std::string& why_lost(int process) const { return members_[process].departure->why; }
  void give_up_unreachable();  // Once waiting is of no more use: those whose machines don't answer are lost.

  void leave();
  bool is_all_confirmed() const;  // Whether those that still answer have all that was sent to them.

  void receive(ProcessId sender, const JobMessage& message);
  bool tick();  // Returns whether a subscriber wants the next one soon.

 private:
  struct Departure {
    int process;
    bool lost;
    bool ended;
    std::string why;
    LOCKSTEP_FIELDS(process, lost, ended, why)
  };
  struct Announcement {
    int origin;
    std::uint64_t number;  // Among its origin's. Every path keeps their order.
    Topic topic;
    std::string message;
    LOCKSTEP_FIELDS(origin, number, topic, message)
  };
  struct News {
    bool empty() const { return announcements.empty() && departures.empty() && silences.empty(); }

    std::vector<Announcement> announcements;
    std::vector<Departure> departures;
    std::map<int, std::uint32_t> silences;
    LOCKSTEP_FIELDS(announcements, departures, silences)
  };
  struct Member {
    ProcessId id = 0;
    bool shares_host = false;
    bool has_spoken = false;
    std::optional<Departure> departure;
    std::uint32_t silences = 0;  // Counts changes that its neighbours have reported: odd while it is silent.
    std::uint64_t last_announcement = 0;
  };

  void transmit(int process, Topic topic, std::string message);
  void add_contact(int process);
  void deliver(int process, Topic topic, std::string_view message);
  void read_news(int sender, const News& news);
  void remember(const Announcement& announcement);
  void learn(const Departure& departure);
  void note_silence(int process, std::uint32_t silences);
  void spread_news();
  int neighbour(int direction) const;
  bool may_be_cut_off_from(int process) const;
  void judge_outages();
  void tell_the_lost();

  net::Platform& platform_;
  Links& links_;
  JobId id_;
  int self_;
  std::vector<Member> members_;
  std::map<ProcessId, int> numbers_;
  std::map<int, std::uint64_t> contacts_;  // Those that it has talked to, and the last message to each.
  std::map<Topic, Subscriber*> subscribers_;
  News fresh_;
  std::deque<std::pair<net::Time, Announcement>> recent_;  // For new contacts.
  std::map<int, net::Time> untold_;                        // Lost, but perhaps still running. Since when.
  net::Time next_heartbeat_, next_relay_;
  bool has_changed_ = false;
  bool given_up_ = false;  // Others take this process for lost, and may have gone on without it.
};

}  // namespace lockstep
