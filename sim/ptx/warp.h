// Blocks, warps, and the groups of lanes that the scheduler gives turns to.
#pragma once

#include <array>
#include <bit>
#include <deque>

#include "emulator/scheduler.h"
#include "ptx/program.h"
#include "ptx/tally.h"

namespace lockstep::ptx {

inline constexpr std::uint32_t local_row_bytes = 16;  // Lanes' local memories are interleaved by so much.
inline constexpr std::uint32_t most_local_bytes = 512 << 10;
inline constexpr std::uint32_t named_barriers = 16;
inline constexpr std::uint64_t poison = 0xcdcdcdcdcdcdcdcd;

class PtxBlock;

// What one thread has from alloca.
struct DynamicStack {
  static constexpr std::uint32_t first_offset = 1 << 23;  // In local memory, past all frames.

  // A function's allocations end when it returns.
  void note_use(std::size_t call_depth) {
    if (marks.empty() || marks.back().call_depth != call_depth) marks.push_back({call_depth, bytes.size()});
  }
  void note_return(std::size_t call_depth) {
    if (marks.empty() || marks.back().call_depth != call_depth) return;
    bytes.resize(marks.back().size_before);
    marks.pop_back();
  }

  struct Mark {
    std::size_t call_depth, size_before;
  };
  std::vector<std::byte> bytes;
  std::vector<Mark> marks;
};

// The copies that one thread has started with cp.async and not yet waited for, oldest first.
struct CopyQueue {
  struct Copy {
    emulator::Touch source, target;
    std::uint32_t group;
  };
  std::vector<Copy> copies;
  std::uint32_t committed = 0;  // Groups.
};

struct CopyInFlight {
  const Location* location = nullptr;  // Null for none.
  std::uint32_t thread = 0;
};

struct Warp {
  Warp(PtxBlock& its_block, std::uint32_t first, Lanes lanes)
      : block(its_block), first_thread(first), live(lanes) {}

  std::byte* local(std::uint32_t offset, int lane) {
    return memory.data() + (offset / local_row_bytes * warp_lanes + lane) * local_row_bytes +
           offset % local_row_bytes;
  }
  Group& new_group();
  void try_to_meet(Lanes members);
  void release(const std::vector<Group*>& waiting);  // Those at one place become one group.

  PtxBlock& block;
  std::uint32_t first_thread;
  Lanes live;
  std::vector<Row> registers;  // Each lane's frames lie one after another in its own column.
  std::vector<Lanes> predicates;
  std::vector<std::byte> memory;
  std::vector<std::unique_ptr<Group>> groups;
  std::array<Lanes, named_barriers> arrived{};  // A warp counts once all its lanes are there.
  std::unique_ptr<Row> offered;                 // By the lanes that wait for others of the warp.
  std::vector<DynamicStack> dynamic_stacks;     // By lane, once any needs one.
  std::vector<CopyQueue> copy_queues;           // Likewise.
};

// What lanes learn when a barrier opens, or when those that an instruction names have all come to it.
struct Meeting {
  Lanes members = 0;
  const Row* values = nullptr;
  std::uint32_t voters = 0, votes = 0;
};
using Conclude = void (*)(Group& group, const Instruction& instruction, Lanes lanes, const Meeting& meeting);

// Lanes of a warp that are in the same calls, or in their callers. Those furthest behind run, and the others
// are deferred until these catch up. When the running lanes must wait, the deferred ones become a group of
// their own, so every thread makes progress.
class Group final : public emulator::Thread {
 public:
  explicit Group(Warp& its_warp);
  void start(const Code& kernel, Lanes lanes);
  void resume() override;

  const std::uint64_t* in(const Instruction& it, int operand) const {
    const std::int32_t row = it.operands[operand];
    return (row < 0 ? constants_end_ : registers_)[row].lane;
  }
  std::uint64_t* out(const Instruction& it, int operand) const {
    return registers_[it.operands[operand]].lane;
  }
  Lanes predicate(const Instruction& it, int operand) const { return predicates_[it.operands[operand]]; }
  void set_predicate(const Instruction& it, int operand, Lanes lanes, Lanes values) const {
    Lanes& target = predicates_[it.operands[operand]];
    target = (target & ~lanes) | (values & lanes);
  }

  const Code& code() const { return *frames_.back().code; }
  std::uint32_t frame_begin() const { return frames_.back().local; }
  std::uint32_t frame_end() const { return frame_begin() + code().frame_bytes; }
  std::size_t call_depth() const { return frames_.size(); }
  emulator::Scheduler& scheduler() const { return block->scheduler; }
  std::uint32_t thread_of(int lane) const { return warp.first_thread + lane; }
  std::string describe(const Instruction& it, Lanes lanes) const;
  // With the lines of the calls that lead there, if the kernel is a program's own.
  const Location* site_of(const Instruction& it) const;
  std::size_t state_digest() const override;

