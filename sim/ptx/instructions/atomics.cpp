// atom and red.
#include <atomic>
#include <cstring>

#include "instructions/memory_access.h"
#include "instructions/rounding.h"

namespace lockstep::ptx {
namespace {

using Combine = u64 (*)(u64 old, u64 operand, u64 second);

enum AtomicFlags : u64 { acquires = 1, releases = 2, compares_first = 4, is_reduction = 8 };

// The old value, and whether the new one is another.
template <class Word>
std::pair<u64, bool> update_word(std::byte* place, Combine combine, u64 operand, u64 second) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(place));
  for (Word old = word.load();;) {
    const auto fresh = static_cast<Word>(combine(old, static_cast<Word>(operand), second));
    if (fresh == old || word.compare_exchange_weak(old, fresh)) return {old, fresh != old};
  }
}

// Operands: the result, two values, the flags, the address and the function that combines.
void run_atomic(Group& group, const Instruction& it, Lanes lanes) {
  using emulated::Order;
  const Places places(group, it, lanes, {.writes = false});
  if ((lanes &= ~places.skipped) == 0) return;
  if (places.visible != lanes)
    emulator::reject(driver::illegal_address, "an atomic on local memory or a parameter\n  by {}",
                     group.describe(it, lanes & ~places.visible));
  const u64 flags = group.in(it, 3)[0];
  const auto combine = reinterpret_cast<Combine>(group.in(it, 5)[0]);
  const std::size_t size = places.common.size;
  const auto update = size == 2 ? update_word<u16> : size == 4 ? update_word<u32> : update_word<u64>;
  std::byte seen[warp_lanes][16];
  bool changed = false;
  // The lanes of a warp take their turns in no promised order.
  const int start = static_cast<int>(group.scheduler().random.below(warp_lanes));
  for_each_lane(std::rotr(lanes, start), [&](int turn) {
    const int lane = (turn + start) % warp_lanes;
    const u64 operand = group.in(it, 1)[lane];
    const auto [old, is_new] = update(places.at[lane], combine, operand, group.in(it, 2)[lane]);
    emulator::Touch touch = places.touch(lane);
    touch.order = (flags & acquires) != 0 ? Order::synchronizing : Order::relaxed;
    if ((flags & is_reduction) == 0) emulator::note_atomic_load(*group.block, touch);
    touch.writes = true;
    touch.order = (flags & releases) != 0 ? Order::synchronizing : Order::relaxed;
    // A comparison that fails is only a load.
    if ((flags & compares_first) == 0 || (old ^ operand) << (64 - 8 * size) == 0)
      emulator::note_atomic_store(*group.block, touch);
    changed = changed || is_new;
    group.out(it, 0)[lane] = old;
    std::memcpy(seen[lane], &old, sizeof old);
  });
  group.spend_turn();
  if (!changed) return note_polls(group, it, places, seen);
  ++group.scheduler().progress;
  group.note_progress();
}

template <Type::Kind kind, int count>
u64 add_halves(u64 old, u64 operand, u64 /*second*/) {
  u64 sum = 0;
  for (int shift = 0; shift < 16 * count; shift += 16)
    sum |= u64{narrow(widen(old >> shift, kind) + widen(operand >> shift, kind), {kind})} << shift;
  return sum;
}

float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

Combine float_addition(Statement& statement, Type type, Space space) {
  using enum Type::Kind;
  statement.require(statement.take("add"));
  if (type.kind == f64)
    return [](u64 a, u64 b, u64) { return to_bits(from_bits<double>(a) + from_bits<double>(b)); };
  if (type.kind == f32 && space == Space::shared)
    return [](u64 a, u64 b, u64) { return to_bits(from_bits<float>(a) + from_bits<float>(b)); };
  if (type.kind == f32)
    return [](u64 a, u64 b, u64) {
      return to_bits(flushed(flushed(from_bits<float>(a)) + flushed(from_bits<float>(b))));
    };
  statement.require(type.is_half() && statement.take("noftz"));
  if (type.kind == f16) return type.is_pair ? add_halves<f16, 2> : add_halves<f16, 1>;
  return type.is_pair ? add_halves<bf16, 2> : add_halves<bf16, 1>;
}

Combine integer_update(Statement& statement, Type type) {
  if (statement.take("add")) return [](u64 a, u64 b, u64) { return a + b; };
  if (statement.take("and")) return [](u64 a, u64 b, u64) { return a & b; };
  if (statement.take("or")) return [](u64 a, u64 b, u64) { return a | b; };
  if (statement.take("xor")) return [](u64 a, u64 b, u64) { return a ^ b; };
  if (statement.take("exch")) return [](u64, u64 b, u64) { return b; };
  if (statement.take("inc")) return [](u64 a, u64 limit, u64) { return a >= limit ? 0 : a + 1; };
  if (statement.take("dec")) return [](u64 a, u64 limit, u64) { return a == 0 || a > limit ? limit : a - 1; };
  const int greatest = statement.take_one_of({"min", "max"});
  statement.require(greatest >= 0);
  return with_integer(statement, type, [&]<class T>(T) -> Combine {
    if (greatest == 1) return [](u64 a, u64 b, u64) { return static_cast<T>(a) < static_cast<T>(b) ? b : a; };
    return [](u64 a, u64 b, u64) { return static_cast<T>(b) < static_cast<T>(a) ? b : a; };
  });
}

void decode_atomic(Statement& statement) {
  const bool reduces = statement.opcode == "red", compares = !reduces && statement.take("cas");
  const Type type = statement.take_type();
  statement.require(type.bits >= 16);
  const AccessForm form{take_space(statement), emulated::Order::relaxed,
                        take_scope(statement).value_or(kernels::Scope::device),
                        static_cast<u8>(type.bytes())};
  const u64 flags = std::max(0, statement.take_one_of({"relaxed", "acquire", "release", "acq_rel"})) |
                    (compares ? compares_first : u64{0}) | (reduces ? is_reduction : u64{0});
  const Combine combine = compares
                              ? [](u64 old, u64 expected, u64 fresh) { return old == expected ? fresh : old; }
                          : type.is_integer() ? integer_update(statement, type)
                                              : float_addition(statement, type, form.space);
  take_cache_hints(statement);
  const std::vector<Argument>& arguments = statement.arguments;
  const std::size_t address = reduces ? 0 : 1;
  statement.require_arguments(address + (compares ? 3 : 2));
  const Operand result = statement.target(reduces ? Argument{.name = "_"} : arguments[0]);
  const std::vector<Operand> values{result, statement.value(arguments[address + 1], type.kind),
                                    statement.value(arguments.back(), type.kind), statement.constant(flags)};
  const Operand function = statement.constant(reinterpret_cast<std::uintptr_t>(combine));
  emit_access(statement, run_atomic, values, arguments[address], form).operands[5] = function.index;
}

}  // namespace

void add_atomics(Families& families) { families.insert({{"atom", decode_atomic}, {"red", decode_atomic}}); }

}  // namespace lockstep::ptx
