#include "bootstrap/links.h"

#include <algorithm>
#include <utility>

#include "net/message.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto redial_timeout = 5s;
constexpr auto longest_redial_pause = 500ms;
constexpr auto memory_of_closed_ports = 60s;  // Longer than any Membership takes to judge one.

// A pong repeats the time of its ping, so that answers which a cut network held up prove nothing about now.
struct LinkFrame {
  std::uint64_t confirmed = 0;
  std::int64_t ping = 0;
  std::int64_t pong = 0;
  std::uint64_t number = 0;  // Of the message, or 0 if there is none.
  std::string message;
  LOCKSTEP_FIELDS(confirmed, ping, pong, number, message)
};

}  // namespace

const ProcessAddress& Links::listen(const net::Address& interface) {
  if (own_.id != 0 && own_.endpoint.address.with_port(0).bytes() == interface.bytes()) return own_;
  net::Endpoint endpoint = poller_.listen(interface, platform_.random_token(), *this);
  return own_ = {own_.id != 0 ? own_.id : platform_.random() | 1, std::move(endpoint),
                 platform_.network_identity()};
}

void Links::introduce(const ProcessAddress& process) {
  Link& link = links_[process.id];
  link.endpoint = process.endpoint;
  link.heard = platform_.now();
  if (outages_.erase(process.id) > 0) link.unanswered_since.reset();
  if (!link.unconfirmed.empty()) connect(process.id, link);
}

const Links::Link* Links::find(ProcessId process) const {
  const auto found = links_.find(process);
  return found != links_.end() ? &found->second : nullptr;
}

void Links::connect(ProcessId process, Link& link) {
  if (link.connection != net::no_connection || !link.endpoint) return;
  if (const auto outage = outages_.find(process); outage != outages_.end()) {
    if (outage->second.port_closed || outage->second.given_up || platform_.now() < outage->second.next_dial)
      return;
  }
  const net::ConnectionId connection = poller_.dial(*link.endpoint, net::encode(own_.id), *this);
  process_on_[connection] = process;
  send_on(connection, link);
}

// Each connection carries a run of messages that begins no later than the first which is missing. So a
// receiver that takes only rising numbers gets each message once, in order, over any number of connections.
void Links::send_on(net::ConnectionId connection, Link& link) {
  link.connection = connection;
  for (const auto& [number, frame] : link.unconfirmed) poller_.send(connection, {frame});
  ping(link);
}

std::uint64_t Links::send(ProcessId process, std::string message) {
  const auto found = links_.find(process);
  if (found == links_.end()) return 0;
  Link& link = found->second;
  connect(process, link);
  const std::uint64_t number = ++last_number_;
  link.unconfirmed.emplace_back(number,
                                net::encode(LinkFrame{link.last_received, 0, 0, number, std::move(message)}));
  poller_.send(link.connection, {link.unconfirmed.back().second});
  return number;
}

bool Links::has_confirmed(ProcessId process, std::uint64_t number) const {
  const Link* link = find(process);
  return link == nullptr || link->unconfirmed.empty() || link->unconfirmed.front().first > number;
}

void Links::ping(Link& link) {
  link.last_ping = platform_.now();
  if (!link.unanswered_since) link.unanswered_since = link.last_ping;
  poller_.send(link.connection,
               {net::encode(LinkFrame{link.last_received, link.last_ping.time_since_epoch().count()})});
}

void Links::keep_alive(ProcessId process) {
  const auto found = links_.find(process);
  if (found == links_.end()) return;
  connect(process, found->second);
  if (platform_.now() - found->second.last_ping >= heartbeat_period - 10ms) ping(found->second);
}

void Links::accepted(net::ConnectionId connection, std::string_view hello) {
  Link& link = links_[process_on_[connection] = net::decode<ProcessId>(hello)];
  if (link.connection == net::no_connection) send_on(connection, link);
}

