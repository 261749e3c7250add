#include "ptx/families.h"

#include <algorithm>

#include "vocabulary/text.h"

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
       {add_async_copies, add_atomics, add_barriers, add_bit_instructions, add_comparisons, add_control_flow,
        add_conversions, add_dynamic_stack, add_hints, add_mbarriers, add_memory_instructions, add_moves,
        add_multimem, add_video_instructions, add_warp_instructions})
    add(families);
  return families;
}

// An instruction's kind is that of the first row which has its opcode or one of its modifiers.
constexpr std::pair<std::string_view, std::string_view> refused_kinds[] = {
    {"tensor-core", "mma wmma wgmma tcgen05 ldmatrix stmatrix movmatrix"},
    {"TMA", "bulk tensormap cp_fenceproxy tensormap::generic"},
    {"texture", "tex tld4 txq istypep"},
    {"surface", "suld sust sured suq"},
    {"cluster", "cluster mapa getctarank clusterlaunchcontrol mbarrier::complete_tx::bytes"}};

}  // namespace

std::string_view refused_kind_of(std::string_view whole_opcode) {
  const std::vector<std::string_view> words = split(whole_opcode, '.');
  for (const auto& [kind, marks] : refused_kinds) {
    if (std::ranges::find_first_of(words, split(marks, ' ')) != words.end()) return kind;
  }
  return {};
}

Family family_of(std::string_view opcode) {
  static const Families& families = *new Families(all_families());
  const auto family = families.find(opcode);
  return family == families.end() ? nullptr : family->second;
}

}  // namespace lockstep::ptx
