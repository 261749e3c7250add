// A function between its text and its Code: with labels, and a register for every name.
#pragma once

#include <vector>

#include "ptx/code.h"

namespace lockstep::ptx {

struct DraftInstruction : Instruction {
  static constexpr int no_label = -1;

  bool falls_through() const { return !leaves || guard != always; }

  std::uint8_t reads = 0, writes = 0;  // A bit for each operand that is a register or a predicate.
  bool is_weak_load = false;
  int target = no_label;
  bool leaves = false;  // Unless its guard fails.
};

struct DraftRegister {
  bool is_predicate;
  int bits;
};

struct Draft {
  std::vector<DraftInstruction> instructions;  // The last returns, and nothing leaves that out.
  std::vector<std::uint32_t> labels;
  std::vector<DraftRegister> registers{{true, 1}, {true, 1}};  // `always` and `never` come first.
};

struct BasicBlock {
  std::uint32_t begin, end;
  std::vector<std::uint32_t> predecessors;
};

// Lanes that have parted meet again because those that are furthest behind run first. That needs an order in
// which each loop comes before its exits, and every other branch goes forwards; nvcc's is not one. This puts
// the instructions in such an order, and turns labels into offsets.
std::vector<BasicBlock> order_blocks(Draft& draft, Handler jump);

// Names whose lives don't overlap share a register, so that a warp's file stays small.
void allocate_registers(Draft& draft, const std::vector<BasicBlock>& blocks, Code& code);

}  // namespace lockstep::ptx
