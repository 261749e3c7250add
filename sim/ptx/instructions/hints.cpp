// Instructions for caches, the register file and profilers, none of which the emulator has.
#include "instructions/memory_access.h"

namespace lockstep::ptx {
namespace {

// A policy is opaque, and only hints take it.
void decode_policy(Statement& statement) {
  statement.require(statement.take_one_of({"range", "fractional", "cvt"}) >= 0 && statement.take("b64") &&
                    !statement.arguments.empty());
  statement.take("global");
  statement.take_all_beginning("L2");
  copy_value(statement, statement.target(statement.arguments[0]), statement.constant(0));
}

void decode_priority(Statement& statement) {
  statement.take("global");
  statement.require(statement.take("L2::evict_normal"));
}

// What a cache discards is lost, so PTX counts this as a write of values that mean nothing.
void run_discard(Group& group, const Instruction& it, Lanes lanes) {
  const Places places(group, it, lanes, {.writes = true});
  for_each_lane(places.visible,
                [&](int lane) { std::memset(places.at[lane], poison & 0xff, places.common.size); });
  group.note_progress();
  group.spend_turn();
}

void decode_discard(Statement& statement) {
  constexpr u8 line_bytes = emulator::line_bytes;
  statement.take("global");
  statement.require(statement.take("L2") && statement.arguments.size() == 2 &&
                    statement.arguments[1].literal.bits == line_bytes);
  emit_access(statement, run_discard, {}, statement.arguments[0],
              {Space::global, emulated::Order::weak, kernels::Scope::system, line_bytes});
}

void decode_register_limit(Statement& statement) {
  statement.require(statement.take_one_of({"inc", "dec"}) >= 0 && statement.take("sync") &&
                    statement.take("aligned") && statement.take("u32"));
}

void decode_profiler_event(Statement& statement) { statement.take("mask"); }

}  // namespace

void add_hints(Families& families) {
  families.insert({{"createpolicy", decode_policy},
                   {"applypriority", decode_priority},
                   {"discard", decode_discard},
                   {"setmaxnreg", decode_register_limit},
                   {"pmevent", decode_profiler_event}});
}

}  // namespace lockstep::ptx
