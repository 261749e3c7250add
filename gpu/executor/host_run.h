// One call's program on the CPU. Any number of threads may share its ranks out; a thread takes turns among
// the lanes of its ranks, so one thread can also run them all.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "executor/lower.h"
#include "kernels/program.h"
#include "net/loan.h"
#include "net/this_process.h"
#include "net/wait.h"

namespace lockstep {

// Joins a run to ranks in other processes, through semaphores that outlast it.
class HostWiring {
 public:
  virtual ~HostWiring() = default;
  virtual bool take(int rank, const kernels::ProgramSync& wait) = 0;  // False if the signal has yet to come.
  virtual void signal(int rank, const kernels::ProgramSync& sync) = 0;

  // For messages over a network. The wiring holds a loan for as long as it uses the bytes.
  virtual void send(int rank, const kernels::ProgramSync& sync, const net::Loan& data,
                    std::uint32_t depth) = 0;
  // Null if it has yet to come. It may then come straight into `room`, if that is given.
  virtual net::Loan receive(int rank, const kernels::ProgramSync& wait, const net::Loan& room) = 0;
  virtual net::Loan buffer(std::size_t bytes) = 0;
  virtual void recall(const net::Loan& loan) = 0;

  virtual bool progress() = 0;  // Called while no lane can move. Returns whether anything happened.
};

class HostRun {
 public:
  struct Stall {
    int rank;
    int peer;
  };

  // Makes ready for a call, in the memory of the last one. Each rank must be a domain of its own. `arguments`
  // needs its memory, tiling and reduction. Only with `wiring` may it have several slices, which take turns
  // as lanes do.
  void prepare(std::shared_ptr<const Program> program, Type type, const kernels::Arguments& arguments,
               std::span<const kernels::Extent> extents, HostWiring* wiring = nullptr);

  // If any thread's wait ends early, all stop, and return the lanes of all that were still waiting. No other
  // thread touches these ranks' buffers afterwards.
  std::vector<Stall> run(std::span<const int> ranks, const net::Wait& wait);

 private:
  struct LaneState;
  struct Worker;
  // One lane signals and one waits. The release of `signals` publishes the signaller's writes.
  struct alignas(64) Semaphore {
    std::uint32_t signals = 0;  // Through std::atomic_ref.
    std::uint32_t waits = 0;
  };

  kernels::ProgramSync sync_of(const LaneState& lane, std::uint32_t index) const;
  kernels::Endpoint locate(const LaneState& lane, const kernels::ProgramOperand& operand,
                           std::uint32_t part) const;
  bool pass_waits(LaneState& lane, const kernels::ProgramStep& step);
  bool receive(LaneState& lane, const kernels::ProgramStep& step, const kernels::ProgramSync& wait);
  void locate_all(const LaneState& lane, const kernels::ProgramStep& step, std::uint32_t part,
                  Worker& worker) const;
  void point_at_arrivals(LaneState& lane, const kernels::ProgramStep& step, std::uint32_t part,
                         Worker& worker);
  void move_with_messages(LaneState& lane, const kernels::ProgramStep& step, Worker& worker);
  void signal(const LaneState& lane, const kernels::ProgramStep& step);
  bool advance(LaneState& lane, Worker& worker);

  std::shared_ptr<const Program> program_;
  Type type_{};
  kernels::Arguments arguments_{};
  std::vector<kernels::Extent> extents_;
  HostWiring* wiring_ = nullptr;
  std::vector<Semaphore> semaphores_;  // Without wiring.

  // A thread counts itself in before it reads `is_abandoned_`, and one that gives up sets that before it
  // reads the count. Both are sequentially consistent, so none moves data once another has returned stalls.
  std::atomic<int> threads_inside_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  net::Mutex stalls_mutex_;
  std::vector<Stall> stalls_;
};

}  // namespace lockstep
