// alloca, stacksave and stackrestore. The lanes of a warp share the layout of their frames, but each may
// allocate another size, so this memory lies apart from the frames.
#include "instructions/lanewise.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

DynamicStack& stack_of(Group& group, int lane) {
  group.warp.dynamic_stacks.resize(warp_lanes);
  return group.warp.dynamic_stacks[lane];
}

// The mode is the alignment.
void grow_stack(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    DynamicStack& stack = stack_of(group, lane);
    const u64 begin = aligned_up(stack.bytes.size(), it.mode), size = group.in(it, 1)[lane];
    if (size > most_local_bytes || group.frame_end() + begin + size > most_local_bytes) {
      emulator::reject(driver::illegal_address,
                       "stack overflow: an alloca of {} bytes, and a thread has {} of local memory\n  by {}",
                       size, format_size(most_local_bytes), group.describe(it, 1U << lane));
    }
    stack.note_use(group.call_depth());
    stack.bytes.resize(begin + size, static_cast<std::byte>(poison & 0xff));
    group.out(it, 0)[lane] = local_window + DynamicStack::first_offset + begin;
  });
}

void save_stack(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    group.out(it, 0)[lane] = local_window + DynamicStack::first_offset + stack_of(group, lane).bytes.size();
  });
}

void restore_stack(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    DynamicStack& stack = stack_of(group, lane);
    const u32 size = static_cast<u32>(group.in(it, 0)[lane]) - DynamicStack::first_offset;
    if (size > stack.bytes.size())
      emulator::reject(driver::illegal_address, "a stackrestore to a place that is not in the stack\n  by {}",
                       group.describe(it, 1U << lane));
    stack.bytes.resize(size);
  });
}

void decode_allocation(Statement& statement) {
  constexpr u64 least_alignment = 8;
  const std::vector<Argument>& arguments = statement.arguments;
  const Type type = statement.take_type();
  statement.require(arguments.size() == 2 || arguments.size() == 3);
  const u64 alignment = std::max(least_alignment, arguments.size() == 3 ? arguments[2].literal.bits : 0);
  statement.require(std::has_single_bit(alignment) && alignment <= DynamicStack::first_offset);
  const Operand size = statement.temporary();
  statement.emit(handler_for<u64>([](u64 a, u32 bits) { return bits == 64 ? a : static_cast<u32>(a); }),
                 {size, statement.value(arguments[1])}, type.bits);
  statement.emit(grow_stack, {statement.target(arguments[0]), size.read()}, alignment);
}

void decode_stack_pointer(Statement& statement) {
  statement.take_type();
  if (statement.opcode == "stacksave") return compute(statement, 0, save_stack);
  statement.require_arguments(1);
  statement.emit(restore_stack, {statement.value(statement.arguments[0])});
}

}  // namespace

void add_dynamic_stack(Families& families) {
  families.insert({{"alloca", decode_allocation},
                   {"stacksave", decode_stack_pointer},
                   {"stackrestore", decode_stack_pointer}});
}

}  // namespace lockstep::ptx
