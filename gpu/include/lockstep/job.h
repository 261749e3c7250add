// How the processes of a job find each other. docs/distributed.md is the guide.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

namespace lockstep {
class MpiHandle;
}

#pragma GCC visibility push(default)
namespace lockstep {

// The address and token of a rendezvous, for one join. Whoever holds it can join, so keep it within the job.
struct UniqueId {
  std::array<std::byte, 128> bytes{};
};

// Starts a rendezvous in this process, which must live until all ranks have joined.
UniqueId make_unique_id();

// From now on this process also reads NCCL_SOCKET_IFNAME and NCCL_COMM_ID, as the drop-in for NCCL does. With
// the second, make_unique_id starts nothing: the id names that address, where rank 0 listens while it joins.
void use_nccl_variables();

// One participant's way to meet the others. A participant is a process, or a thread, with one or more ranks.
struct Job {
  // Returns what every participant gave, in one order for all, or throws an Error by the time-out.
  using Exchange =
      std::function<std::vector<std::string>(const std::string& mine, std::chrono::milliseconds timeout)>;

  // This participant holds `ranks`, of `size` in all. `stop` can end its join, with ErrorCode::aborted.
  static Job from_id(const UniqueId& id, int size, std::vector<int> ranks, std::stop_token stop = {});

  // From what mpirun, srun or torchrun set. Every process must make its joins in the same order.
  static Job from_environment();

  // Over any all-gather that only the job can read, such as a framework's store.
  static Job from_exchange(Exchange exchange) { return {std::move(exchange), {}, nullptr}; }

  Exchange exchange;
  std::vector<int> ranks;          // Empty: ranks are numbered in the order of the exchange.
  std::shared_ptr<MpiHandle> mpi;  // What the mpi transport needs; see lockstep/mpi.h.
  std::stop_token stop = {};       // Ends the steps of a join that follow the exchange.
};

}  // namespace lockstep
#pragma GCC visibility pop
