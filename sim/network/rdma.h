// An RDMA fabric of reliable connections, behind the functions of UCX that the `ucx` transport calls. Short
// messages leave at once. A long one is read from the sender's memory once its receive is posted.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::network {

class Cluster;
class Process;
struct RdmaWorker;

class Rdma {
 public:
  struct Region {
    Process* process;
    std::span<char> bytes;
    std::optional<int> device;
  };

  static const bool is_built;                    // It needs UCX's headers.
  static void* function(std::string_view name);  // Or null.

  explicit Rdma(Cluster& its_cluster) : cluster(its_cluster) {}

  void land_writes(int device);
  void close_all(const Process& process);
  std::size_t count_of(const Process& process) const;

  Cluster& cluster;
  std::map<std::uint64_t, std::shared_ptr<RdmaWorker>> workers;         // By address.
  std::map<std::uint64_t, Region> regions;                              // By key.
  std::map<int, std::vector<std::pair<char*, std::string>>> unflushed;  // By device.
  std::uint64_t last_address = 0;
};

}  // namespace lockstep::network
