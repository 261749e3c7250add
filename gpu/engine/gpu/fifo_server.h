// The proxy's end of the kernels' FIFOs (kernels/proxy_op.h). It spins while a kernel that posts to them is
// under way, and lets its thread sleep otherwise.
#pragma once

#include <map>

#include "device/stream_order.h"
#include "engine/windows.h"
#include "progress/proxy_fifo_reader.h"

namespace lockstep {

class FifoServer {
 public:
  FifoServer(CommContext& comm, const Windows& windows);
  ~FifoServer() { comm_.group->proxy.end(Service::windows); }
  FifoServer(const FifoServer&) = delete;
  FifoServer& operator=(const FifoServer&) = delete;

  // Before the launch of a kernel that will mark so many ends. The GPU's context must be current.
  void expect(const Gpu& gpu, const LaunchStreams& on, std::int64_t ends);

 private:
  // Nothing but a node of its own tells the host that a graph has been launched.
  struct Replay {
    explicit Replay(FifoServer& of) : server(of) {}

    FifoServer& server;
    std::atomic<std::int64_t> ends = 0;
  };

  void await_ends(std::int64_t ends);
  Activity serve();
  void forward(int rank);

  CommContext& comm_;
  std::map<int, ProxyFifoReader<kernels::CollectiveFifo>> fifos_;  // By rank.
  std::vector<kernels::ProxyOp> posted_;
  std::atomic<std::int64_t> open_ends_ = 0;  // Negative if a kernel has overtaken its graph's node.
  net::Mutex replays_mutex_;
  std::map<std::uint64_t, Replay> replays_;  // By capture.
  std::atomic<bool> has_replays_ = false;
};

}  // namespace lockstep
