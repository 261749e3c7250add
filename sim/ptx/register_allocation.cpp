#include <algorithm>
#include <queue>

#include "ptx/draft.h"

namespace lockstep::ptx {
namespace {

// From the first instruction at which a name is live to the last.
struct Life {
  void reach(std::uint32_t at) {
    first = std::min(first, at);
    last = std::max(last, at);
  }

  std::uint32_t first = UINT32_MAX, last = 0;
  std::vector<std::uint32_t> needed_by, set_by;  // Blocks that read it before they set it; all that set it.
  bool may_be_unset = false;
  std::int32_t slot = 0;
};

std::vector<Life> find_uses(const Draft& draft, const std::vector<BasicBlock>& blocks) {
  std::vector<Life> lives(draft.registers.size());
  const auto has = [](const std::vector<std::uint32_t>& list, std::uint32_t block) {
    return !list.empty() && list.back() == block;
  };
  for (std::uint32_t block = 0; block < blocks.size(); ++block) {
    for (std::uint32_t at = blocks[block].begin; at < blocks[block].end; ++at) {
      const DraftInstruction& instruction = draft.instructions[at];
      const auto read = [&](Life& life) {
        life.reach(at);
        if (!has(life.set_by, block) && !has(life.needed_by, block)) life.needed_by.push_back(block);
      };
      // A guarded write leaves the old value in some lanes.
      const int reads = instruction.reads | (instruction.guard != always ? instruction.writes : 0);
      read(lives[instruction.guard]);
      for (int i = 0; i < Instruction::most_operands; ++i) {
        if ((reads >> i & 1) != 0) read(lives[instruction.operands[i]]);
      }
      for (int i = 0; i < Instruction::most_operands; ++i) {
        if ((instruction.writes >> i & 1) == 0) continue;
        Life& life = lives[instruction.operands[i]];
        life.reach(at);
        if (!has(life.set_by, block)) life.set_by.push_back(block);
      }
    }
  }
  return lives;
}

// Walks back from each use to what sets the name, so the work is the sum of the lives' lengths.
void extend_lives(std::vector<Life>& lives, const std::vector<BasicBlock>& blocks) {
  std::vector<std::uint32_t> sets(blocks.size()), needs(blocks.size());
  for (std::uint32_t name = never + 1; name < lives.size(); ++name) {
    Life& life = lives[name];
    for (const std::uint32_t block : life.set_by) sets[block] = name;
    for (const std::uint32_t block : life.needed_by) needs[block] = name;
    while (!life.needed_by.empty()) {
      const std::uint32_t block = life.needed_by.back();
      life.needed_by.pop_back();
      life.reach(blocks[block].begin);
      life.may_be_unset = life.may_be_unset || block == 0;
      for (const std::uint32_t before : blocks[block].predecessors) {
        life.reach(blocks[before].end);
        if (sets[before] == name || needs[before] == name) continue;
        needs[before] = name;
        life.needed_by.push_back(before);
      }
    }
  }
}

void assign_slots(std::vector<Life>& lives, const Draft& draft, Code& code) {
  std::vector<std::pair<std::uint32_t, std::uint32_t>> beginnings;
  for (std::uint32_t name = never + 1; name < lives.size(); ++name) {
    if (lives[name].first != UINT32_MAX) beginnings.emplace_back(lives[name].first, name);
  }
  std::sort(beginnings.begin(), beginnings.end());
  std::priority_queue<std::pair<std::uint32_t, std::uint32_t>, decltype(beginnings), std::greater<>> ends;
  std::vector<std::int32_t> free_registers, free_predicates;
  const auto free_like = [&](std::uint32_t name) -> auto& {
    return draft.registers[name].is_predicate ? free_predicates : free_registers;
  };
  const auto words_of = [&](std::uint32_t name) { return (draft.registers[name].bits + 16) / 32; };
  lives[never].slot = never;
  code.predicates = never + 1;
  int words = 0;
  for (const auto& [first, name] : beginnings) {
    for (; !ends.empty() && ends.top().first < first; ends.pop()) {
      free_like(ends.top().second).push_back(lives[ends.top().second].slot);
      words -= words_of(ends.top().second);
    }
    const bool is_predicate = draft.registers[name].is_predicate;
    std::vector<std::int32_t>& free = free_like(name);
    if (free.empty())
      free.push_back(static_cast<std::int32_t>(is_predicate ? code.predicates++ : code.registers++));
    lives[name].slot = free.back();
    free.pop_back();
    if (lives[name].may_be_unset)
      (is_predicate ? code.unset_predicates : code.unset_registers).push_back(lives[name].slot);
    ends.emplace(lives[name].last, name);
    words += words_of(name);
    code.live_words = std::max(code.live_words, words);
  }
}

}  // namespace

void allocate_registers(Draft& draft, const std::vector<BasicBlock>& blocks, Code& code) {
  std::vector<Life> lives = find_uses(draft, blocks);
  extend_lives(lives, blocks);
  assign_slots(lives, draft, code);
  for (DraftInstruction& instruction : draft.instructions) {
    instruction.guard = lives[instruction.guard].slot;
    for (int i = 0; i < Instruction::most_operands; ++i) {
      if (((instruction.reads | instruction.writes) >> i & 1) == 0) continue;
      const int bit = draft.registers[instruction.operands[i]].is_predicate ? 0 : 1 << i;
      instruction.read_registers |= instruction.reads & bit;
      instruction.written_registers |= instruction.writes & bit;
      instruction.operands[i] = lives[instruction.operands[i]].slot;
    }
  }
}

}  // namespace lockstep::ptx
