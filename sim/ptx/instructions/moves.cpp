// mov, and addresses: of variables, and from one state space to another.
#include "instructions/memory_access.h"

namespace lockstep::ptx {
namespace {

void set_all(Group& group, const Instruction& it, Lanes lanes, u64 value) {
  u64* const out = group.out(it, 0);
  each(lanes, [&](int lane) { out[lane] = value; });
}

void frame_address(Group& group, const Instruction& it, Lanes lanes) {
  set_all(group, it, lanes, local_window + group.frame_begin() + it.offset);
}

void global_address(Group& group, const Instruction& it, Lanes lanes) {
  set_all(group, it, lanes,
          reinterpret_cast<std::uintptr_t>(group.block->job.task.module->variables[it.mode]) + it.offset);
}

void shared_address(Group& group, const Instruction& it, Lanes lanes) {
  const auto& offsets = group.warp.block.shared_layout.offsets;
  const auto place = offsets.find(it.mode);
  if (place == offsets.end()) {
    emulator::reject(driver::illegal_address, "the kernel has no shared variable {}\n  by {}",
                     group.warp.block.program.variables[it.mode].name, group.describe(it, lanes));
  }
  set_all(group, it, lanes, first_shared_address + place->second + static_cast<u64>(it.offset));
}

// A generic address of shared memory is the emulator's own.
template <bool to_generic>
void convert_shared(Group& group, const Instruction& it, Lanes lanes) {
  const u64 origin = reinterpret_cast<std::uintptr_t>(group.block->shared) - first_shared_address;
  const u64* in = group.in(it, 1);
  u64* const out = group.out(it, 0);
  each(lanes,
       [&](int lane) { out[lane] = to_generic ? origin + static_cast<u32>(in[lane]) : in[lane] - origin; });
}

void test_space(Group& group, const Instruction& it, Lanes lanes) {
  Lanes inside = 0;
  for_each_lane(lanes, [&](int lane) {
    const u64 address = group.in(it, 1)[lane];
    const emulator::Allocation* allocation =
        group.scheduler().arena.find(reinterpret_cast<const void*>(address));
    Space space = window_of(address) == local_window       ? Space::local
                  : window_of(address) == parameter_window ? Space::parameter
                                                           : Space::global;
    if (allocation != nullptr && allocation->kind == emulator::Allocation::Kind::shared)
      space = Space::shared;
    if (allocation != nullptr && allocation->is_constant) space = Space::constant;
    inside |= Lanes{space == static_cast<Space>(it.mode)} << lane;
  });
  group.set_predicate(it, 0, lanes, inside);
}

// The operands are the parts, lowest first, and then the whole. The mode is a part's width.
template <int parts>
void pack(Group& group, const Instruction& it, Lanes lanes) {
  const u64 mask = (u64{1} << it.mode) - 1;
  for_each_lane(lanes, [&](int lane) {
    u64 whole = 0;
    for (int i = 0; i < parts; ++i) whole |= (group.in(it, i)[lane] & mask) << i * it.mode;
    group.out(it, parts)[lane] = whole;
  });
}

template <int parts>
void unpack(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    const u64 whole = group.in(it, parts)[lane];
    for (int i = 0; i < parts; ++i) group.out(it, i)[lane] = whole >> i * it.mode;
  });
}

// LOCKSTEP_NOTE in intrinsics.h sets these two.
void note_rank(Group& group, const Instruction& it, Lanes lanes) {
  group.block->name_rank(static_cast<int>(group.in(it, 0)[std::countr_zero(lanes)]));
}
void note_awaited_rank(Group& group, const Instruction& it, Lanes lanes) {
  group.awaited_rank = static_cast<int>(group.in(it, 0)[std::countr_zero(lanes)]);
}

std::vector<Operand> values_of(Statement& statement, std::span<const Argument> items,
                               Type::Kind kind = Type::Kind::bits) {
  std::vector<Operand> values;
  values.reserve(items.size());
  for (const Argument& item : items) values.push_back(statement.value(item, kind));
  return values;
}

// Packs if it is the whole that is written, and otherwise unpacks.
void emit_packing(Statement& statement, std::vector<Operand> parts, Operand whole, int bits) {
  const std::size_t count = parts.size();
  statement.require(count == 2 || count == 4);
  parts.push_back(whole);
  statement.emit(whole.is_written ? (count == 2 ? pack<2> : pack<4>) : (count == 2 ? unpack<2> : unpack<4>),
                 parts, bits / count);
}

