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

struct Outcome {
  bool stores;  // A comparison that fails is only a load.
  bool changes;
};

// `update(lane, place, old)` does one lane's operation, and leaves what was in the place in `old`.
template <class Update>
void update_each(Group& group, const Instruction& it, Lanes lanes, u64 flags, Update update) {
  using emulated::Order;
  const Places places(group, it, lanes, {.writes = false});
  if ((lanes &= ~places.skipped) == 0) return;
  if (places.visible != lanes)
    emulator::reject(driver::illegal_address, "an atomic on local memory or a parameter\n  by {}",
                     group.describe(it, lanes & ~places.visible));
  std::byte seen[warp_lanes][16];
  bool changed = false;
  // The lanes of a warp take their turns in no promised order.
  const int start = static_cast<int>(group.scheduler().random.below(warp_lanes));
  for_each_lane(std::rotr(lanes, start), [&](int turn) {
    const int lane = (turn + start) % warp_lanes;
    const Outcome outcome = update(lane, places.at[lane], seen[lane]);
    emulator::Touch touch = places.touch(lane);
    touch.order = (flags & acquires) != 0 ? Order::synchronizing : Order::relaxed;
    if ((flags & is_reduction) == 0) emulator::note_atomic_load(*group.block, touch);
    touch.writes = true;
    touch.order = (flags & releases) != 0 ? Order::synchronizing : Order::relaxed;
    // Nobody can tell that one which changes nothing has run. So in a program's spin loops it passes on
    // nothing.
    const bool is_poll =
        !outcome.changes && (flags & releases) == 0 && group.block->knowledge.idioms.of_launch;
    if (outcome.stores && !is_poll) emulator::note_atomic_store(*group.block, touch);
    if (outcome.stores && is_poll && !group.block->leans_on_idioms())
      emulator::check_access(*group.block, touch, touch.size);
    touch.updates = true;
    if (outcome.changes && group.warp.block.tally) group.warp.block.tally->store(touch);
    changed = changed || outcome.changes;
  });
  group.spend_turn();
  if (!changed) return note_polls(group, it, places, seen);
  ++group.scheduler().progress;
  group.note_progress();
}

// Operands: the result, two values, the flags, the address and the function that combines.
void run_atomic(Group& group, const Instruction& it, Lanes lanes) {
  const u64 flags = group.in(it, 3)[0];
  const auto combine = reinterpret_cast<Combine>(group.in(it, 5)[0]);
  const std::size_t size = std::bit_cast<AccessForm>(it.mode).bytes;
  const auto update = size == 2 ? update_word<u16> : size == 4 ? update_word<u32> : update_word<u64>;
  update_each(group, it, lanes, flags, [&](int lane, std::byte* place, std::byte* seen) {
    const u64 operand = group.in(it, 1)[lane];
    const auto [old, is_new] = update(place, combine, operand, group.in(it, 2)[lane]);
    group.out(it, 0)[lane] = old;
    std::memcpy(seen, &old, sizeof old);
    return Outcome{(flags & compares_first) == 0 || (old ^ operand) << (64 - 8 * size) == 0, is_new};
  });
}

// Operands: the halves of the expected value, which the result replaces; those of the new one; the address
// and the flags. It is atomic among a machine's kernels, which take turns, but is two words to the host.
void run_wide_atomic(Group& group, const Instruction& it, Lanes lanes) {
  using Wide = std::array<u64, 2>;
  const u64 flags = group.in(it, 5)[0];
  update_each(group, it, lanes, flags, [&](int lane, std::byte* place, std::byte* seen) {
    const Wide expected{group.in(it, 0)[lane], group.in(it, 1)[lane]},
        fresh{group.in(it, 2)[lane], group.in(it, 3)[lane]};
    Wide old;
    emulator::load_words(place, &old, sizeof old);
    const bool stores = (flags & compares_first) == 0 || old == expected;
    if (stores) emulator::store_words(place, &fresh, sizeof fresh);
    for (const int half : {0, 1}) group.out(it, half)[lane] = old[half];
    std::memcpy(seen, &old, sizeof old);
    return Outcome{stores, stores && fresh != old};
  });
}

// A vector must be aligned as a whole.
void check_vector(Group& group, const Instruction& it, Lanes lanes) {
  Places(group, it, lanes, {.writes = false});
}

enum class HalfUpdate { add, min, max };

template <Type::Kind kind, HalfUpdate update>
u64 combine_halves(u64 old, u64 operand, u64 /*second*/) {
  u64 pair = 0;
  for (const int shift : {0, 16}) {
    const double a = widen(old >> shift, kind), b = widen(operand >> shift, kind);
    pair |= u64{narrow(update == HalfUpdate::add ? a + b : extreme(a, b, update == HalfUpdate::max), {kind})}
            << shift;
  }
  return pair;
}

template <Type::Kind kind>
Combine half_update(Statement& statement) {
  using enum HalfUpdate;
  const int update = statement.take_one_of({"add", "min", "max"});
  statement.require(update >= 0 && statement.take("noftz"));
  return std::array{combine_halves<kind, add>, combine_halves<kind, min>, combine_halves<kind, max>}[update];
}

float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

