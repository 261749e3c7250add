// The two ends of a job's first meeting, on the progress thread.
#pragma once

#include <stop_token>

#include "bootstrap/rendezvous.h"
#include "progress/progress_engine.h"

namespace lockstep {

struct RendezvousPoint {
  std::function<std::optional<net::Address>()> locate;
  std::string name;
  std::string token;
  bool opens_later = true;  // If not, a closed port means that it is over.
  std::string advice =      // For a rank that has waited long.
      "across machines, set LOCKSTEP_INTERFACE for every process to the network that joins them (the drop-in "
      "for NCCL also takes NCCL_SOCKET_IFNAME)";
};

// Tries again, ever more slowly, until the time-out. After a minute it says on standard error what it waits
// for.
std::vector<std::string> meet_at(ProgressEngine& engine, const RendezvousPoint& point,
                                 const JoinRequest& request, std::chrono::milliseconds timeout,
                                 const std::stop_token& stop);

class HostedRendezvous {
 public:
  HostedRendezvous(std::shared_ptr<ProgressEngine> engine, const net::Address& address, std::string token,
                   RendezvousServer::Options options);
  ~HostedRendezvous();  // Returns once all callers have their answers, so that this process may end.

  const net::Endpoint& endpoint() const { return server_->endpoint(); }
  bool is_over() const;

  ErrorCode closing_code = ErrorCode::network;  // For callers that are still waiting when it closes.

 private:
  std::shared_ptr<ProgressEngine> engine_;
  std::optional<RendezvousServer> server_;
};

}  // namespace lockstep