void Links::received(net::ConnectionId connection, std::string_view message) {
  const ProcessId sender = process_on_.at(connection);
  const auto frame = net::decode<LinkFrame>(message);
  Link& link = links_.at(sender);
  link.heard = platform_.now();
  outages_.erase(sender);
  while (!link.unconfirmed.empty() && link.unconfirmed.front().first <= frame.confirmed)
    link.unconfirmed.pop_front();
  if (const net::Time pinged{net::Duration(frame.pong)}; frame.pong != 0 && link.unanswered_since)
    link.unanswered_since = pinged == link.last_ping ? std::nullopt : std::optional(pinged);
  link.ping_to_answer = std::max(link.ping_to_answer, frame.ping);
  if (frame.ping != 0 || frame.number != 0) to_answer_.insert(sender);
  if (frame.number <= link.last_received) return;
  link.last_received = frame.number;
  receiver_(sender, frame.message);
}

void Links::closed(net::ConnectionId connection, const net::Disconnect& disconnect) {
  using Cause = net::Disconnect::Cause;
  const auto entry = process_on_.extract(connection);
  if (entry.empty()) return;
  const ProcessId process = entry.mapped();
  Link& link = links_.at(process);
  if (link.connection != connection) return;
  link.connection = net::no_connection;
  for (const auto& [spare, other] : process_on_) {
    if (other == process) return send_on(spare, link);
  }
  if (!link.endpoint) return;
  const net::Time now = platform_.now();
  Outage& outage = outages_.try_emplace(process, Outage{now}).first->second;
  // A port that turns the token away has become another program's.
  outage.port_closed = disconnect.cause == Cause::absent || disconnect.cause == Cause::rejected;
  outage.unreachable = outage.unreachable || disconnect.cause == Cause::unreachable;
  outage.why = fmt::format("it does not answer at {}: {}", link.endpoint->address.text(), disconnect.why);
  outage.next_dial = now + std::min(10ms * outage.failures * outage.failures, longest_redial_pause);
  outage.given_up = ++outage.failures > 1 && !outage.port_closed && now - outage.since > redial_timeout;
  if (outage.port_closed || outage.given_up) link.unconfirmed.clear();
}

bool Links::is_silent(ProcessId process) const {
  const Link* link = find(process);
  return link != nullptr && link->unanswered_since &&
         platform_.now() - *link->unanswered_since > silence_limit;
}

// The first failure may be no more than a reset.
bool Links::is_unanswered(ProcessId process) const {
  const auto outage = outages_.find(process);
  return outage != outages_.end() && (outage->second.port_closed || outage->second.failures > 1);
}

// By then the other end has noticed the silence too, and will not take this process's exit for a death.
bool Links::is_unreachable(ProcessId process) const {
  const Link* link = find(process);
  return link != nullptr && platform_.now() - link->heard >= silence_limit + 2 * heartbeat_period &&
         (is_unanswered(process) || poller_.is_retransmitting(link->connection));
}

bool Links::was_heard_after(ProcessId process, net::Time time) const {
  const Link* link = find(process);
  return link != nullptr && link->heard > time;
}

bool Links::was_paused() const { return last_pause_ && platform_.now() - *last_pause_ < redial_timeout; }

net::Time Links::tick() {
  const net::Time now = platform_.now();
  if (now - std::exchange(last_tick_, now).value_or(now) > silence_limit + heartbeat_period)
    last_pause_ = now;
  for (const ProcessId process : std::exchange(to_answer_, {})) {
    Link& link = links_.at(process);
    poller_.send(link.connection,
                 {net::encode(LinkFrame{link.last_received, 0, std::exchange(link.ping_to_answer, 0)})});
  }
  net::Time due = now + heartbeat_period;
  std::erase_if(outages_, [&](const auto& entry) {
    const auto& [process, outage] = entry;
    Link& link = links_.at(process);
    connect(process, link);
    if (!outage.given_up && now - outage.since < (outage.port_closed ? 1s : 2 * redial_timeout))
      due = now + 20ms;
    if (!outage.port_closed || link.connection != net::no_connection ||
        now - outage.since < memory_of_closed_ports)
      return false;
    links_.erase(process);
    return true;
  });
  return due;
}

}  // namespace lockstep
