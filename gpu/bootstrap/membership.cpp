#include "bootstrap/membership.h"

#include <algorithm>
#include <utility>

#include "net/message.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr Topic news_topic = 0;
constexpr auto memory_of_announcements = 30s;
constexpr auto relay_period = 10ms;  // In a large job, where news is passed on in batches.

// How long to wait, after finding a port closed, for word that the process has left. A neighbour would have
// been told already; anyone else hears it by relay.
constexpr auto neighbour_grace = 300ms;
constexpr auto distant_grace = 10s;

}  // namespace

Membership::Membership(net::Platform& platform, Links& links, JobId id,
                       const std::vector<ProcessAddress>& processes, int self)
    : platform_(platform), links_(links), id_(id), self_(self), members_(processes.size()) {
  const ProcessAddress& own = processes[self];
  for (int process = 0; process < size(); ++process) {
    if (process == self) continue;
    const net::Address& address = processes[process].endpoint.address;
    if (address.is_loopback() && processes[process].network != own.network) {
      fail(ErrorCode::network,
           "process {} is on another machine and listens only on its loopback; set LOCKSTEP_INTERFACE for "
           "every process to the network that joins them",
           process);
    }
    members_[process] = {processes[process].id,
                         address.with_port(0).bytes() == own.endpoint.address.with_port(0).bytes()};
    numbers_[processes[process].id] = process;
    links.introduce(processes[process]);
  }
}

void Membership::subscribe(Topic topic, Subscriber& subscriber) {
  subscribers_[topic] = &subscriber;
  for (const auto& [time, announcement] : recent_) {
    if (announcement.topic == topic) subscriber.received(announcement.origin, announcement.message);
  }
}

void Membership::transmit(int process, Topic topic, std::string message) {
  contacts_[process] =
      links_.send(members_[process].id, net::encode(JobMessage{id_, topic, std::move(message)}));
}

void Membership::add_contact(int process) {
  if (!contacts_.emplace(process, 0).second) return;
  News all;
  for (const auto& [time, announcement] : recent_) all.announcements.push_back(announcement);
  for (const Member& member : members_) {
    if (member.departure) all.departures.push_back(*member.departure);
  }
  transmit(process, news_topic, net::encode(all));
}

void Membership::send(int process, Topic topic, std::string message) {
  if (process == self_) return deliver(process, topic, message);
  if (is_gone(process)) return;
  add_contact(process);
  transmit(process, topic, std::move(message));
}

void Membership::announce(Topic topic, std::string message) {
  if (size() == 1) return;
  remember({self_, members_[self_].last_announcement + 1, topic, std::move(message)});
  spread_news();
}

void Membership::remember(const Announcement& announcement) {
  members_[announcement.origin].last_announcement = announcement.number;
  recent_.emplace_back(platform_.now(), announcement);
  fresh_.announcements.push_back(announcement);
}

void Membership::deliver(int process, Topic topic, std::string_view message) {
  if (const auto found = subscribers_.find(topic); found != subscribers_.end())
    found->second->received(process, message);
}

void Membership::receive(ProcessId sender, const JobMessage& message) {
  const auto known = numbers_.find(sender);
  if (known == numbers_.end()) return;
  const int process = known->second;
  members_[process].has_spoken = true;
  add_contact(process);
  if (message.topic != news_topic) return deliver(process, message.topic, message.body);
  read_news(process, net::decode<News>(message.body));
}

void Membership::read_news(int sender, const News& news) {
  if (presence(sender) == Presence::lost) return;  // To one that is cut off, all others seem lost.
  for (const Announcement& announcement : news.announcements) {
    if (announcement.number <= members_.at(announcement.origin).last_announcement) continue;
    remember(announcement);
    deliver(announcement.origin, announcement.topic, announcement.message);
  }
  for (const Departure& departure : news.departures) {
    if (departure.process != self_ || is_gone(self_)) continue;
    given_up_ = true;
    return learn({sender, true, false, "it has given this process up as lost"});
  }
  for (const Departure& departure : news.departures) {
    // This process may still reach it. If so, it must not take this one's later exit for a death.
    if (departure.lost && !departure.ended && !is_gone(departure.process) &&
        contacts_.contains(departure.process))
      transmit(departure.process, news_topic, net::encode(News{.departures = {departure}}));
    learn(departure);
  }
  for (const auto& [process, silences] : news.silences) note_silence(process, silences);
}

void Membership::learn(const Departure& departure) {
  Member& member = members_.at(departure.process);
  if (member.departure) return;
  member.departure = departure;
  fresh_.departures.push_back(departure);
  if (departure.lost && !departure.ended) untold_[departure.process] = platform_.now();
  has_changed_ = true;
}

void Membership::note_silence(int process, std::uint32_t silences) {
  Member& member = members_.at(process);
  if (silences <= member.silences || member.departure) return;
  fresh_.silences[process] = member.silences = silences;
  has_changed_ = true;
}

