// Accesses to a multicast range, which reach the memory of all its GPUs. Each works on up to 16 bytes, in two
// registers. The operands are those two, and the Reduction.
#include <atomic>

#include "instructions/memory_access.h"
#include "instructions/rounding.h"

namespace lockstep::ptx {
namespace {

using emulated::Order;
using Vector = unsigned __int128;

struct Reduction {
  enum Operation : u8 { add, min, max, bit_and, bit_or, bit_xor };

  Operation operation;
  Type::Kind kind;
  u8 bits;  // Of an element, which is half of a pair.
  bool accumulates_in_f32;
};

u64 reduce_integers(std::span<const u64> elements, Reduction how) {
  const int unused = 64 - how.bits;
  const auto is_less = [&](u64 a, u64 b) {
    return how.kind == Type::Kind::signed_integer
               ? static_cast<s64>(a << unused) < static_cast<s64>(b << unused)
               : a < b;
  };
  u64 total = elements[0];
  for (const u64 next : elements.subspan(1)) {
    const u64 results[] = {total + next,
                           std::min(total, next, is_less),
                           std::max(total, next, is_less),
                           total & next,
                           total | next,
                           total ^ next};
    total = results[how.operation];
  }
  return total;
}

u64 reduce_floats(std::span<const u64> elements, Reduction how) {
  using enum Type::Kind;
  const auto value_of = [&](u64 bits) {
    return how.kind == f64   ? from_bits<double>(bits)
           : how.kind == f32 ? from_bits<float>(bits)
                             : widen(bits, how.kind);
  };
  const auto bits_of = [&](double value) {
    return how.kind == f64   ? to_bits(value)
           : how.kind == f32 ? to_bits(static_cast<float>(value))
                             : narrow(value, {how.kind});
  };
  double total = value_of(elements[0]);
  for (const u64 next : elements.subspan(1)) {
    total = how.operation == Reduction::add ? total + value_of(next)
                                            : extreme(total, value_of(next), how.operation == Reduction::max);
    total = how.accumulates_in_f32 ? static_cast<float>(total) : value_of(bits_of(total));
  }
  return bits_of(total);
}

Vector reduce_vectors(std::span<const Vector> vectors, std::size_t bytes, Reduction how) {
  const u64 mask = ~u64{0} >> (64 - how.bits);
  Vector result = 0;
  std::vector<u64> elements(vectors.size());
  for (std::size_t shift = 0; shift < 8 * bytes; shift += how.bits) {
    std::ranges::transform(vectors, elements.begin(),
                           [&](Vector it) { return static_cast<u64>(it >> shift) & mask; });
    const bool is_integer = Type{how.kind}.is_integer();
    result |= Vector{(is_integer ? reduce_integers(elements, how) : reduce_floats(elements, how)) & mask}
              << shift;
  }
  return result;
}

Reduction reduction_of(const Group& group, const Instruction& it) {
  return std::bit_cast<Reduction>(static_cast<u32>(group.in(it, 2)[0]));
}
Vector given_by(const Group& group, const Instruction& it, int lane) {
  return Vector{group.in(it, 1)[lane]} << 64 | group.in(it, 0)[lane];
}

// Calls `action` with the places in each GPU's memory.
template <class Action>
void for_each_copy(Group& group, const Instruction& it, Lanes lanes, bool writes, Action action) {
  for (std::size_t copy = 0, copies = 1; copy < copies; ++copy) {
    const Places places(group, it, lanes, {.writes = writes, .reach = Reach::multicast, .copy = copy});
    copies = places.copies;
    action(places);
  }
  group.spend_turn();
  if (!writes) return;
  ++group.scheduler().progress;
  group.note_progress();
}

void load_and_reduce(Group& group, const Instruction& it, Lanes lanes) {
  std::array<std::vector<Vector>, warp_lanes> loaded;
  const std::size_t bytes = std::bit_cast<AccessForm>(it.mode).bytes;
  std::optional<u64> digest;
  for_each_copy(group, it, lanes, false, [&](const Places& places) {
    std::byte values[warp_lanes][16] = {};
    const bool is_strong = places.common.order != Order::weak;
    for_each_lane(lanes, [&](int lane) {
      is_strong && (places.visible >> lane & 1) != 0
          ? emulator::load_strongly(*group.block, places.touch(lane), values[lane])
          : static_cast<void>(std::memcpy(values[lane], places.at[lane], bytes));
      loaded[lane].push_back(std::bit_cast<Vector>(values[lane]));
    });
    if (is_strong && places.visible != 0) digest = add_polls(group, it, places, values, digest.value_or(0));
  });
  for_each_lane(lanes, [&](int lane) {
    const Vector result = reduce_vectors(loaded[lane], bytes, reduction_of(group, it));
    group.out(it, 0)[lane] = static_cast<u64>(result);
    group.out(it, 1)[lane] = static_cast<u64>(result >> 64);
  });
  if (digest) group.note_poll(it, *digest);
}

void store_to_all(Group& group, const Instruction& it, Lanes lanes) {
  for_each_copy(group, it, lanes, true, [&](const Places& places) {
    for_each_lane(places.visible, [&](int lane) {
      const Vector value = given_by(group, it, lane);
      const emulator::Touch touch = places.touch(lane);
      if (touch.order == Order::weak)
        return static_cast<void>(std::memcpy(places.at[lane], &value, touch.size));
      emulator::begin_strong_store(*group.block, touch, &value, false);
      emulator::end_strong_store(*group.block, touch, &value);
    });
  });
}

template <class Word>
void reduce_into(std::byte* place, std::size_t bytes, Vector operand, Reduction how) {
  for (std::size_t done = 0; done < bytes; done += sizeof(Word)) {
    const std::atomic_ref word(*reinterpret_cast<Word*>(place + done));
    for (Word old = word.load();;) {
      const Vector both[] = {old, static_cast<Word>(operand >> 8 * done)};
      if (word.compare_exchange_weak(old, static_cast<Word>(reduce_vectors(both, sizeof(Word), how)))) break;
    }
  }
}

void update_all(Group& group, const Instruction& it, Lanes lanes) {
  for_each_copy(group, it, lanes, true, [&](const Places& places) {
    for_each_lane(places.visible, [&](int lane) {
      const emulator::Touch touch = places.touch(lane);
      (touch.size < 8 ? reduce_into<u32> : reduce_into<u64>)(places.at[lane], touch.size,
                                                             given_by(group, it, lane),
                                                             reduction_of(group, it));
      emulator::note_atomic_store(*group.block, touch);
    });
  });
}

// Of the items, those in one of the two registers.
Operand pack_word(Statement& statement, std::span<const Argument> items, Type type, int word) {
  Operand packed = statement.constant(0);
  for (int i = word * 64 / type.bits; i < std::ssize(items) && i * type.bits < 64 * (word + 1); ++i) {
    const Operand more = statement.temporary();
    statement.emit(handler_for<u64, u64, u32>([](u64 rest, u64 item, u32 bits, u32 shift) {
                     return rest | (item & ~u64{0} >> (64 - bits)) << shift;
                   }),
                   {more, packed, statement.value(items[i], type.kind), statement.constant(type.bits)},
                   i * type.bits % 64);
    packed = more.read();
  }
  return packed;
}

void decode_multimem(Statement& statement) {
  enum { loads, stores, updates };
  const int verb = statement.take_one_of({"ld_reduce", "st", "red"});
  const int operation = verb == stores ? 0 : statement.take_one_of({"add", "min", "max", "and", "or", "xor"});
  const Type type = statement.take_type();
  const std::size_t count = 1 << (1 + statement.take_one_of({"v2", "v4", "v8"})),
                    bytes = count * type.bytes();
  statement.require(
      verb >= 0 && operation >= 0 && bytes >= 4 && bytes <= 16 &&
      (type.is_integer() ? count == 1 && bytes <= 8 && !type.is_pair : type.kind <= Type::Kind::bf16));
  statement.require_arguments(2);
  statement.take("global");
  const int strength = statement.take_one_of({"weak", "relaxed", verb == loads ? "acquire" : "release"});
  const std::optional<kernels::Scope> scope = take_scope(statement);
  const auto order = static_cast<Order>(strength >= 0 ? strength : verb == updates || scope ? 1 : 0);
  const AccessForm form{Space::global, order, scope.value_or(kernels::Scope::system), static_cast<u8>(bytes)};
  const Operand how = statement.constant(std::bit_cast<u32>(
      Reduction{static_cast<Reduction::Operation>(operation), type.kind,
                static_cast<u8>(type.is_pair ? type.bits / 2 : type.bits), statement.take("acc::f32")}));
  const Argument& data = statement.arguments[verb == loads ? 0 : 1];
  const std::vector<Argument> items = data.kind == Argument::Kind::list ? data.items : std::vector{data};
  if (items.size() != count)
    statement.fail(fmt::format("multimem needs {} values, and has {}", count, items.size()));
  if (verb != loads) {
    emit_access(statement, verb == stores ? store_to_all : update_all,
                {pack_word(statement, items, type, 0), pack_word(statement, items, type, 1), how},
                statement.arguments[0], form);
    return;
  }
  const Operand words[] = {statement.target({.name = "_"}), statement.target({.name = "_"})};
  emit_access(statement, load_and_reduce, {words[0], words[1], how}, statement.arguments[1], form);
  for (std::size_t i = 0; i < count; ++i) {
    statement.emit(handler_for<u64>([](u64 word, u32 shift) { return word >> shift; }),
                   {statement.target(items[i]), words[i * type.bits / 64].read()}, i * type.bits % 64);
  }
}

}  // namespace

void add_multimem(Families& families) { families["multimem"] = decode_multimem; }

}  // namespace lockstep::ptx
