// Logic, shifts and bit fields.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

u64 low_ones(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

// A position or a width either wraps at 32 or is clamped there.
u32 limited(u32 amount, u32 wraps) { return wraps != 0 ? amount & 31 : std::min(amount, 32U); }

// The mode is a truth table.
void predicate_logic(Group& group, const Instruction& it, Lanes lanes) {
  const Lanes a = group.predicate(it, 1), b = group.predicate(it, 2);
  const auto row = [&](int number) { return -(it.mode >> number & 1); };
  group.set_predicate(it, 0, lanes,
                      (row(3) & a & b) | (row(2) & a & ~b) | (row(1) & ~a & b) | (row(0) & ~a & ~b));
}

void decode_logic(Statement& statement) {
  const Type type = statement.take_type();
  const std::string_view opcode = statement.opcode;
  if (type.kind == Type::Kind::predicate) {
    const std::vector<Argument>& arguments = statement.arguments;
    statement.require_arguments(opcode == "not" ? 2 : 3);
    const Logic logic = opcode == "and"   ? Logic::both
                        : opcode == "or"  ? Logic::either
                        : opcode == "xor" ? Logic::one
                                          : Logic::not_first;
    const Operand left = statement.predicate(arguments[1]), right = statement.predicate(arguments.back());
    combine_predicates(statement, statement.predicate_target(arguments[0]), left, right, logic);
    return;
  }
  statement.require(type.is_integer());
  if (opcode == "and") return compute<u64, u64>(statement, [](u64 a, u64 b) { return a & b; });
  if (opcode == "or") return compute<u64, u64>(statement, [](u64 a, u64 b) { return a | b; });
  if (opcode == "xor") return compute<u64, u64>(statement, [](u64 a, u64 b) { return a ^ b; });
  compute<u64>(statement, [](u64 a) { return ~a; });
}

constexpr auto look_up_bits = [](u32 a, u32 b, u32 c, u32 table, u32 /*mode*/) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) &
              ((row & 1) != 0 ? c : ~c);
  return result;
};

// "lop3.and d|p" and "lop3.or d|p" also combine whether the result has any bit set with a last predicate.
void decode_lookup(Statement& statement) {
  statement.require(statement.take("b32"));
  const Handler handler = handler_for<u32, u32, u32, u32>(look_up_bits);
  const int combination = statement.take_one_of({"and", "or"});
  if (combination < 0) return compute(statement, 4, handler);
  const std::vector<Argument>& arguments = statement.arguments;
  statement.require(arguments.size() == 6 && arguments[0].items.size() == 2);
  const Operand word = statement.temporary();
  statement.emit(handler, {word, statement.value(arguments[1]), statement.value(arguments[2]),
                           statement.value(arguments[3]), statement.value(arguments[4])});
  copy_value(statement, statement.target(arguments[0].items[0]), word.read());
  const Operand has_bits = statement.temporary_predicate();
  statement.emit(test_for<u32>([](u32 a, u32) { return a != 0; }), {has_bits, word.read()});
  combine_predicates(statement, statement.predicate_target(arguments[0].items[1]), has_bits.read(),
                     statement.predicate(arguments[5]), combination == 0 ? Logic::both : Logic::either);
}

// An amount past the width is clamped to it.
void decode_shift(Statement& statement) {
  const Type type = statement.take_type();
  statement.require(type.is_integer());
  if (statement.opcode == "shl")
    return compute<u64, u32>(statement, [](u64 a, u32 by) { return by < 64 ? a << by : 0; });
  with_integer(statement, type, [&]<class T>(T) {
    compute<T, u32>(statement, [](T a, u32 by) {
      if constexpr (std::is_signed_v<T>)
        return s64{a} >> std::min(by, 63U);
      else
        return by < 64 ? u64{a} >> by : 0;
    });
  });
}

void decode_funnel_shift(Statement& statement) {
  const int right = statement.take_one_of({"l", "r"}), wraps = statement.take_one_of({"clamp", "wrap"});
  statement.require(right >= 0 && wraps >= 0 && statement.take("b32"));
  compute<u32, u32, u32>(
      statement,
      [](u32 low, u32 high, u32 amount, u32 mode) {
        const u32 by = limited(amount, mode & 2);
        return (u64{high} << 32 | low) >> ((mode & 1) != 0 ? by : 32 - by);
      },
      right | wraps << 1);
}

constexpr auto permute = [](u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto chosen = static_cast<u8>((u64{high} << 32 | low) >> (selectors & 7) * 8);
    result |= u32{(selectors & 8) == 0 ? chosen : chosen >= 0x80 ? u8{0xff} : u8{0}} << 8 * i;
  }
  return result;
};

