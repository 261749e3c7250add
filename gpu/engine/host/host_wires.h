// How one call's plan reaches the ranks of other processes: by semaphores in shared memory, or by messages.
#pragma once

#include "engine/host/host_connections.h"
#include "engine/host/host_semaphores.h"
#include "executor/host_run.h"

namespace lockstep {

class HostWires final : public HostWiring {
 public:
  // `connections` is null if there is no network. Each may have `window_bytes` waiting at its receiver.
  HostWires(CommContext& comm, HostSemaphores& semaphores, HostConnections* connections,
            std::size_t window_bytes)
      : comm_(comm), semaphores_(semaphores), connections_(connections), window_bytes_(window_bytes) {}

  bool take(int rank, const kernels::ProgramSync& wait) override;
  void signal(int rank, const kernels::ProgramSync& sync) override;
  void send(int rank, const kernels::ProgramSync& sync, const net::Loan& data, std::uint32_t depth) override;
  net::Loan receive(int rank, const kernels::ProgramSync& wait, const net::Loan& room) override;
  net::Loan buffer(std::size_t bytes) override { return connections_->buffer(bytes); }
  void recall(const net::Loan& loan) override { connections_->recall(loan); }
  bool progress() override { return connections_ != nullptr && comm_.group->proxy.progress(); }

  CallLog::Entry call;

 private:
  CommContext& comm_;
  HostSemaphores& semaphores_;
  HostConnections* connections_;
  std::size_t window_bytes_;
};

}  // namespace lockstep
