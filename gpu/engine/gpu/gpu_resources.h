// A communicator's GPUs and memory in one process: set up once, so that calls neither allocate nor load.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/gpu/fifo_server.h"
#include "engine/gpu/gpu_domain.h"
#include "engine/gpu/p2p_launcher.h"
#include "engine/gpu/switch_memory.h"

namespace lockstep {

// One local domain's part in some code.
struct Piece {
  GpuDomain* domain;
  const Program::Part* part;
  const Kernel* kernel;
  int lanes;  // Blocks in one slice.
};

struct Fit {
  int threads = 0;
  std::uint32_t most_slices = 0;  // 0: not even one slice can be resident.
  std::uint32_t plain_slices =
      0;  // With no more, the blocks leave so much room that any launch starts them all.
};

// What every GPU of a job can hold, with any of the library's kernels. Launch sets can't ask each other's
// GPUs about each call, so they go by this.
struct Capacity {
  int threads;
  int blocks;
  int sharers;  // The most processes on one GPU.
  int allowed_blocks;
  LOCKSTEP_FIELDS(threads, blocks, allowed_blocks)
};

// The engines of a process share it, and each changes only the domains of its own launch set.
class GpuResources {
 public:
  explicit GpuResources(CommContext& comm);  // All processes make theirs together.

  GpuDomain& domain(int local_rank) { return local_.at(comm_.routes.domain[local_rank]); }
  void drain() noexcept;  // Afterwards it needs nothing of the communicator.

  // Chooses the shape of a launch, such that blocks that wait for each other are resident together. All GPUs
  // get one shape, since a slice deals with the same slice of its peers. `bytes` is of the longer buffer.
  Fit fit(const Code& code, std::span<const Piece> pieces, const LaunchShape& wanted,
          std::uint64_t bytes = 0) const;
  bool waits(const Code& code) const;

  std::vector<int> domain_sizes;  // In ranks.
  ScratchSizes sizes{};
  int max_blocks = 0;  // For each rank: the least that any process allows.
  std::optional<Windows> windows;
  std::optional<FifoServer> fifo_server;  // If there is a network.
  std::optional<SwitchMemory> switch_memory;
  std::map<int, P2pLauncher> p2p;  // By domain, unless all ranks are one launch set.

 private:
  void make_domains();
  void check_given_scratch();

  CommContext& comm_;
  SharedMemory stop_flags_;
  std::map<int, GpuDomain> local_;
  int largest_domain_ = 0;  // In ranks.
  std::optional<Capacity> agreed_;
};

kernels::SharedLayout shared_layout(const Program& program);  // For its largest part.
std::size_t shared_bytes(const Code& code);

}  // namespace lockstep