  // For the instruction that is running. Each takes those of the running lanes that do it.
  void branch(const Instruction& it, Lanes lanes);
  void call(const Instruction& it, Lanes lanes, const Code& callee);
  void return_from_call();
  void exit(Lanes lanes);
  void sleep(Lanes lanes, std::uint64_t duration_ns);
  void wait_at_barrier(const Instruction& it, Lanes lanes, std::uint32_t barrier, Conclude conclude);
  void meet_warp(const Instruction& it, Lanes lanes, const std::uint64_t* members, const Row& values,
                 Conclude conclude);
  void repeat_for(const Instruction& it, Lanes lanes);  // These do it again later.
  void linger_in(const Instruction& it);                // Others go first, and then all do it again.

  void spend_turn() {
    if (accesses_left-- == 0) interrupt(Pause::turn_over);
  }

  // A loop is seen to spin when its strong loads come round to the same values, with no store in between.
  void note_poll(const Instruction& it, std::uint64_t digest);  // After adding to `polls`.
  void note_clock();
  void note_progress();

  Warp& warp;
  Lanes half_stored = 0;

 private:
  friend struct Warp;
  friend class PtxBlock;

  enum class Pause { none, turn_over, waiting };
  struct Frame {
    bool operator==(const Frame& other) const { return code == other.code && call == other.call; }

    const Code* code;
    const Instruction* call;
    std::uint32_t registers, predicates, local;  // Where its own begin.
    std::uint32_t deferred;                      // Likewise.
    const Location* called_from = nullptr;
  };
  struct Path {
    const Instruction* at;
    Lanes lanes;
  };

  void interrupt(Pause why) {
    pause_ = std::max(pause_, why);
    stop_ = nullptr;
  }
  template <bool tallies>
  void run_straight();
  void tally_meeting(Lanes members) const;
  void bind();
  void push_frame(const Code& callee, const Instruction* call);
  void copy_slots(const std::vector<FrameSlot>& from, std::uint32_t from_base,
                  const std::vector<FrameSlot>& to, std::uint32_t to_base);
  void defer(Path path);
  void keep_only(Lanes lanes, const Instruction* others_at);
  void take_deferred();
  void reconverge();
  void part_from_deferred();
  void wait(const Instruction& it, State why);
  bool join_runnable_sibling();  // Gives its lanes to one that is at the same place, and ends.
  void end_turn(std::uint32_t length);

  Row* registers_ = nullptr;
  const Row* constants_end_ = nullptr;
  Lanes* predicates_ = nullptr;
  const Instruction* next_ = nullptr;
  const Instruction* stop_ = nullptr;  // Where deferred lanes are. Null ends the inner loop at once.
  Lanes lanes_ = 0;
  Pause pause_ = Pause::none;
  std::vector<Frame> frames_;
  std::vector<Path> deferred_;  // By frame, and in each with the furthest behind last.
  std::uint32_t kept_waiting_ = 0;

  // While it waits for other lanes: for which, or at which barrier.
  std::uint32_t awaited_ = 0;
  bool is_counted_ = false;
  Conclude conclude_ = nullptr;

  // Brent's search for a cycle, among the polls' digests.
  std::uint64_t anchor_ = 0;
  std::uint32_t since_anchor_ = 0, period_ = 0;
  bool has_parked_ = false;
  std::uint32_t clock_reads_ = 0;
};

class PtxBlock final : public emulator::Block {
 public:
  PtxBlock(emulator::Scheduler& its_scheduler, emulator::Job& its_job, std::uint32_t index,
           Program& its_program, const Code& kernel, const SharedLayout& layout);

  // `threads` is how many the barrier waits for, or 0 for all.
  void arrive(Warp& warp, Lanes lanes, std::uint32_t barrier, std::uint32_t threads, Lanes votes);
  void end_lanes(Warp& warp, Lanes lanes);

  Program& program;
  const SharedLayout& shared_layout;
  std::vector<CopyInFlight> copies_in_flight;  // For each word of shared memory, from the first cp.async on.
  std::unique_ptr<Tally> tally;                // If work is counted.

 private:
  struct Barrier {
    std::uint32_t threads = 0, warps = 0;
    Meeting meeting;
    emulator::Clock common;
    emulator::Chain chain;
  };

  void count_warp(Warp& warp, std::uint32_t barrier);
  void try_to_open(std::uint32_t barrier);

  std::deque<Warp> warps_;
  std::uint32_t live_warps_ = 0;
  std::vector<Barrier> barriers_;
};

using emulator::for_each_lane;

}  // namespace lockstep::ptx