Combine float_update(Statement& statement, Type type, Space space) {
  using enum Type::Kind;
  if (type.is_half()) return type.kind == f16 ? half_update<f16>(statement) : half_update<bf16>(statement);
  statement.require(statement.take("add") && (type.kind == f32 || type.kind == f64));
  if (type.kind == f64)
    return [](u64 a, u64 b, u64) { return to_bits(from_bits<double>(a) + from_bits<double>(b)); };
  if (space == Space::shared)
    return [](u64 a, u64 b, u64) { return to_bits(from_bits<float>(a) + from_bits<float>(b)); };
  return [](u64 a, u64 b, u64) {
    return to_bits(flushed(flushed(from_bits<float>(a)) + flushed(from_bits<float>(b))));
  };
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

Combine take_combine(Statement& statement, Type type, Space space, u64 flags) {
  if ((flags & compares_first) != 0)
    return [](u64 old, u64 expected, u64 fresh) { return old == expected ? fresh : old; };
  return type.is_integer() ? integer_update(statement, type) : float_update(statement, type, space);
}

// Here a reduction's arguments have a sink for a result, so that all atomics have the same.
struct Atomic {
  const Argument& result() const { return statement.arguments[0]; }
  const Argument& address() const { return statement.arguments[1]; }
  const Argument& operand() const { return statement.arguments[2]; }
  const Argument& last_operand() const { return statement.arguments.back(); }

  // A register that the atomic sets under the statement's guard, which temporaries don't get.
  Operand fresh_result() const { return statement.target({.name = "_"}); }

  void emit_word(Combine combine, Operand old, Operand first, Operand second, u64 offset = 0) const {
    const Operand function = statement.constant(reinterpret_cast<std::uintptr_t>(combine));
    DraftInstruction& access =
        emit_access(statement, run_atomic, {old, first, second, statement.constant(flags)}, address(), form);
    access.operands[5] = function.index;
    access.offset += static_cast<s64>(offset);
  }

  // Only at the end, since a result's register may also be a source.
  void give_results(std::span<const Operand> olds) const {
    if (result().name == "_") return;
    statement.require(result().items.size() == olds.size());
    for (std::size_t i = 0; i < olds.size(); ++i)
      copy_value(statement, statement.target(result().items[i]), olds[i].read());
  }

  Statement& statement;
  AccessForm form;
  u64 flags;
};

// Each element is an atomic of its own, and other threads may come between them.
void emit_vector(const Atomic& atomic, Type type, Combine combine, std::size_t count) {
  Statement& statement = atomic.statement;
  AccessForm whole = atomic.form;
  whole.bytes *= count;
  statement.require(whole.bytes <= 16 && atomic.operand().items.size() == count);
  emit_access(statement, check_vector, {}, atomic.address(), whole);
  std::vector<Operand> olds;
  for (std::size_t i = 0; i < count; ++i) {
    const Operand value = statement.value(atomic.operand().items[i], type.kind);
    atomic.emit_word(combine, olds.emplace_back(atomic.fresh_result()), value, value, i * type.bytes());
  }
  atomic.give_results(olds);
}

void emit_wide(const Atomic& atomic) {
  Statement& statement = atomic.statement;
  const std::vector<Argument>&expected = atomic.operand().items, &fresh = atomic.last_operand().items;
  statement.require(((atomic.flags & compares_first) != 0 || statement.take("exch")) &&
                    expected.size() == 2 && fresh.size() == 2);
  const std::array olds{atomic.fresh_result(), atomic.fresh_result()};
  for (const int half : {0, 1}) copy_value(statement, olds[half], statement.value(expected[half]));
  const Operand flags = statement.constant(atomic.flags);
  DraftInstruction& access = emit_access(
      statement, run_wide_atomic, {olds[0], olds[1], statement.value(fresh[0]), statement.value(fresh[1])},
      atomic.address(), atomic.form);
  access.operands[5] = flags.index;
  access.reads |= access.writes;
  atomic.give_results(olds);
}

// Code reads such an atomic's word first, for its first guess or to see if the atomic is needed.
void mark_looks(Draft& draft) {
  constexpr std::size_t reach = 24;
  for (DraftInstruction& earlier :
       std::span(draft.instructions).last(std::min(reach, draft.instructions.size())))
    earlier.is_look = earlier.is_weak_load;
}

void decode_atomic(Statement& statement) {
  const bool reduces = statement.opcode == "red", compares = !reduces && statement.take("cas");
  if (compares || statement.has("min") || statement.has("max")) mark_looks(statement.builder.draft);
  const Type type = statement.take_type();
  statement.require(type.bits >= 16 && !statement.take("async"));
  const Atomic atomic{statement,
                      {take_space(statement), emulated::Order::relaxed,
                       take_scope(statement).value_or(kernels::Scope::device), static_cast<u8>(type.bytes())},
                      std::max(0, statement.take_one_of({"relaxed", "acquire", "release", "acq_rel"})) |
                          (compares ? compares_first : u64{0}) | (reduces ? is_reduction : u64{0})};
  take_cache_hints(statement);
  if (reduces) statement.arguments.insert(statement.arguments.begin(), {.name = "_"});
  statement.require_arguments(compares ? 4 : 3);
  if (type.bits == 128) return emit_wide(atomic);
  const Combine combine = take_combine(statement, type, atomic.form.space, atomic.flags);
  if (const int vector = statement.take_one_of({"v2", "v4", "v8"}); vector >= 0)
    return emit_vector(atomic, type, combine, 2 << vector);
  const Operand first = statement.value(atomic.operand(), type.kind),
                second = statement.value(atomic.last_operand(), type.kind);
  atomic.emit_word(combine, statement.target(atomic.result()), first, second);
}

}  // namespace

void add_atomics(Families& families) { families.insert({{"atom", decode_atomic}, {"red", decode_atomic}}); }

}  // namespace lockstep::ptx
