// A decoded function, as the interpreter runs it.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace lockstep::ptx {

inline constexpr int warp_lanes = 32;
using Lanes = std::uint32_t;
inline constexpr Lanes all_lanes = ~Lanes{0};

// A register of a warp. Bits above the width of the type that was written mean nothing.
struct alignas(16) Row {
  Row() {}  // NOLINT(modernize-use-equals-default): a new register file is not worth zeroing.
  std::uint64_t lane[warp_lanes];
};

// Predicates are masks, in a file of their own. Its first two are constant.
inline constexpr int always = 0, never = 1;

struct Location {
  const char* text;  // In the PTX.
  std::string_view path;
  int line = 0;
  const Location* caller = nullptr;  // Where it was inlined.
};

class Group;
struct Instruction;
using Handler = void (*)(Group& group, const Instruction& instruction, Lanes lanes);

struct Instruction {
  static constexpr int most_operands = 6;

  Handler run = nullptr;
  std::int32_t guard = always;
  Lanes flip = 0;                             // Of the guard.
  std::int32_t operands[most_operands] = {};  // Registers and predicates; or if negative, constants.
  std::uint32_t mode = 0;                     // The handler's own.
  std::uint8_t weight = 0;                    // 1 for one of those that a PTX instruction became.
  std::uint8_t read_registers = 0, written_registers = 0;  // A bit for each operand. Predicates have none.
  bool is_move : 1 = false;
  bool is_look : 1 = false;  // A weak load just before an atomic that may leave its word as it is.
  union {
    std::int64_t offset = 0;  // Of an address; or of a branch's target, from here.
    Handler inner;
  };
  const Location* location = nullptr;
};

// Part of a function's frame in local memory.
struct FrameSlot {
  std::uint32_t offset, bytes;
};

struct CallSite {
  std::vector<FrameSlot> results, arguments;
};

struct Code {
  std::vector<Instruction> instructions;  // Loops are contiguous, and all else runs forwards.
  std::vector<Row> constants;             // Operand -1 is the last.
  std::deque<Location> locations;
  std::vector<CallSite> calls;
  std::vector<std::string> not_emulated;  // What each such instruction says when it is reached.
  CallSite signature;

  std::uint32_t registers = 0, predicates = 0, frame_bytes = 0, frame_alignment = 1;
  std::vector<std::int32_t> unset_registers,
      unset_predicates;  // Some path reads these before it writes them.
  int live_words = 0;    // The most at one place.
};

}  // namespace lockstep::ptx
