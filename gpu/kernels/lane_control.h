// The part of the plan executor that a block's first warp runs: it reads the program, waits and signals, and
// tells the block what to move. Its threads share out syncs and operands, so many peers take one round trip.
#pragma once

#include "kernels/epochs.h"
#include "kernels/proxy_post.h"
#include "kernels/task.h"

namespace lockstep::kernels {

class LaneControl {
 public:
  LOCKSTEP_DEVICE void start(const Arguments& arguments) {
    arguments_ = &arguments;
    program_ = ProgramView(cache_program());
    const ProgramLane& lane = program_.lane(block_index() / arguments.slices);
    rank_ = lane.rank;
    name_rank(rank_);
    first_step_ = lane.first_step;
    end_step_ = lane.first_step + lane.steps;
    slice_ = block_slice(arguments);
    rounds_ = static_cast<std::uint32_t>(lane.steps == 0 ? 0 : first_round(arguments, slice_).count);
    next_ = {0, first_step_, 0};
    next_wait_ = unlisted;
    is_moving_ = false;
    posts_ = lane.posts;
    is_going_ = !has_given_up(arguments, rank_);
    epoch_ = program_.header().laps > 0 ? enter_epoch(lane.rank_lanes * arguments.slices) : 0;
  }

  // After each barrier: signals for the turn that it has ended, if any. `starts` says whether the next
  // begins.
  LOCKSTEP_DEVICE void pass_on(bool starts) {
    if (is_moving_) signal_for(moving_);
    is_moving_ = starts;
    if (!starts || next_.round == rounds_) return;
    moving_ = next_;
    next_ = after(next_);
    next_wait_ = unlisted;
  }

  // Describes the next turn, and passes its waits. While the block is moving it never blocks: it returns
  // false, and goes on from there the next time. Otherwise false means that the rank has to give up.
  LOCKSTEP_DEVICE bool prepare(Task* task) {
    if (next_.round == rounds_) {
      if (thread_index() == 0) *task = {.rank = rank_, .kind = posts_ ? Task::drain : Task::end};
      return is_going_;
    }
    const ProgramStep& step = program_.step(next_.step);
    const Round round = round_of(next_);
    if (next_wait_ == unlisted) {
      describe(step, round, task);
      next_wait_ = next_.part == 0 ? thread_index() : step.waits;
    }
    // In a call of one round, a look would seldom succeed, and would hold up this turn's signals.
    const bool may_look = !is_moving_ || rounds_ > 1;
    for (; is_going_ && next_wait_ < step.waits; next_wait_ += threads()) {
      const ProgramSync& sync = program_.sync(step.first_sync + next_wait_);
      if (is_due(sync, round) && !(may_look && pass(sync))) return false;
    }
    return is_going_;
  }

 private:
  // One part of a step's width, in one round.
  struct Turn {
    std::uint32_t round, step, part;
  };
  static constexpr std::uint32_t unlisted = ~std::uint32_t{0};

  LOCKSTEP_DEVICE static std::uint32_t threads() {
    return thread_count() < warp_size() ? thread_count() : warp_size();
  }
  LOCKSTEP_DEVICE Round round_of(const Turn& turn) const { return {slice_, turn.round, rounds_}; }
  LOCKSTEP_DEVICE Semaphore semaphore(const ProgramSync& sync) const {
    return {rank_, sync.peer, sync.semaphore * arguments_->slices + slice_, sync.far};
  }

  // A program in shared memory costs one trip to global memory, and not several for each step.
  LOCKSTEP_DEVICE const std::byte* cache_program() const {
    constexpr int unroll = program_alignment / pack_bytes;
    const SharedLayout& shared = arguments_->shared;
    if (shared.program_bytes == 0) return arguments_->program;
    const auto* const packs = reinterpret_cast<const Pack*>(arguments_->program);
    auto* const copy = reinterpret_cast<Pack*>(shared_at(shared.program));
    LOCKSTEP_ROLLED
    for (std::uint32_t first = unroll * thread_index(); first < shared.program_bytes / pack_bytes;
         first += unroll * threads()) {
      Pack some[unroll];
      LOCKSTEP_UNROLL
      for (int i = 0; i < unroll; ++i) some[i] = load(packs + first + i);
      LOCKSTEP_UNROLL
      for (int i = 0; i < unroll; ++i) copy[first + i] = some[i];
    }
    warp_barrier();
    return shared_at(shared.program);
  }

  LOCKSTEP_DEVICE std::uint32_t enter_epoch(std::uint32_t rank_blocks) const {
    const std::uint64_t arrival =
        warp_barrier_share(thread_index() == 0 ? arrive_at_epoch(*arguments_, rank_, rank_blocks) : 0);
    const auto epoch = static_cast<std::uint32_t>(arrival >> 32);
    if (static_cast<std::uint32_t>(arrival) != 0 || !is_going_) return epoch;
    LOCKSTEP_ROLLED
    for (int peer = thread_index(); peer < arguments_->ranks; peer += threads())
      give_permit(*arguments_, rank_, peer, epoch);
    renew_old_packets(*arguments_, rank_, epoch, thread_index(), threads());
    return epoch;
  }

