// Branches, calls, and the ends of threads.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

void emit_jump(Statement& statement, int label) {
  DraftInstruction& branch = statement.emit(jump, {});
  branch.target = label;
  branch.leaves = true;
}

void decode_branch(Statement& statement) {
  statement.take("uni");
  statement.require_arguments(1);
  if (statement.arguments[0].name.empty()) statement.fail("bra needs a label");
  emit_jump(statement, statement.builder.scopes.use_label(statement.arguments[0].name));
}

// With no debugger, a breakpoint ends the kernel as a trap does.
enum Trap : u32 { asked_for, past_table, breakpoint };

void run_trap(Group& group, const Instruction& it, Lanes lanes) {
  constexpr const char* causes[] = {"a trap", "a branch past the end of its table", "a breakpoint"};
  emulator::reject(driver::launch_failed, "{}\n  by {}", causes[it.mode], group.describe(it, lanes));
}

void branch_on_index(Group& group, const Instruction& it, Lanes lanes) {
  Lanes taking = 0;
  for_each_lane(
      lanes, [&](int lane) { taking |= Lanes{static_cast<u32>(group.in(it, 0)[lane]) == it.mode} << lane; });
  if (taking != 0) group.branch(it, taking);
}

void decode_indexed_branch(Statement& statement) {
  statement.take("uni");
  statement.require(statement.take("idx"));
  statement.require_arguments(2);
  Scopes& scopes = statement.builder.scopes;
  const auto table = scopes.branch_tables.find(statement.arguments[1].name);
  if (table == scopes.branch_tables.end())
    statement.fail("brx.idx needs a list of branch targets that comes before it");
  const Operand index = statement.value(statement.arguments[0]);
  for (u32 i = 0; i < table->second.size(); ++i)
    statement.emit(branch_on_index, {index}, i).target = scopes.use_label(table->second[i]);
  statement.emit(run_trap, {}, past_table).leaves = true;
}

// Lanes may each have another function.
void run_call(Group& group, const Instruction& it, Lanes lanes) {
  const u64* addresses = group.in(it, 0);
  const u64 address = addresses[std::countr_zero(lanes)];
  Lanes others = 0;
  for_each_lane(lanes, [&](int lane) { others |= Lanes{addresses[lane] != address} << lane; });
  Program& program = group.warp.block.program;
  if (address - function_window >= program.functions.size() ||
      program.functions[address - function_window].is_kernel)
    emulator::reject(driver::illegal_address, "a call to {:#x}, where there is no function\n  by {}", address,
                     group.describe(it, lanes));
  Function& callee = program.functions[address - function_window];
  group.repeat_for(it, others);
  if (callee.body.empty() && run_system_call(group, it, lanes & ~others, callee.name)) return;
  if (callee.body.empty() || callee.passes_registers) {
    emulator::reject(driver::not_supported, "the function {}, which {}, is not emulated\n  reached by {}",
                     callee.name,
                     callee.body.empty() ? "the module does not define" : "takes its arguments in registers",
                     group.describe(it, lanes));
  }
  group.call(it, lanes & ~others, program.code_of(callee));
}

std::vector<FrameSlot> slots_of(Statement& statement, const Argument& list) {
  std::vector<FrameSlot> slots;
  for (const Argument& item : list.items) {
    statement.require(item.kind == Argument::Kind::name);
    const Name name = statement.meaning(item);
    statement.require(name.kind == Name::Kind::in_frame);
    slots.push_back({name.index, name.bytes});
  }
  return slots;
}

// call (results), function, (arguments), prototype; of which only the function is a must.
void decode_call(Statement& statement) {
  statement.take("uni");
  std::span<const Argument> rest = statement.arguments;
  const auto take_list = [&] {
    if (rest.empty() || rest[0].kind != Argument::Kind::list) return std::vector<FrameSlot>();
    return slots_of(statement, std::exchange(rest, rest.subspan(1))[0]);
  };
  CallSite site{take_list()};
  if (rest.empty()) statement.fail("call needs a function");
  const Operand function = statement.value(std::exchange(rest, rest.subspan(1))[0]);
  site.arguments = take_list();
  std::vector<CallSite>& calls = statement.builder.code->calls;
  statement.emit(run_call, {function}, calls.size());
  calls.push_back(std::move(site));
}

void decode_end(Statement& statement) {
  statement.take("uni");
  statement.require_arguments(0);
  if (statement.opcode == "ret" && !statement.builder.function.is_kernel)
    return emit_jump(statement, FunctionBuilder::return_label);
  const bool is_breakpoint = statement.opcode == "brkpt";
  statement
      .emit(is_breakpoint || statement.opcode == "trap" ? run_trap : exit_lanes, {},
            is_breakpoint ? breakpoint : asked_for)
      .leaves = true;
}

void run_sleep(Group& group, const Instruction& it, Lanes lanes) {
  constexpr u32 longest_sleep_ns = 1'000'000;
  group.sleep(lanes, std::min(static_cast<u32>(group.in(it, 0)[std::countr_zero(lanes)]), longest_sleep_ns));
}

void decode_sleep(Statement& statement) {
  statement.require(statement.take("u32"));
  statement.require_arguments(1);
  statement.emit(run_sleep, {statement.value(statement.arguments[0])});
}

// A kernel starts only when those before it have ended, so there is nothing to wait for or to hurry.
void decode_grid_dependency(Statement& statement) {
  statement.require(statement.take_one_of({"wait", "launch_dependents"}) >= 0);
}

}  // namespace

void jump(Group& group, const Instruction& it, Lanes lanes) { group.branch(it, lanes); }
void exit_lanes(Group& group, const Instruction& /*it*/, Lanes lanes) { group.exit(lanes); }
void return_lanes(Group& group, const Instruction& /*it*/, Lanes /*lanes*/) { group.return_from_call(); }

void add_control_flow(Families& families) {
  families.insert({{"bra", decode_branch},
                   {"brx", decode_indexed_branch},
                   {"call", decode_call},
                   {"ret", decode_end},
                   {"exit", decode_end},
                   {"trap", decode_end},
                   {"brkpt", decode_end},
                   {"nanosleep", decode_sleep},
                   {"griddepcontrol", decode_grid_dependency}});
}

}  // namespace lockstep::ptx
