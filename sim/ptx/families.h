// What the decoder needs of the instruction set, which is in instructions/, a family to a file. A family
// turns a Statement into instructions for its handlers.
#pragma once

#include <unordered_map>

#include "ptx/statement.h"

namespace lockstep::ptx {

using Family = void (*)(Statement& statement);
using Families = std::unordered_map<std::string_view, Family>;

Family family_of(std::string_view opcode);  // Null if it is not emulated.
// "tensor-core", "texture" and so on, for the kinds of instruction that are left out whole. Empty for others.
std::string_view refused_kind_of(std::string_view whole_opcode);

void add_async_copies(Families& families);
void add_atomics(Families& families);
void add_barriers(Families& families);
void add_bit_instructions(Families& families);
void add_comparisons(Families& families);
void add_control_flow(Families& families);
void add_conversions(Families& families);
void add_dynamic_stack(Families& families);
void add_hints(Families& families);
void add_mbarriers(Families& families);
void add_memory_instructions(Families& families);
void add_moves(Families& families);
void add_multimem(Families& families);
void add_video_instructions(Families& families);
void add_warp_instructions(Families& families);

// Arithmetic shares its opcodes among types.
void decode_integer(Statement& statement, Type type);
void decode_float(Statement& statement, Type type);
void decode_half(Statement& statement, Type type);

// What families, and statements, need of each other.
enum class Logic : std::uint32_t {
  both = 0b1000,
  either = 0b1110,
  one = 0b0110,
  first = 0b1100,
  not_first = 0b0011
};
Operand combine_predicates(Statement& statement, Operand result, Operand left, Operand right, Logic logic);
std::optional<Operand> read_special_register(Statement& statement, std::string_view name);
Operand address_of(Statement& statement, const Name& name, std::uint64_t offset);
Operand copy_value(Statement& statement, Operand result, Operand source);
Operand widen_to_f64(Statement& statement, Operand source, Type type);
Operand flush_subnormal(Statement& statement, Operand result, Operand source);  // Of an f32.
Operand flush_half(Statement& statement, Operand source);                       // Of an f16.
Operand saturate(Statement& statement, Operand result, Operand source, Type type);
void emit_arrival_of_copies(Statement& statement);  // At an mbarrier.
bool run_system_call(Group& group, const Instruction& it, Lanes lanes,
                     std::string_view name);  // If it is one.
void jump(Group& group, const Instruction& it, Lanes lanes);
void exit_lanes(Group& group, const Instruction& it, Lanes lanes);
void return_lanes(Group& group, const Instruction& it, Lanes lanes);

}  // namespace lockstep::ptx
