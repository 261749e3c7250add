// What runs the work of one launch set: GPUs through the driver table, or the host's own threads.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/comm_context.h"
#include "engine/operation.h"
#include "executor/lower.h"
#include "lockstep/kernels/arguments.h"

namespace lockstep {

class Windows;

// The host's counterpart of a NativeKernel. It follows an algorithm's plan for one call and one rank.
class HostKernel {
 public:
  struct Operands {
    const std::byte* input;
    std::byte* output;
    std::uint64_t scalar_bits;
  };

  virtual ~HostKernel() = default;
  virtual void run(const Operands& operands, const CallLog::Entry& entry, net::SideWork* side_work) const = 0;

  std::size_t input_bytes = 0;
  std::size_t output_bytes = 0;
  std::uint64_t rounds = 0;
  LaunchShape shape{1, 1};
};

// A program, or a kernel that follows one.
struct Code {
  std::shared_ptr<const Program> program;
  std::optional<NativeKernel> native;
  bool even_pieces = false;
  std::shared_ptr<const HostKernel> host_kernel;
  bool has_no_alternative = false;  // So it gets a block for each lane, whatever max_blocks says.
};

struct Work {
  const Code& code;
  std::span<Operation* const> operations;
  std::span<const kernels::Extent> extents;
  Type type;            // u8 for work that only moves data.
  std::uint64_t count;  // Elements in the largest block.
  kernels::Reduction reduction;
  int root;
  LaunchShape shape;
  SharedDescriptor descriptor;  // Null for sends and receives.
  bool may_wait = false;        // For later work to share its launch, until the engine is flushed.
  // By device, in place of `extents`, if other launch sets' buffers are mapped.
  std::map<int, std::vector<kernels::Extent>> mapped_extents;

  std::span<const kernels::Extent> extents_on(const Device& device) const {
    return mapped_extents.empty() ? extents : mapped_extents.at(device.index());
  }
};

// What the ranks' own threads have yet to do.
class HostTask {
 public:
  virtual ~HostTask() = default;
  virtual void run(std::span<const int> ranks, net::SideWork* side_work) = 0;  // The calling thread's ranks.

  // The operations that have yet to run it. Each thread takes its own off last of all, with release order,
  // and the engine uses the task again once it has acquired a 0.
  std::atomic<std::size_t> users = 0;
};

struct Launched {
  LaunchShape shape;
  std::uint64_t rounds = 0;
  HostTask* task = nullptr;  // Null on GPUs.
};

// Sends and receives that have started without their partners, and that the calling thread sees through.
class P2pBatch {
 public:
  virtual ~P2pBatch() = default;
  virtual bool is_done() const { return true; }
  virtual bool advance() { return false; }  // Without waiting. Returns whether anything moved.
  virtual void note_waits() const {}        // For the report, before it is given up.
  virtual void finish() {}                  // After the rest of its group has started.
};

// For one thread at a time, but for its const methods.
class Engine {
 public:
  Engine(CommContext& its_comm, int launch_set) : comm(its_comm), launch_set_(launch_set) {}
  virtual ~Engine() = default;
  // Waits for the work of all the communicator's engines. Returns memory that may outlive them, if any.
  virtual std::shared_ptr<void> drain() noexcept { return nullptr; }

  const std::vector<int>& ranks() const { return comm.group->launch_sets[launch_set_]; }
  virtual const Windows& windows() const = 0;
  virtual Target target() const = 0;
  virtual PeerAccess access(bool buffers_reach_peers) const = 0;
  virtual bool has_switch() const { return false; }
  virtual bool uses_mapped_buffers() const { return access(true) == PeerAccess::buffers; }

  // Refuses buffers and streams that the rank can't use, and sets reaches_peers.
  virtual void inspect(Operation& /*operation*/) const {}

  // Whether it has a HostKernel for the algorithm. That beats every plan that it can run.
  virtual bool has_host_kernel(const Algorithm& /*algorithm*/) const { return false; }
  virtual std::shared_ptr<const HostKernel> host_kernel(const Call& /*call*/) { return nullptr; }

  // The same for work of one rank that is repeated on other buffers, if it can. Its extents are offsets.
  virtual std::shared_ptr<const HostKernel> repeatable(const Work& /*work*/) { return nullptr; }

  // Why there is no room for some code, or "".
  virtual std::string obstacle(const Code& code, Type type) = 0;

  // Either starts the work on all its ranks, or throws.
  virtual Launched launch(Work work) = 0;
  virtual bool shares_launches() const { return false; }
  virtual void flush() {}

  // With `beside`, the group's other work must not wait for them.
  virtual std::unique_ptr<P2pBatch> start_messages(std::span<Operation* const> messages, bool beside) = 0;

  CommContext& comm;

 protected:
  CallLog::Entry announce(const Work& work) const;  // Enters a collective in the CallLog.

 private:
  int launch_set_;
};

using Engines = std::vector<std::unique_ptr<Engine>>;  // By launch set.

// All processes make their engines together.
Engines make_gpu_engines(CommContext& comm);
std::unique_ptr<Engine> make_shm_engine(CommContext& comm);
bool suits_shm_engine(const CommContext& comm);

// Shared by the engines.
std::string scratch_obstacle(const Program& program, std::size_t scratch_bytes);

}  // namespace lockstep
