// Where the processes of a job first meet: each brings some ranks and a text, and once all ranks are there,
// each gets all the texts, in the order of their lowest ranks.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lockstep/error.h"
#include "net/socket_poller.h"

namespace lockstep {

struct JoinRequest {
  std::uint64_t join = 0;  // Which of the job's joins this is.
  int size = 0;
  std::vector<int> ranks;
  std::string text;
  std::string job;  // Only processes with the same id meet.
  LOCKSTEP_FIELDS(join, size, ranks, text, job)
};

void check_join_ranks(int size, const std::vector<int>& ranks);

class RendezvousServer final : net::SocketPoller::Handler {
 public:
  struct Options {
    std::optional<std::uint64_t> only_join;  // It is over after this join. Otherwise it serves any number.
    int size = 0;                            // Of that join. 0: as the first to come says.
    std::string job;                         // Whose join it is.
    std::function<void(const std::string&)> log;
  };

  RendezvousServer(net::SocketPoller& poller, const net::Address& address, std::string token,
                   Options options);
  ~RendezvousServer() { poller_.close_all(*this); }
  RendezvousServer(const RendezvousServer&) = delete;
  RendezvousServer& operator=(const RendezvousServer&) = delete;

  const net::Endpoint& endpoint() const { return endpoint_; }
  bool is_over() const { return is_over_; }
  void end(ErrorCode code);  // Those still waiting get an Error that says who never came.
  std::size_t unsent_bytes() const { return poller_.queued_bytes(*this); }

 private:
  using Join = std::pair<std::string, std::uint64_t>;  // A job, and which of its joins.
  struct Arrivals {
    int size = 0;
    std::map<net::ConnectionId, JoinRequest> requests;
    std::set<int> present;
    std::set<int> withdrawn;
  };

  void received(net::ConnectionId connection, std::string_view message) override;
  void closed(net::ConnectionId connection, const net::Disconnect& /*disconnect*/) override {
    withdraw(connection);
  }
  void rejected_caller(const std::string& why) override;

  void enter(net::ConnectionId connection, JoinRequest request);
  bool is_only(const Join& join) const;
  void conclude(const Join& join);
  void withdraw(net::ConnectionId connection);
  std::string describe_missing(const Join& join, const char* when) const;
  void tell_missing(net::ConnectionId connection, ErrorCode code, const char* when);

  net::SocketPoller& poller_;
  net::Endpoint endpoint_;
  Options options_;
  std::map<Join, Arrivals> joins_;
  std::map<net::ConnectionId, Join> join_on_;
  bool is_over_ = false;
};

// One attempt to join. It ends with an answer or a disconnect, and then calls `ended`.
class RendezvousClient final : net::SocketPoller::Handler {
 public:
  RendezvousClient(net::SocketPoller& poller, const net::Endpoint& server, const JoinRequest& request,
                   std::function<void()> ended);
  ~RendezvousClient() { poller_.close_all(*this); }
  RendezvousClient(const RendezvousClient&) = delete;
  RendezvousClient& operator=(const RendezvousClient&) = delete;

  void give_up();          // The answer then says who is missing.
  void ask_for_missing();  // It goes on waiting.
  const std::optional<std::string>& missing() const { return missing_; }
  bool has_answer() const { return answer_.has_value(); }
  std::vector<std::string> texts() const;  // Or throws the answer.
  const std::optional<net::Disconnect>& disconnect() const { return disconnect_; }

 private:
  void received(net::ConnectionId connection, std::string_view message) override;
  void closed(net::ConnectionId connection, const net::Disconnect& disconnect) override;

  net::SocketPoller& poller_;
  std::function<void()> ended_;
  net::ConnectionId connection_;
  std::optional<std::string> answer_, missing_;
  std::optional<net::Disconnect> disconnect_;
};

}  // namespace lockstep
