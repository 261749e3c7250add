// Runs plans on the ranks' own threads.
#pragma once

#include "engine/engine.h"
#include "engine/host/host_wires.h"
#include "engine/windows.h"
#include "executor/tiling.h"

namespace lockstep {

class HostEngine : public Engine {
 public:
  static std::size_t scratch_bytes_for(const CommContext& comm);
  explicit HostEngine(CommContext& its_comm, std::size_t spare_bytes = 0);

  const Windows& windows() const override { return windows_; }
  Target target() const override;
  PeerAccess access(bool buffers_reach_peers) const override;
  std::string obstacle(const Code& code, Type type) override;
  Launched launch(Work work) override;
  std::shared_ptr<const HostKernel> repeatable(const Work& work) override;
  std::unique_ptr<P2pBatch> start_messages(std::span<Operation* const> messages, bool beside) override;

 protected:
  const Windows::View& view() const { return windows_.view(comm.devices[0]); }

 private:
  // Runs a plan, or a HostKernel. It keeps its memory from call to call.
  struct Task final : HostTask {
    Task(CommContext& its_comm, HostWires its_wires) : comm(its_comm), wires(std::move(its_wires)) {}
    void run(std::span<const int> ranks, net::SideWork* side_work) override;

    CommContext& comm;
    HostWires wires;
    HostRun plan;
    std::shared_ptr<const HostKernel> kernel;
    const Operation* kernels_operation = nullptr;
  };

  class RepeatedPlan;

  std::unique_ptr<Task> make_task();
  Task& free_task();
  SlicedTiling tiling_of(const Work& work) const;
  kernels::Arguments arguments_of(const Work& work) const;
  HostConnections* connections() { return connections_ ? &*connections_ : nullptr; }

  std::size_t scratch_bytes_;
  Windows windows_;
  HostSemaphores semaphores_;
  HostSemaphores channel_semaphores_;
  std::optional<HostConnections> connections_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::size_t next_task_ = 0;
  std::unique_ptr<Task> repeated_task_;
};

}  // namespace lockstep