void Membership::spread_news() {
  const std::string news = fresh_.empty() ? "" : net::encode(std::exchange(fresh_, {}));
  for (const auto& [process, last] : contacts_) {
    if (!news.empty() && !is_gone(process)) transmit(process, news_topic, news);
  }
  for (const int process : {neighbour(1), neighbour(-1)}) {
    if (process != self_) add_contact(process);
  }
}

Presence Membership::presence(int process) const {
  const Member& member = members_[process];
  if (process == self_) return Presence::alive;
  if (member.departure) return member.departure->lost ? Presence::lost : Presence::left;
  return member.silences % 2 == 1 || links_.is_silent(member.id) ? Presence::silent : Presence::alive;
}

bool Membership::has_ended(int process) const {
  return presence(process) == Presence::lost && members_[process].departure->ended && !given_up_;
}

// This process itself if no other remains.
int Membership::neighbour(int direction) const {
  int process = self_;
  do {
    process = (process + size() + direction) % size();
  } while (process != self_ && (is_gone(process) || links_.is_unanswered(members_[process].id)));
  return process;
}

// Then its closed port proves little: a firewall may be answering for it, or it may have shrunk the
// communicator and finished while this process heard nothing.
bool Membership::may_be_cut_off_from(int process) const {
  if (members_[process].shares_host) return false;
  for (int other = 0; other < size(); ++other) {
    const auto outage = links_.outages().find(members_[other].id);
    if (presence(other) == Presence::silent ||
        (presence(other) == Presence::lost && !members_[other].departure->ended) ||
        (!is_gone(other) && outage != links_.outages().end() && outage->second.unreachable))
      return true;
  }
  return links_.was_paused();
}

void Membership::judge_outages() {
  const auto distance = [&](int process) { return (process - self_ + size()) % size(); };
  for (const auto& [id, outage] : links_.outages()) {
    const auto known = numbers_.find(id);
    if (known == numbers_.end() || is_gone(known->second)) continue;
    const int process = known->second;
    if (outage.given_up) learn({process, true, false, outage.why});
    if (!outage.port_closed) continue;
    const bool adjacent =
        distance(process) < distance(neighbour(1)) || distance(process) > distance(neighbour(-1));
    // One that had talked to this process would have said that it was leaving.
    if (!members_[process].has_spoken &&
        platform_.now() - outage.since < (adjacent ? neighbour_grace : distant_grace))
      continue;
    const bool ended = !may_be_cut_off_from(process);
    learn({process, true, ended, ended ? "its process ended" : outage.why});
  }
}

// One that comes back must not think that it is still of the job.
void Membership::tell_the_lost() {
  std::erase_if(untold_, [&](const auto& entry) {
    const auto& [process, since] = entry;
    if (!links_.was_heard_after(members_[process].id, since)) return false;
    transmit(process, news_topic, net::encode(News{.departures = {*members_[process].departure}}));
    return true;
  });
}

void Membership::give_up_unreachable() {
  for (int process = 0; process < size(); ++process) {
    if (process != self_ && !members_[process].shares_host && links_.is_unreachable(members_[process].id))
      learn({process, true, false, "its machine does not answer"});
  }
  spread_news();
}

bool Membership::tick() {
  const net::Time now = platform_.now();
  judge_outages();
  tell_the_lost();
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + Links::heartbeat_period - 5ms;
    for (const int process : {neighbour(1), neighbour(-1)}) {
      if (process == self_) continue;
      const Member& member = members_[process];
      if (links_.is_silent(member.id) != (member.silences % 2 == 1))
        note_silence(process, member.silences + 1);
      links_.keep_alive(member.id);
    }
    while (!recent_.empty() && now - recent_.front().first > memory_of_announcements) recent_.pop_front();
  }
  if (fresh_.empty() || size() <= most_in_a_small_job || now >= next_relay_) {
    if (!fresh_.empty()) next_relay_ = now + relay_period;
    spread_news();
  }
  const bool has_changed = std::exchange(has_changed_, false);
  bool is_urgent = !fresh_.empty();
  for (const auto& [topic, subscriber] : subscribers_) {
    if (has_changed) subscriber->presence_changed();
    is_urgent = subscriber->tick() || is_urgent;
  }
  return is_urgent;
}

void Membership::leave() {
  learn({self_, false, false, ""});
  spread_news();
}

bool Membership::is_all_confirmed() const {
  const auto is_settled = [&](int process) {
    const ProcessId id = members_[process].id;
    if (process == self_ || presence(process) != Presence::alive || links_.is_unanswered(id)) return true;
    return contacts_.contains(process) && links_.has_confirmed(id, contacts_.at(process));
  };
  return fresh_.empty() && is_settled(neighbour(1)) && is_settled(neighbour(-1)) &&
         std::ranges::all_of(contacts_, [&](const auto& entry) { return is_settled(entry.first); });
}

}  // namespace lockstep