// Through temporaries, since a result may also be one of the sources.
void copy_values(Statement& statement, std::span<const Argument> results, std::vector<Operand> sources) {
  for (Operand& source : sources) source = copy_value(statement, statement.temporary(), source);
  for (std::size_t i = 0; i < results.size(); ++i)
    copy_value(statement, statement.target(results[i]), sources[i]);
}

// Between vectors. A register of 128 bits is one of two elements, so it may meet one of four.
void move_vector(Statement& statement, std::span<const Argument> to, std::span<const Argument> from,
                 Type type) {
  const std::vector<Operand> sources = values_of(statement, from, type.kind);
  if (to.size() == from.size()) return copy_values(statement, to, sources);
  statement.require(type.bits == 128 && std::min(to.size(), from.size()) == 2 &&
                    std::max(to.size(), from.size()) == 4);
  for (std::size_t half = 0; half < 2; ++half) {
    if (to.size() == 2) {
      emit_packing(statement, {sources[2 * half], sources[2 * half + 1]}, statement.target(to[half]), 64);
    } else {
      emit_packing(statement, {statement.target(to[2 * half]), statement.target(to[2 * half + 1])},
                   sources[half], 64);
    }
  }
}

void decode_move(Statement& statement) {
  const Type type = statement.take_type();
  statement.require_arguments(2);
  const Argument &to = statement.arguments[0], &from = statement.arguments[1];
  if (statement.take_one_of({"v2", "v4"}) >= 0 || type.bits == 128) {
    statement.require(!to.items.empty());
    return move_vector(statement, to.items, from.items, type);
  }
  if (type.kind == Type::Kind::predicate) {
    const Operand source = statement.predicate(from);
    combine_predicates(statement, statement.predicate_target(to), source, source, Logic::first);
    return;
  }
  const bool unpacks = to.kind == Argument::Kind::list;
  if (!unpacks && from.kind != Argument::Kind::list) {
    const Operand source = statement.value(from, type.kind);
    if (to.name == "lockstep_rank" || to.name == "lockstep_awaited_rank")
      statement.emit(to.name == "lockstep_rank" ? note_rank : note_awaited_rank, {source});
    copy_value(statement, statement.target(to), source);
    return;
  }
  if (!unpacks) {
    emit_packing(statement, values_of(statement, from.items), statement.target(to), type.bits);
    return;
  }
  std::vector<Operand> parts;
  parts.reserve(to.items.size());
  for (const Argument& part : to.items) parts.push_back(statement.target(part));
  emit_packing(statement, parts, statement.value(from), type.bits);
}

void decode_address_conversion(Statement& statement) {
  const bool to_generic = !statement.take("to");
  const Space space = take_space(statement);
  statement.require(space != Space::generic && statement.take("u64"));
  if (space == Space::shared)
    return compute(statement, 1, to_generic ? convert_shared<true> : convert_shared<false>);
  statement.require_arguments(2);
  copy_value(statement, statement.target(statement.arguments[0]), statement.value(statement.arguments[1]));
}

void decode_space_test(Statement& statement) {
  const Space space = take_space(statement);
  statement.require_arguments(2);
  statement.emit(
      test_space,
      {statement.predicate_target(statement.arguments[0]), statement.value(statement.arguments[1])},
      static_cast<u32>(space));
}

}  // namespace

Operand copy_value(Statement& statement, Operand result, Operand source) {
  statement.emit(handler_for<u64>([](u64 a) { return a; }), {result, source});
  return result.read();
}

Operand address_of(Statement& statement, const Name& name, u64 offset) {
  if (name.kind == Name::Kind::kernel_parameter)
    return statement.constant(parameter_window + name.index + offset);
  if (name.kind == Name::Kind::function) return statement.constant(function_window + name.index);
  const Operand address = statement.temporary();
  if (name.kind == Name::Kind::in_frame) {
    statement.emit(frame_address, {address}).offset = static_cast<s64>(name.index + offset);
    return address.read();
  }
  const Variable& variable = statement.builder.program.variables[name.index];
  const bool is_shared = variable.space == Space::shared;
  if (variable.is_extern && !is_shared)
    throw NotEmulated{fmt::format("the variable {}, which no PTX of the program defines,", variable.name)};
  statement.emit(is_shared ? shared_address : global_address, {address}, name.index).offset =
      static_cast<s64>(offset);
  return address.read();
}

void add_moves(Families& families) {
  families.insert(
      {{"mov", decode_move}, {"cvta", decode_address_conversion}, {"isspacep", decode_space_test}});
}

}  // namespace lockstep::ptx
