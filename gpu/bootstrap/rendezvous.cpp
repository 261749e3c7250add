#include "bootstrap/rendezvous.h"

#include <algorithm>
#include <variant>

#include "net/message.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

struct WhoIsMissing {
  bool gives_up = false;
  LOCKSTEP_FIELDS(gives_up)
};
using Question = std::variant<JoinRequest, WhoIsMissing>;

struct Answer {
  std::vector<std::string> texts;
  std::optional<net::ErrorMessage> failure;
  std::optional<std::string> missing;  // For a client that goes on waiting, and gets another answer.
  LOCKSTEP_FIELDS(texts, failure, missing)
};

}  // namespace

void check_join_ranks(int size, const std::vector<int>& ranks) {
  if (size < 1 || size > max_ranks) refuse("a job has 1 to {} ranks, not {}", max_ranks, size);
  if (ranks.empty()) refuse("a process must join with at least one rank");
  std::set<int> seen;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size) refuse("rank {} is not one of a job of {} ranks", rank, size);
    if (!seen.insert(rank).second) refuse("rank {} is given twice", rank);
  }
}

RendezvousServer::RendezvousServer(net::SocketPoller& poller, const net::Address& address, std::string token,
                                   Options options)
    : poller_(poller),
      endpoint_(poller.listen(address, std::move(token), *this)),
      options_(std::move(options)) {}

void RendezvousServer::end(ErrorCode code) {
  for (const auto& [connection, join] : join_on_) {
    // One that is early for the next join will call again.
    if (!options_.only_join || is_only(join)) tell_missing(connection, code, "when the rendezvous closed");
  }
  join_on_.clear();
  joins_.clear();
  is_over_ = true;
}

void RendezvousServer::rejected_caller(const std::string& why) {
  if (options_.log) options_.log("turned a caller away: " + why);
}

void RendezvousServer::received(net::ConnectionId connection, std::string_view message) try {
  auto question = net::decode<Question>(message);
  if (auto* request = std::get_if<JoinRequest>(&question)) return enter(connection, std::move(*request));
  if (!join_on_.contains(connection)) return;
  if (!std::get<WhoIsMissing>(question).gives_up)
    return poller_.send(
        connection, {net::encode(Answer{.missing = describe_missing(join_on_.at(connection), "by then")})});
  tell_missing(connection, ErrorCode::timeout, "by the time-out");
  withdraw(connection);
} catch (const Error& error) {
  poller_.send(connection,
               {net::encode(Answer{.failure = error.within("the rendezvous turned this process away")})});
  rejected_caller(error.what());
}

bool RendezvousServer::is_only(const Join& join) const {
  return options_.only_join == join.second && options_.job == join.first;
}

// Once a server for one join is over, callers wait until it closes, and then find out whether another opens.
void RendezvousServer::enter(net::ConnectionId connection, JoinRequest request) {
  check_join_ranks(request.size, request.ranks);
  if (join_on_.contains(connection)) refuse("it has joined already");
  const Join join{request.job, request.join};
  if (is_over_ && options_.size == 0) fail(ErrorCode::network, "the join is over: its id has been used");
  if (is_over_) return;
  const int size = joins_.contains(join) ? joins_[join].size : is_only(join) ? options_.size : 0;
  if (size != 0 && size != request.size)
    fail(ErrorCode::mismatch, "it gives the job's size as {}, and the others as {}", request.size, size);
  Arrivals& arrivals = joins_[join];
  for (const int rank : request.ranks) {
    if (arrivals.present.contains(rank)) refuse("rank {} has joined already", rank);
  }
  arrivals.size = request.size;
  arrivals.present.insert(request.ranks.begin(), request.ranks.end());
  arrivals.requests.emplace(connection, std::move(request));
  join_on_[connection] = join;
  if (arrivals.present.size() == arrivals.size) conclude(join);
}

void RendezvousServer::conclude(const Join& join) {
  const Arrivals arrivals = std::move(joins_.extract(join).mapped());
  std::map<int, std::string_view> by_rank;
  for (const auto& [connection, request] : arrivals.requests)
    by_rank[std::ranges::min(request.ranks)] = request.text;
  Answer answer;
  for (const auto& [rank, text] : by_rank) answer.texts.emplace_back(text);
  const std::string encoded = net::encode(answer);
  for (const auto& [connection, request] : arrivals.requests) {
    poller_.send(connection, {encoded});
    join_on_.erase(connection);
  }
  if (options_.log) options_.log(fmt::format("a job of size {} has met", arrivals.size));
  if (is_only(join)) is_over_ = true;
}

void RendezvousServer::withdraw(net::ConnectionId connection) {
  const auto entry = join_on_.extract(connection);
  if (entry.empty()) return;
  Arrivals& arrivals = joins_.at(entry.mapped());
  for (const int rank : arrivals.requests.at(connection).ranks)
    arrivals.withdrawn.insert(arrivals.present.extract(rank));
  arrivals.requests.erase(connection);
  if (arrivals.requests.empty()) joins_.erase(entry.mapped());
}

std::string RendezvousServer::describe_missing(const Join& join, const char* when) const {
  const Arrivals& arrivals = joins_.at(join);
  std::vector<int> never_came;
  std::vector<int> went;
  for (int rank = 0; rank < arrivals.size; ++rank) {
    if (!arrivals.present.contains(rank))
      (arrivals.withdrawn.contains(rank) ? went : never_came).push_back(rank);
  }
  const std::string who = describe_ranks(never_came.empty() ? went : never_came);
  const char* what = never_came.empty() ? "came to join, but had gone again" : "had not come to join";
  std::string why = fmt::format("{} of {} {} {}", who, arrivals.size, what, when);
  const auto other =
      std::ranges::find_if(joins_, [&](auto& entry) { return entry.first.first != join.first; });
  if (other != joins_.end()) {
    why += fmt::format("; this job's id is {}, and processes with the id {} are waiting too",
                       quote(join.first), quote(other->first.first));
  }
  return why;
}

void RendezvousServer::tell_missing(net::ConnectionId connection, ErrorCode code, const char* when) {
  const std::string why = describe_missing(join_on_.at(connection), when);
  poller_.send(connection, {net::encode(Answer{.failure = Error(code, why)})});
  if (options_.log) options_.log(why);
}

RendezvousClient::RendezvousClient(net::SocketPoller& poller, const net::Endpoint& server,
                                   const JoinRequest& request, std::function<void()> ended)
    : poller_(poller), ended_(std::move(ended)), connection_(poller.dial(server, "", *this)) {
  poller.send(connection_, {net::encode(Question(request))});
}

void RendezvousClient::give_up() { poller_.send(connection_, {net::encode(Question(WhoIsMissing{true}))}); }
void RendezvousClient::ask_for_missing() {
  poller_.send(connection_, {net::encode(Question(WhoIsMissing{}))});
}

std::vector<std::string> RendezvousClient::texts() const {
  auto answer = net::decode<Answer>(answer_.value());
  if (answer.failure) throw answer.failure->error();
  return std::move(answer.texts);
}

void RendezvousClient::received(net::ConnectionId /*connection*/, std::string_view message) {
  if (auto missing = net::decode<Answer>(message).missing) return void(missing_ = std::move(missing));
  if (!answer_) answer_ = message;
  ended_();
}

void RendezvousClient::closed(net::ConnectionId /*connection*/, const net::Disconnect& disconnect) {
  disconnect_ = disconnect;
  ended_();
}

}  // namespace lockstep
