#include "ptx/families.h"

namespace lockstep::ptx {
namespace {

void decode_arithmetic(Statement& statement) {
  const Type type = statement.take_type();
  if (type.is_integer()) return decode_integer(statement, type);
  if (type.is_half()) return decode_half(statement, type);
  statement.require(type.kind == Type::Kind::f32 || type.kind == Type::Kind::f64);
  decode_float(statement, type);
}

Families all_families() {
  Families families;
  for (const char* opcode :
       {"abs", "add",   "addc",  "copysign", "cos",  "div", "dp2a", "dp4a",  "ex2", "fma",
        "lg2", "mad",   "mad24", "madc",     "max",  "min", "mul",  "mul24", "neg", "rcp",
        "rem", "rsqrt", "sad",   "sin",      "sqrt", "sub", "subc", "tanh"})
    families[opcode] = decode_arithmetic;
  for (const auto add :
       {add_atomics, add_barriers, add_bit_instructions, add_comparisons, add_control_flow, add_conversions,
        add_memory_instructions, add_moves, add_multimem, add_warp_instructions})
    add(families);
  return families;
}

}  // namespace

Family family_of(std::string_view opcode) {
  static const Families& families = *new Families(all_families());
  const auto family = families.find(opcode);
  return family == families.end() ? nullptr : family->second;
}

}  // namespace lockstep::ptx
