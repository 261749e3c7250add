// One block's part of WorkCounts, thread by thread.
#pragma once

#include "emulator/scheduler.h"
#include "ptx/code.h"

namespace lockstep::ptx {

class Tally {
 public:
  explicit Tally(const emulator::Block& block);
  ~Tally();  // Adds it to the meter.
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;

  // Round each instruction. `lanes` are at it, `doing` pass its guard, and `frame` is their first register.
  void before(const Instruction& it, emulator::ThreadSet lanes, Lanes doing, std::uint32_t frame);
  void after();

  // For the instruction that is running. `is_echo`: another lane, or another copy, has counted those bytes.
  void load(const emulator::Touch& touch, bool is_echo);
  void store(const emulator::Touch& touch);
  void fence(std::uint32_t thread, kernels::Scope scope);

  std::uint32_t hops_of(std::uint32_t thread) const { return threads_[thread].reached.hops; }

  // At a barrier or a shuffle, those that leave follow all that arrived.
  void arrive(emulator::ThreadSet threads, emulator::Chain& common);
  void leave(emulator::ThreadSet threads, const emulator::Chain& common, bool is_barrier);

 private:
  struct Poll {
    const Instruction* instruction;
    const void* address;
    std::uint64_t instructions;
  };
  struct ThreadTally {
    std::uint64_t instructions = 0;
    // Remote loads between two waits overlap. So each starts at `ready`, and only moves `reached`.
    emulator::Chain ready, reached;
    std::vector<Poll> polls;  // Since it last stored, or passed a barrier.
    const Instruction* first_load = nullptr;
    std::uint32_t bytes_in_flight = 0;
  };
  struct Unused {  // A register that holds what these lanes have loaded.
    std::uint32_t place;
    Lanes lanes;
  };
  struct Loop {
    std::uint64_t loaded_bytes = 0;
    std::vector<std::uint32_t> most_in_flight;  // By thread.
  };

  void settle_instructions();
  bool repeats_poll(ThreadTally& thread, const void* address);
  void use_loads(Lanes lanes);
  std::vector<Unused>& unused() { return unused_[running_.first / warp_lanes]; }

  const std::shared_ptr<emulator::Meter> meter_;
  const emulator::Arena& arena_;
  const int gpu_;
  const emulator::Meter::Launch launch_;
  std::vector<ThreadTally> threads_;
  std::vector<std::vector<Unused>> unused_;  // By warp.
  std::map<const Instruction*, Loop> loops_;

  const Instruction* it_ = nullptr;
  emulator::ThreadSet running_;
  std::uint64_t unsettled_ = 0;  // Instructions of each of those lanes.
  std::uint32_t frame_ = 0;
  Lanes doing_ = 0, loading_ = 0;  // The second's results are not there yet.
};

}  // namespace lockstep::ptx
