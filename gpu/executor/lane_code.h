// Collects one lane's waits, moves and signals into as few program steps as their order allows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "executor/tiling.h"
#include "kernels/program.h"

namespace lockstep {

class LaneCode {
 public:
  void wait(const kernels::ProgramSync& sync) {
    if (steps_.empty() || steps_.back().sources > 0 || steps_.back().signals > 0 || last_step_names(sync))
      start_step();
    syncs_.push_back(sync);
    ++steps_.back().waits;
  }

  void signal(const kernels::ProgramSync& sync) {
    if (steps_.empty() || last_step_names(sync)) start_step();
    syncs_.push_back(sync);
    ++steps_.back().signals;
  }

  // `shape` gives the step's counts and flags. `waits` belong to the move; they may name a semaphore twice if
  // the two are never due in one round. A move never joins earlier waits: it reads a peer's premul_sum scalar
  // before the barrier that follows them.
  void move(kernels::ProgramStep shape, std::span<const kernels::ProgramOperand> operands,
            std::span<const kernels::ProgramSync> waits, std::span<const kernels::ProgramSync> signals) {
    shape.first_sync = syncs_.size();
    shape.first_operand = operands_.size();
    shape.waits = waits.size();
    shape.signals = signals.size();
    steps_.push_back(shape);
    syncs_.insert(syncs_.end(), waits.begin(), waits.end());
    syncs_.insert(syncs_.end(), signals.begin(), signals.end());
    operands_.insert(operands_.end(), operands.begin(), operands.end());
  }

  // Lets the last move run beside the one before.
  void join_last_two() {
    const kernels::ProgramStep last = steps_.back();
    steps_.pop_back();
    kernels::ProgramStep& joint = steps_.back();
    const auto waits = syncs_.begin() + last.first_sync;
    std::rotate(waits - joint.signals, waits, waits + last.waits);
    joint.waits += last.waits;
    joint.signals += last.signals;
    joint.forwards = joint.forwards || last.forwards;
    ++joint.moves;
  }

  void append(const LaneCode& other) {
    for (kernels::ProgramStep step : other.steps_) {
      step.first_sync += syncs_.size();
      step.first_operand += operands_.size();
      steps_.push_back(step);
    }
    syncs_.insert(syncs_.end(), other.syncs_.begin(), other.syncs_.end());
    operands_.insert(operands_.end(), other.operands_.begin(), other.operands_.end());
  }

  bool posts() const { return std::ranges::any_of(syncs_, &kernels::ProgramSync::forwarded); }

  // Lays the lanes out as kernels::ProgramView reads them.
  static std::vector<std::byte> link(kernels::ProgramHeader header, std::span<const LaneCode> lanes) {
    LaneCode all;
    std::vector<kernels::ProgramLane> table;
    for (const LaneCode& lane : lanes) {
      table.push_back({lane.rank, static_cast<std::uint32_t>(all.steps_.size()),
                       static_cast<std::uint32_t>(lane.steps_.size()), lane.rank_lanes, lane.posts()});
      all.append(lane);
    }
    for (kernels::ProgramStep& step : all.steps_) step.when = all.when_needed(step);
    std::vector<std::byte> bytes;
    append_table(bytes, std::vector{header});
    header.lanes = append_table(bytes, table);
    header.steps = append_table(bytes, all.steps_);
    header.syncs = append_table(bytes, all.syncs_);
    header.operands = append_table(bytes, all.operands_);
    std::memcpy(bytes.data(), &header, sizeof header);
    bytes.resize(round_up(bytes.size(), kernels::program_alignment));
    return bytes;
  }

  int rank = 0;
  std::uint32_t rank_lanes = 0;

 private:
  // Returns the offset. Every table starts and ends on a pack, the unit that programs are staged in.
  template <class T>
  static std::uint32_t append_table(std::vector<std::byte>& bytes, const std::vector<T>& table) {
    const std::size_t offset = bytes.size();
    bytes.resize(offset + (table.size() * sizeof(T) + 15) / 16 * 16);
    if (!table.empty()) std::memcpy(bytes.data() + offset, table.data(), table.size() * sizeof(T));
    return offset;
  }

  void start_step() {
    steps_.push_back({.first_sync = static_cast<std::uint32_t>(syncs_.size()),
                      .first_operand = static_cast<std::uint32_t>(operands_.size()),
                      .moves = 1,
                      .width = 1});
  }

  kernels::When when_needed(const kernels::ProgramStep& step) const {
    const auto syncs = std::span(syncs_).subspan(step.first_sync, step.waits + step.signals);
    const bool is_uniform =
        step.sources == 0 &&
        std::ranges::count(syncs, syncs[0].when, &kernels::ProgramSync::when) == std::ssize(syncs);
    return is_uniform ? syncs[0].when : kernels::When::within_margins;
  }

  // Different threads take a step's syncs, so a step may not use one semaphore twice.
  bool last_step_names(const kernels::ProgramSync& sync) const {
    return std::any_of(syncs_.begin() + steps_.back().first_sync, syncs_.end(),
                       [&](const kernels::ProgramSync& other) { return other.serial == sync.serial; });
  }

  std::vector<kernels::ProgramStep> steps_;
  std::vector<kernels::ProgramSync> syncs_;
  std::vector<kernels::ProgramOperand> operands_;
};

}  // namespace lockstep
