// The ranks of a communicator that share one GPU. Their part of each call is one launch.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "device/stream_order.h"
#include "executor/lower.h"
#include "kernels/group.h"
#include "lockstep/gpu.h"

namespace lockstep {

// Every method needs the GPU's context to be current.
class GpuDomain {
 public:
  GpuDomain(const Device& device, std::vector<int> ranks, int all_ranks);

  Gpu& gpu() const { return *device_.gpu(); }
  const Device& device() const { return device_; }
  const std::vector<int>& ranks() const { return ranks_; }
  int warp_threads() const { return warp_threads_; }
  static std::size_t program_capacity(std::size_t local_ranks, std::size_t all_ranks);
  static std::size_t extent_capacity(std::size_t all_ranks);

  void publish(std::span<const kernels::RankMemory> memory, StreamHandle stream);

  struct Launch {
    const Kernel* kernel;
    Grid grid;
    LaunchStreams on;
    std::vector<kernels::Extent> extents;
    std::shared_ptr<const Program> program;
    const Program::Part* part;
    kernels::Arguments arguments;
    std::optional<kernels::GroupEntry> entry;  // If it may share its launch.
  };

  // Whether the group kernel can run `next` after the others.
  bool can_share(std::span<const Launch> others, const Launch& next) const;

  // Runs one kernel for all, in order with the work of all their streams and of the communicator.
  void launch(std::span<Launch> launches);
  void drain() const noexcept { order_.drain(); }

 private:
  struct Programs {
    std::size_t bytes_missing(std::span<const Launch> launches) const;

    std::map<std::shared_ptr<const Program>, const std::byte*> places;
    std::size_t used = 0;
  };

  void place_programs(std::span<Launch> launches);
  void keep_programs(std::span<Launch> launches);
  void place(Launch& launch, Programs& placed, const Memory& memory, StreamHandle stream) const;
  void launch_group(std::span<const Launch> launches);

  Device device_;
  std::vector<int> ranks_;
  int warp_threads_;

  Memory tables_;
  // Programs stay in the cache between calls. A graph can't count on that, so its own are kept for good.
  Memory cache_;
  std::vector<Memory> kept_for_graphs_;
  Stream uploads_;  // Outside any capture.
  Memory extents_;
  Memory barrier_;
  Programs cached_, kept_;
  StreamOrder order_;
};

// Messages that one launch takes at most.
inline constexpr std::size_t max_batch_messages = 256;

}  // namespace lockstep