// A named mode has four sets of selectors, and the last source's two lowest bits choose one.
void decode_permute(Statement& statement) {
  static constexpr u16 selectors_of[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
      {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  statement.require(statement.take("b32"));
  const int named = statement.take_one_of({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  if (named < 0) return compute<u32, u32, u32>(statement, permute);
  compute<u32, u32, u32>(
      statement,
      [](u32 low, u32 high, u32 choice, u32 mode) {
        return permute(low, high, selectors_of[mode][choice & 3]);
      },
      named);
}

// The search includes the base, and goes down for a negative count. A count of 0 looks at the base alone.
u32 find_set_bit(u32 mask, u32 base, s64 count) {
  if (count == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
  const s32 step = count < 0 ? -1 : 1;
  for (u32 place = base; place < 32; place += step) {
    if ((mask >> place & 1) != 0) count -= step;
    if (count == 0) return place;
  }
  return ~0U;
}

void decode_bit_search(Statement& statement) {
  statement.require(statement.take("b32"));
  compute<u32, u32, s32>(statement,
                         [](u32 mask, u32 base, s32 count, u32) { return find_set_bit(mask, base, count); });
}

template <class T>
T extract_field(T word, u32 position, u32 length) {
  position &= 0xff;
  length &= 0xff;
  const u32 inside = position >= bits_in<T> ? 0 : std::min(length, bits_in<T> - position);
  const u64 field = inside == 0 ? 0 : static_cast<u64>(word) >> position & low_ones(inside);
  const bool is_negative =
      std::is_signed_v<T> && length > 0 &&
      (static_cast<u64>(word) >> std::min(position + length - 1, bits_in<T> - 1) & 1) != 0;
  return static_cast<T>(is_negative ? field | ~low_ones(inside) : field);
}

template <class T>
void decode_typed_field(Statement& statement) {
  using Unsigned = std::make_unsigned_t<T>;
  const std::string_view opcode = statement.opcode;
  if (opcode == "cnot") return compute<T>(statement, [](T a, u32) { return a == 0; });
  statement.require(sizeof(T) >= 4);
  if (opcode == "popc") return compute<Unsigned>(statement, [](Unsigned a, u32) { return std::popcount(a); });
  if (opcode == "clz")
    return compute<Unsigned>(statement, [](Unsigned a, u32) { return std::countl_zero(a); });
  if (opcode == "bfe")
    return compute<T, u32, u32>(statement,
                                [](T a, u32 at, u32 length, u32) { return extract_field(a, at, length); });
  if (opcode == "bfi") {
    return compute<u64, u64, u8, u8>(statement, [](u64 field, u64 word, u32 at, u32 length, u32) {
      return at >= 64 ? word : word ^ ((word ^ field << at) & low_ones(length) << at);
    });
  }
  if (opcode == "brev") {
    return compute<Unsigned>(statement, [](Unsigned a, u32) {
      u64 reversed = 0;
      for (u32 i = 0; i < bits_in<T>; ++i) reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  }
  compute<T>(
      statement,
      [](T a, u32 gives_shift) {
        const auto magnitude = static_cast<Unsigned>(std::max<T>(a, 0) == a ? a : ~a);
        const u32 zeros = std::countl_zero(magnitude);
        return magnitude == 0 ? ~0U : gives_shift != 0 ? zeros : bits_in<T> - 1 - zeros;
      },
      statement.take("shiftamt") ? 1 : 0);
}

void decode_field(Statement& statement) {
  with_integer(statement, statement.take_type(), [&]<class T>(T) { decode_typed_field<T>(statement); });
}

void decode_mask(Statement& statement) {
  const int wraps = statement.take_one_of({"clamp", "wrap"});
  statement.require(wraps >= 0 && statement.take("b32"));
  compute<u32, u32>(
      statement,
      [](u32 at, u32 width, u32 mode) { return low_ones(limited(width, mode)) << limited(at, mode); }, wraps);
}

void decode_extension(Statement& statement) {
  const int wraps = statement.take_one_of({"clamp", "wrap"});
  const Type type = statement.take_type();
  statement.require(wraps >= 0 && type.bits == 32);
  with_integer(statement, type, [&]<class T>(T) {
    compute<T, u32>(
        statement, [](T a, u32 width, u32 mode) { return extract_field(a, 0, limited(width, mode)); }, wraps);
  });
}

}  // namespace

Operand combine_predicates(Statement& statement, Operand result, Operand left, Operand right, Logic logic) {
  statement.emit(predicate_logic, {result, left, right}, static_cast<u32>(logic));
  return result.read();
}

void add_bit_instructions(Families& families) {
  for (const char* opcode : {"and", "or", "xor", "not"}) families[opcode] = decode_logic;
  for (const char* opcode : {"bfe", "bfi", "bfind", "brev", "clz", "cnot", "popc"})
    families[opcode] = decode_field;
  families.insert({{"lop3", decode_lookup},
                   {"shl", decode_shift},
                   {"shr", decode_shift},
                   {"shf", decode_funnel_shift},
                   {"prmt", decode_permute},
                   {"fns", decode_bit_search},
                   {"bmsk", decode_mask},
                   {"szext", decode_extension}});
}

}  // namespace lockstep::ptx