  LOCKSTEP_DEVICE Turn after(Turn turn) const {
    if (++turn.part < program_.step(turn.step).width) return turn;
    turn.part = 0;
    do {
      if (++turn.step == end_step_) turn = {turn.round + 1, first_step_, 0};
    } while (turn.round < rounds_ && !is_due(program_.step(turn.step).when, round_of(turn)));
    return turn;
  }

  LOCKSTEP_DEVICE Endpoint endpoint(const ProgramOperand& operand, const Round& round,
                                    std::uint32_t part) const {
    return locate(*arguments_, program_.header(), operand, round, part, epoch_);
  }

  LOCKSTEP_DEVICE void describe(const ProgramStep& step, const Round& round, Task* task) const {
    const std::uint32_t operands = step.only_forwards ? 0 : step.moves * (step.sources + step.destinations);
    const Reduction& reduction = arguments_->reduction;
    const std::uint32_t tile = tile_length(*arguments_, round);
    const bool has_packets = step.packets != ProgramStep::no_packets;
    bool is_plain = !step.computes || (reduction.combine == Combine::add && !reduction.scales);
    bool scales = false;
    LOCKSTEP_ROLLED
    for (std::uint32_t i = thread_index(); i < operands; i += threads()) {
      const ProgramOperand& operand = program_.operand(step.first_operand + i);
      Endpoint found = endpoint(operand, round, next_.part);
      if (found.is_input && reduction.scales) {
        found.scalar_bits = load_scalar(extent(*arguments_, operand.owner), arguments_->element_bytes);
        scales = true;
      }
      const bool is_whole = found.length == tile && tile * arguments_->element_bytes % pack_bytes == 0;
      is_plain = is_plain && !found.wide && misalignment(found.address) == 0 && (is_whole || !has_packets);
      task->endpoints()[i] = found;
    }
    is_plain = !warp_barrier_any(!is_plain);
    if (thread_index() != 0) return;
    const Task::Kind kind = step.sources == 0 || step.only_forwards ? Task::idle
                            : step.computes ? (is_plain ? Task::plain_sum : Task::reduce)
                            : scales        ? Task::reduce
                                            : (is_plain ? Task::plain_copy : Task::copy);
    *task = {rank_,        step.sources, step.destinations, step.measure, step.moves,
             step.packets, kind,         step.finishes};
  }

  LOCKSTEP_DEVICE bool pass(const ProgramSync& sync) const {
    const Semaphore end = semaphore(sync);
    Spin spin(*arguments_, rank_, sync.peer);
    while (!(sync.kind == SyncKind::permit ? has_permit(*arguments_, rank_, sync.peer, epoch_)
                                           : try_wait(*arguments_, end))) {
      if (is_moving_ || !spin.again()) return false;
    }
    return true;
  }

  LOCKSTEP_DEVICE void signal_for(const Turn& turn) {
    const ProgramStep& step = program_.step(turn.step);
    const Round round = round_of(turn);
    if (step.forwards) is_going_ = !warp_barrier_any(!is_going_ || !forward(step, round, turn.part));
    if (turn.part + 1 < step.width) return;
    LOCKSTEP_ROLLED
    for (std::uint32_t i = thread_index(); i < step.signals && is_going_; i += threads()) {
      const ProgramSync& sync = program_.sync(step.first_sync + step.waits + i);
      if (!is_due(sync, round)) continue;
      if (sync.forwarded) {
        is_going_ = post_signal(*arguments_, semaphore(sync));
      } else if (sync.kind == SyncKind::relaxed) {
        give_credit(semaphore(sync));
      } else {
        if (program_.header().uses_switch) fence_aliases();
        signal(*arguments_, semaphore(sync));
      }
    }
  }

  LOCKSTEP_DEVICE void give_credit(const Semaphore& end) const {
    if (has_given_up(*arguments_, rank_)) return;
    store_relaxed(flag_of(*arguments_, end.peer, rank_, end), count_one(signal_count(*arguments_, end)),
                  Scope::system);
  }

  LOCKSTEP_DEVICE bool forward(const ProgramStep& step, const Round& round, std::uint32_t part) const {
    const ProgramOperand* const operands = &program_.operand(step.first_operand);
    const std::uint32_t each = step.sources + step.destinations;
    LOCKSTEP_ROLLED
    for (std::uint32_t i = thread_index(); i < step.moves * each; i += threads()) {
      if (operands[i].receiver == 0) continue;
      const Endpoint measure = endpoint(operands[i / each * each + step.measure], round, part);
      const Endpoint target = endpoint(operands[i], round, part);
      const std::uint32_t length = measure.length < target.length ? measure.length : target.length;
      ProxyOp op{measure.address, reinterpret_cast<std::uint64_t>(target.address),
                 std::uint64_t{length} * arguments_->element_bytes,
                 static_cast<std::int32_t>(operands[i].receiver - 1)};
      if (!step.only_forwards) op = proxy_op_of(*arguments_, operands[i], target, length);
      if (length > 0 && !post(*arguments_, rank_, op)) return false;
    }
    return true;
  }

  // Not initialised, which the other warps would pay for.
  const Arguments* arguments_;
  ProgramView program_;
  int rank_;
  std::uint32_t first_step_, end_step_, slice_, rounds_, epoch_;
  Turn moving_, next_;
  std::uint32_t next_wait_;  // This thread's, among the next turn's.
  bool is_moving_, is_going_, posts_;
};

}  // namespace lockstep::kernels
